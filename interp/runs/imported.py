"""Runs of models that this suite did not store, and what has to be assumed about them."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import torch

from interp import models, sources
from interp.importers import (
    PREFIX,
    Pretrained,
    Series,
    SourceHint,
    converted,
    open_pretrained,
    open_series,
)
from interp.runs.factories import CPU, FromWeights, ModelFactory
from interp.runs.run import Origin, Run
from interp.runs.samples import describe_source
from interp.runs.settling import Choice, settle
from interp.runs.tokens import (
    checkpoint_bos,
    chosen_ids,
    pretrained_bos,
    pretrained_ids,
    room_after,
    tokens_note,
)
from probes import Adapter, InputError
from probes.core import Note, iid_tokens
from probes.models import Model, Predictor

_LONGEST = 2048
_LANGUAGE_MODEL_STATES = 4

DEFAULT_LENGTH = 100
"""For a model whose context says nothing of the length that it was trained at."""


def imported_run(location: Path, paths: list[Path], origin: Origin) -> Run:
    unsettled = open_series(paths, origin.config)
    context, vocabulary = unsettled.model_spec.length, unsettled.model_spec.states
    ids = chosen_ids(location, vocabulary, origin)
    source, source_notes = _settled_source(origin, unsettled.source)
    start = checkpoint_bos(vocabulary, ids, origin)

    def factory(series: Series, bos: int | None) -> FromWeights:
        return FromWeights(
            str(location), series.model_spec, series.readers, ids, bos, series.has_steps
        )

    def build(choice: Choice) -> Model:
        series = unsettled.with_settings(choice)
        return factory(series, choice[start.key]).model(max(series.readers))

    # The user's source may be one that the model has not seen.
    hint = unsettled.source
    trained_on = source if hint is None or hint.spec is None else sources.source(hint.spec)
    unknowns = [*unsettled.unknowns, start]
    settled = settle(str(location), unknowns, build, trained_on, room_after(context, start))
    series, bos = unsettled.with_settings(settled.choice), settled.choice[start.key]
    length = min(context - (bos is not None), _LONGEST)
    return Run(
        location,
        vocabulary if ids is None else len(ids),
        factory(series, bos),
        origin,
        (*settled.notes, *unsettled.notes, *source_notes),
        _described(series.model_spec.model_dump(mode="json"), source, length),
        infers_source=source is None,
    ).with_found_length()


def pretrained_run(name: str, origin: Origin) -> Run:
    found = open_pretrained(name)
    if found.tokenizer is None:
        source, notes = _settled_source(origin)
    else:
        source, notes = _source_for_text_model(origin)
    ids = pretrained_ids(found, source, origin)
    start = pretrained_bos(found, ids, origin)

    # Read from disk once, and only if there is a BOS token to try.
    original = cache(lambda: found.original(max(found.places)))

    def build(choice: Choice) -> Model:
        return Adapter(original(), ids, choice[start.key])

    settled = settle(name, [start], build, origin.source, room_after(found.context, start))
    bos = settled.choice[start.key]
    length = min(found.context - (bos is not None), DEFAULT_LENGTH)
    model = {"kind": "transformers", "config": found.config.to_diff_dict()}
    if found.model_spec is not None:
        model = found.model_spec.model_dump(mode="json")
    if found.commit is not None:
        origin = replace(origin, name=f"{PREFIX}{found.name}@{found.commit}")
    run = Run(
        Path(PREFIX + name),
        len(ids),
        _FromPretrained(found, ids, bos, origin.length or length, found.has_steps),
        origin,
        (*found.notes, *notes, tokens_note(found, ids, bos)),
        _described(model, source, length) | {"commit": found.commit},
        infers_source=source is None,
    )
    return run if found.is_published_on_text else run.with_found_length()


def _settled_source(origin: Origin, hint: SourceHint | None = None) -> tuple[Any, list[Note]]:
    """None for a source that is to be inferred from the model."""
    if origin.source is not None:
        return origin.source, []
    if hint is not None and hint.spec is not None:
        source = sources.source(hint.spec)
        text = f"The source is taken from the config to be {source} (or set --source)."
        return source, [Note(text, "source")]
    unknown = "The source is unknown"
    if hint is not None:
        unknown = "The config says that the kernel is fixed for the whole run, but does not hold it"
    text = f"{unknown}, so the source is inferred from the model (or set --source)."
    return None, [Note(text, "source")]


def _source_for_text_model(origin: Origin) -> tuple[Any, list[Note]]:
    """A model of text was trained on no chain, so there is none to infer."""
    if origin.source is not None:
        return origin.source, []
    states = len(origin.tokens or range(_LANGUAGE_MODEL_STATES))
    source = sources.source("dirichlet", states=states)
    return source, [Note(f"The model is probed on {source} (or set --source).", "source")]


def _described(model: dict[str, Any], source: Any, length: int) -> dict[str, Any]:
    """With the keys of a stored run's description."""
    if length < 2:
        raise InputError(f"The model's context leaves room for {length} token(s); probes need 2.")
    unknown = dict.fromkeys(("seed", "training", "construction", "parent"))
    known = {"format": 1, "model": model, **describe_source(source), "length": length}
    return known | unknown | {"versions": {}}


@dataclass(frozen=True)
class _FromPretrained(ModelFactory):
    """Gives a `HookedTransformer` where its logits are the original's, and else the original."""

    found: Pretrained
    ids: list[int]
    bos: int | None
    length: int
    has_steps: bool

    @property
    def steps(self) -> list[int]:
        return list(self.found.places)

    @torch.inference_mode(False)
    def model(self, step: int, device: torch.device = CPU, length: int | None = None) -> Adapter:
        self.check_step(step)
        length, original = length or self.length, self.found.original(step)
        if (network := self.converted(original, length)) is None:
            return Adapter(models.moved(original, device), self.ids, self.bos)
        return _Converted(models.moved(network, device), self, step, length)

    def converted(self, original: Any, length: int) -> Any | None:
        model_spec, start = self.found.model_spec, [] if self.bos is None else [self.bos]
        if model_spec is None or model_spec.length < min(length + len(start), self.found.context):
            return None
        states = iid_tokens(len(self.ids), 1, length, 0)[0].tolist()
        ids = [*start, *(self.ids[state] for state in states)][: model_spec.length]
        return converted(original, model_spec, torch.tensor([ids]), self.ids)


class _Converted(Adapter):
    """A conversion is known to be right only up to the length at which it was checked."""

    def __init__(self, network: Any, factory: _FromPretrained, step: int, checked: int) -> None:
        self._factory, self._step, self._checked = factory, step, checked
        super().__init__(network, factory.ids, factory.bos)

    def predictor(self, length: int | None = None) -> Predictor:
        found = self._factory.found
        if length is not None and self._checked < length <= found.context:
            if self._factory.converted(found.original(self._step), length) is None:
                raise InputError(
                    f"As a HookedTransformer, {found.name} is right at length {self._checked} but "
                    f"not at {length}. Open it with interp.load(..., length={length})."
                )
            self._checked = length
        return super().predictor(length)

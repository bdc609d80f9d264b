"""Running one sequence through one checkpoint, with some parts cut."""

from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch

from interp.analysis import (
    FEW_TOKENS,
    KEPT_HEADS,
    KEPT_WINDOW,
    Analysis,
    Checkpoints,
    behaviour,
    held_out,
    prepare,
    windows_of,
    with_training_source,
)
from interp.analysis.budget import is_large
from interp.explorer.beliefs import BeliefReader, has_hidden_state
from interp.explorer.sequences import read_sequence, write_sequence
from interp.explorer.transitions import TransitionSearch
from interp.figures import attention_data
from interp.figures.labels import short_labels
from interp.figures.style import colour_of
from interp.runs import Run, source_name
from interp.sources import MarkovSource
from probes import Batch, InputError
from probes.causal import Ablator
from probes.core import (
    BAYES,
    LogProbs,
    OutOfScope,
    divergence,
    draw,
    hedged,
    one_thread,
    reference_laws,
    window,
)
from probes.models import (
    Hook,
    Inspectable,
    Part,
    Predictor,
    check_skip_paths,
    parse_parts,
    predictor_for,
)

_LONGEST = 1024
_CACHED_WEIGHTS = 50_000_000


class Explorer:
    """A run's models, for the explorer's page. A cut part gets its mean, as in a report."""

    def __init__(self, run: Run, device: str) -> None:
        self._run = run
        self._device = device
        self.longest = min(run.length, _LONGEST)
        count = min(max(FEW_TOKENS // self.longest, 8), 64)
        self._batch = held_out(run.source, run.states, self.longest, count)
        probed = with_training_source(
            Analysis(run.steps, run.source, self._batch, self._batch, run=run)
        )
        # Alone, "bayes" would be taken for the Bayes law of the source that is explored.
        self._trained = {
            f"trained {name}" if name == BAYES else name: probed.batch.strategy_functions[name]
            for name in probed.trained_strategies
        }
        self.assumptions = list(run.assumptions)
        if run.training_source is not None and probed.is_on_new_source:
            self.assumptions.append(
                f"The model was trained on {source_name(run.training_source)}, and is explored "
                f"here on {source_name(run.source)}. Its verdict is judged on fresh chains and "
                "its training source."
            )
        self._why_no_heads = "The model has no attention heads."
        self._last = self._opened(run.steps[-1])
        kept = 1
        self._layers: list[int] = []
        self._parts: list[Part] = []
        if isinstance(self._last, Inspectable):
            kept = min(max(_CACHED_WEIGHTS // self._last.layer_weight_count, 1), 64)
            self._layers = self._last.heads_by_layer
            self._parts = _switches(self._last, self._batch)
            self.assumptions += [note.text for note in self._last.notes]
        self._model = lru_cache(kept)(self._load)
        self._ablator = lru_cache(kept)(self._prepare)
        self.verdict = lru_cache(None)(self._judge)
        self._is_large = isinstance(self._last, Inspectable) and is_large(self._last)
        self._beliefs = None
        if has_hidden_state(run.source, self._batch):
            self._beliefs = BeliefReader(self._model, run.source, self._batch)

    def _opened(self, step: int) -> Predictor:
        """The model at this step, with its heads if it has any that can be read."""
        model = predictor_for(self._run.model(step, self._device), self._batch)
        try:
            return model.inspectable(self._batch.length)
        except OutOfScope as reason:
            self._why_no_heads = str(reason)
            return model

    def _load(self, step: int) -> Predictor:
        if step == self._run.steps[-1]:
            return self._last
        return self._opened(step)

    def _prepare(self, step: int) -> Ablator:
        model = self._model(step).inspectable(self._batch.length)
        return Ablator(model, self._batch, self._parts)

    @cached_property
    def _as_in_report(self) -> tuple[Analysis, Checkpoints]:
        return prepare(self._run, device=self._device)

    @cached_property
    def transitions(self) -> TransitionSearch:
        """The search for the marks on the slider."""
        return TransitionSearch(*self._as_in_report)

    @one_thread()
    def _judge(self, step: int) -> str:
        """The verdict that a report would give on this checkpoint, with nothing switched off."""
        analysis, checkpoints = self._as_in_report
        model = predictor_for(checkpoints.at(step), analysis.batch)
        found = behaviour.algorithm.function(model, analysis)
        return hedged(f"{found.kind}: it {found.description}", found.certain)

    def setting(self) -> dict[str, Any]:
        """What the page must know of the run before it asks for anything."""
        return {
            "labels": self._batch.labels,
            "shortLabels": short_labels(self._batch.labels),
            "order": self._batch.order or 1,
            "steps": self._run.steps,
            "layers": self._layers,
            "skips": [part.layer for part in self._parts if part.kind == "skip"],
            "whyNoHeads": self._why_no_heads,
            "longest": self.longest,
            "length": min(self.longest, KEPT_WINDOW),
            "mostHeads": KEPT_HEADS,
            "alpha": self._batch.alpha,
            "hasBeliefs": self._beliefs is not None,
            # One checkpoint of a large model would hold up the page for many seconds.
            "marksTransitions": len(self._run.steps) > 1 and not self._is_large,
        }

    def sample(self, length: int, seed: int) -> str:
        """A sequence from the run's source, as the user would type it."""
        if length > self.longest:
            raise InputError(f"The length must be at most {self.longest:,}.")
        tokens = draw(self._run.source, 1, length, seed, self._run.states).tokens[0]
        return write_sequence(tokens.tolist(), self._batch.labels)

    @one_thread()
    def observe(
        self, text: str, step: int, cut: list[str], layer: int | None, query: int | None = None
    ) -> dict[str, Any]:
        """The attention of one layer or, if they are few, of all; and every predictor's law."""
        batch = self._as_batch(text).with_strategies(self._trained)
        model = self._model(step)
        start = _window_start(batch.length, query)
        shown = slice(start, start + KEPT_WINDOW)
        laws = {"model": model.log_probs(batch.tokens)}
        heads = []
        patterns = None
        if self._layers or cut:
            inspected = model.inspectable(self._batch.length)
            hooks = self._hooks(inspected, step, cut)
            if hooks:
                laws["uncut model"] = laws["model"]
                laws["model"] = inspected.log_probs(batch.tokens, hooks)
            heads = [head for head in inspected.heads if layer in (None, head.layer)]
            patterns = windows_of(inspected, batch, heads, hooks, [start]) if heads else None
        (visible,) = attention_data.windows_in(batch, [start])
        attention = None if patterns is None else patterns[0]
        return {
            "length": batch.length,
            "heads": [str(head) for head in heads],
            "window": visible.as_json(attention),
            "patterns": [] if attention is None else visible.patterns_json(attention),
            "predictors": _predictors(laws, batch, shown),
            "beliefs": self._beliefs and self._beliefs.read(batch.tokens, step, shown),
            "impossible": self._if_impossible(batch),
        }

    def _if_impossible(self, batch: Batch) -> str:
        source = self._run.source
        if not isinstance(source, MarkovSource):
            return ""
        position = source.first_impossible(batch.tokens.numpy())
        if position is None:
            return ""
        label = batch.labels[int(batch.tokens[0, position])]
        return (
            f"This sequence is impossible under the source, which never gives {label!r} at "
            f"position {position} after those tokens. From there on, the source's own laws and "
            "beliefs mean nothing."
        )

    def _hooks(self, model: Inspectable, step: int, cut: list[str]) -> list[Hook]:
        parts = parse_parts(cut, model)
        if unknown := [part for part in parts if part not in self._parts]:
            raise InputError(f"Heads and skip paths can be switched off, but not {unknown[0]}.")
        return self._ablator(step).hooks(parts) if parts else []

    def _as_batch(self, text: str) -> Batch:
        like = self._batch
        source = self._run.source
        tokens = np.array([read_sequence(text, like.labels, self.longest)])
        if isinstance(source, MarkovSource):
            return source.batch_of(tokens)
        return Batch(
            torch.from_numpy(tokens), like.states, like.labels, order=like.order, alpha=like.alpha
        )


def _switches(model: Inspectable, batch: Batch) -> list[Part]:
    heads = [Part.from_head(head) for head in model.heads]
    try:
        check_skip_paths(model, batch.tokens)
    except OutOfScope:
        return heads
    return heads + [Part("skip", layer) for layer in model.layers]


def _window_start(length: int, query: int | None) -> int:
    """Windows overlap by half, counted from the end, so the query has context in view."""
    stride = KEPT_WINDOW // 2
    after_query = 0 if query is None else max(length - 1 - query, 0)
    return max(length - KEPT_WINDOW - after_query // stride * stride, 0)


def _predictors(own: dict[str, LogProbs], batch: Batch, shown: slice) -> list[dict[str, Any]]:
    log_probs = own["model"]
    laws = {name: each.exp() for name, each in own.items()}
    laws |= {name: law for name, law in reference_laws(batch).items() if name != BAYES}
    if batch.bayes_law is not None:
        laws["Bayes"] = batch.bayes_law
    return [
        {
            "name": name,
            "colour": colour_of(name.removeprefix("uncut ")),
            "laws": law[0, shown].round(decimals=8).tolist(),
            "kl": float(divergence(law, log_probs)[0, window(batch.length)].mean()),
        }
        for name, law in laws.items()
    ]

"""What a reader must know of how a run came about: stages, clamps, that it is unfinished."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter, ValidationError

from interp import sources
from interp.models import ModelSpec
from interp.runs.manifest import Manifest
from interp.runs.samples import source_name
from interp.support.settings import Settings
from interp.support.snapshots import Snapshot
from probes import InputError
from probes.core import Note

CAUTION_ON_STAGES = (
    "Every checkpoint is probed on one source and length, so a transition may be the effect of a "
    "new stage."
)


class EarlierSource(Settings):
    """A run that was trained further had this source up to `until`, and another after it."""

    until: int
    source: str


EARLIER_SOURCES = TypeAdapter(tuple[EarlierSource, ...])


@dataclass(frozen=True)
class StageSpan:
    """A stage takes the model from step `start` to step `end`."""

    start: int
    end: int
    source: str
    length: int


def stage_spans(description: Mapping[str, Any]) -> tuple[StageSpan, ...]:
    """The stages in a run's description of itself. A run without stages has none."""
    spans = []
    step = (description.get("parent") or {}).get("step", 0)
    for stage in description.get("stages", ()):
        name = stage["source_name"]
        if stage["source"] is not None:
            name = source_name(sources.source(stage["source"]))
        spans.append(StageSpan(step, step + stage["steps"], name, stage["length"]))
        step += stage["steps"]
    return tuple(spans)


def read_earlier_sources(file: Snapshot | None) -> tuple[EarlierSource, ...] | None:
    """The sources that came before a run's own; None if they were not recorded."""
    if file is None:
        return None
    try:
        return EARLIER_SOURCES.validate_json(file.read())
    except ValidationError:
        raise InputError(f"{file.path} is damaged: it must list steps and sources.") from None


def lineage_notes(
    manifest: Manifest, last_step: int, earlier: tuple[EarlierSource, ...] | None
) -> tuple[Note, ...]:
    """Notes on changes of source, on stages, on interventions and on unfinished training."""
    texts = [
        f"The source changed at step {each.until}: until then it was {each.source}. Every "
        "checkpoint is probed on one source, so a transition after that step may be its effect."
        for each in earlier or ()
    ]
    first = manifest.parent.step if manifest.parent else 0
    if manifest.parent and earlier is None:
        texts.append(f"Up to step {first} this was another run, whose source is not recorded.")
    if len(manifest.stages) > 1:
        texts.append(f"Training had {len(manifest.stages)} stages. {CAUTION_ON_STAGES}")
    texts += _interventions(manifest)
    planned = (manifest.training or {}).get("steps")
    if isinstance(planned, int) and last_step < first + planned:
        texts.append(
            f"Training is unfinished here: the last checkpoint is step {last_step} of "
            f"{first + planned}."
        )
    return tuple(Note(text, "training") for text in texts)


def _interventions(manifest: Manifest) -> Iterator[str]:
    """What was imposed must not be read as learnt."""
    if isinstance(manifest.model, ModelSpec):
        shape = manifest.model.architecture
        for clamp in shape.clamps:
            verb = "planted" if clamp in shape.plant else "forbidden"
            noun = "lags" if len(clamp.lags) > 1 else "lag"
            what = f"{verb} at {noun} {', '.join(map(str, clamp.lags))}"
            yield f"The attention of head {clamp.head} is {what}. That was imposed, not learnt."
    settings = {f" in stage {index}": each.training for index, each in enumerate(manifest.stages)}
    for when, training in (settings or {"": manifest.training or {}}).items():
        if isinstance(training.get("freeze"), list):
            yield f"Frozen during training{when}: {', '.join(map(str, training['freeze']))}."

"""What a reader must know of how a run came about: that it is unfinished, or changed source."""

from pydantic import TypeAdapter, ValidationError

from interp.runs.manifest import Manifest
from interp.settings import Settings
from interp.snapshots import Snapshot
from probes import InputError
from probes.core import Note


class EarlierSource(Settings):
    """A run that was trained further had this source up to `until`, and another after it."""

    until: int
    source: str


EARLIER_SOURCES = TypeAdapter(tuple[EarlierSource, ...])


def read_earlier_sources(file: Snapshot | None) -> tuple[EarlierSource, ...] | None:
    """None if they were not recorded."""
    if file is None:
        return None
    try:
        return EARLIER_SOURCES.validate_json(file.read())
    except ValidationError:
        raise InputError(f"{file.path} is damaged: it must list steps and sources.") from None


def lineage_notes(
    manifest: Manifest, last_step: int, earlier: tuple[EarlierSource, ...] | None
) -> tuple[Note, ...]:
    texts = [
        f"The source changed at step {each.until}: until then it was {each.source}. Every "
        "checkpoint is probed on one source, so a transition after that step may be its effect."
        for each in earlier or ()
    ]
    first = 0 if manifest.parent is None else manifest.parent.step
    if manifest.parent is not None and earlier is None:
        texts.append(f"Up to step {first} this was another run, whose source is not recorded.")
    planned = (manifest.training or {}).get("steps")
    if isinstance(planned, int) and last_step < first + planned:
        texts.append(
            f"Training is unfinished here: the last checkpoint is step {last_step} of "
            f"{first + planned}."
        )
    return tuple(Note(text, "training") for text in texts)

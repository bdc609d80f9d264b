"""States' labels, short enough for an axis or a strip of tokens."""

from collections.abc import Sequence
from itertools import takewhile

from interp.figures.caps import LABEL_LENGTH


def short_labels(labels: Sequence[str]) -> list[str]:
    """Distinct labels stay distinct: a long one loses a start that it shares, or its middle."""
    long = [label for label in labels if len(label) > LABEL_LENGTH]
    shared = _shared_start(long) if len(long) > 1 else ""
    # Whole words go, so that what is left can be read.
    start = max(map(shared.rfind, " _-/.:")) + 1

    def shorten(label: str) -> str:
        if len(label) > LABEL_LENGTH and start:
            label = f"…{label[start:]}"
        if len(label) > LABEL_LENGTH:
            half = (LABEL_LENGTH - 1) // 2
            label = f"{label[:half]}…{label[-half:]}"
        return label if label.strip() else "␣"

    short = [*map(shorten, labels)]
    if len({*short}) < len(short):
        return [f"{state}:{label}" for state, label in enumerate(short)]
    return short


def _shared_start(labels: Sequence[str]) -> str:
    places = takewhile(lambda letters: len({*letters}) == 1, zip(*labels, strict=False))
    return "".join(letters[0] for letters in places)

"""Labels and numbers, short enough for an axis, a cell or a strip of tokens."""

from collections.abc import Sequence
from os.path import commonprefix

from interp.figures.caps import LABEL_LENGTH


def with_two_digits(value: float) -> str:
    """To three places, or to as many more as a small number needs."""
    return format(value, "z.3f" if abs(value) >= 0.01 or value == 0 else ".2g")


def short_labels(labels: Sequence[str]) -> list[str]:
    """Shorten labels and keep them distinct. A long one loses a shared start, or its middle."""
    long = [label for label in labels if len(label) > LABEL_LENGTH]
    shared = commonprefix(long) if len(long) > 1 else ""  # noqa: RUF071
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

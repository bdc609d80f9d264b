"""What strategies, lags, layers and steps are called."""

from collections.abc import Sequence
from itertools import groupby

BAYES = "bayes"
"""A source's Bayes law, where that is none of the strategies that have a name of their own."""

POOL = "pool"
UNIGRAM_RETRIEVAL = "unigram retrieval"
"""Recognising a pool's kernel from the sequence's transitions, and from its frequencies alone."""

FREQUENCY_INFERENCE = "frequency inference"
"""The null of unigram retrieval: the same over many kernels that are not the pool's."""

_NAMES = ("unigram", "bigram", "trigram")
_NARROW_SHARE = 0.25


def counter_name(order: int) -> str:
    """The name of the counter of this order: "unigram", "bigram", "trigram", "4-gram" and so on."""
    return _NAMES[order] if order < len(_NAMES) else f"{order + 1}-gram"


def counter_order(name: str) -> int | None:
    """The order of the counter with this name; None for any other strategy."""
    if name in _NAMES:
        return _NAMES.index(name)
    size = name.removesuffix("-gram")
    return int(size) - 1 if size.isdigit() else None


def name_numbers(noun: str, numbers: Sequence[int]) -> str:
    """Numbered things in words, as in "layers 0 to 2, 4 and 5"."""
    words: list[object] = []
    for _, pairs in groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0]):
        run = [number for _, number in pairs]
        words += [f"{run[0]} to {run[-1]}"] if len(run) > 2 else run
    if len(numbers) > 1:
        noun += "s"
    return f"{noun} {series(words)}"


def name_lags(lags: Sequence[int]) -> str:
    """Lags in words, as in "lags 1 and 3"."""
    return name_numbers("lag", lags)


def is_narrow(low: float, high: float) -> bool:
    """Whether two checkpoints are near enough for a step between them to be interpolated."""
    return high - low <= _NARROW_SHARE * high


def name_step(step: float, low: float, high: float) -> str:
    """When something happened, as in "at step 224 [214, 233]" or "between steps 0 and 1000"."""
    if is_narrow(low, high):
        return f"at step {step:.0f} [{low:.0f}, {high:.0f}]"
    return f"between steps {low:.0f} and {high:.0f}"


def series(words: Sequence[object], last: str = "and") -> str:
    """Join words, as in "a, b and c"."""
    *others, final = map(str, words)
    return f"{', '.join(others)} {last} {final}" if others else final

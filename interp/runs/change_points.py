"""Where a model's error, as a curve over its positions, goes up and stays up."""

from typing import TypeAlias

import numpy as np
from jaxtyping import Float
from scipy.special import stdtr

Curve: TypeAlias = Float[np.ndarray, " position"]

_NEGLIGIBLE = 1e-3
"""In nats. Errors are compared as ratios, and those well under this count as equal."""

_CHANCE = 1e-5
_BURN_IN = 2
"""The first positions have too little context to be like the others."""

_SHORTEST = 6


def step_in(errors: Curve) -> int | None:
    """The best split into a low and a high level, if it is far beyond their scatter."""
    logs = np.log(errors + _NEGLIGIBLE)
    scores = {
        split: _t_statistic(logs[_BURN_IN:split], logs[split:])
        for split in range(_SHORTEST, len(logs))
    }
    if not scores:
        return None
    best = max(scores, key=scores.__getitem__)
    chance = stdtr(len(logs) - _BURN_IN - 2, -scores[best])
    if chance < _CHANCE and doubles_at(errors, best):
        return best
    return None


def jump_in(errors: Curve) -> int | None:
    """The sharpest rise over the errors just before. It may be at the last position alone."""
    errors = errors + _NEGLIGIBLE
    rises = {}
    first = max(min(_SHORTEST, len(errors) - 1), 3)
    for split in range(first, len(errors)):
        before = errors[split // 2 : split]
        level = np.median(errors[split:])
        if level > 2 * np.median(before) and errors[split] > before.max():
            rises[split] = np.sqrt(errors[split] * level) / before.max()
    sharp = [split for split, rise in rises.items() if rise > 2]
    return max(sharp, key=rises.__getitem__, default=None)


def doubles_at(errors: Curve, split: int) -> bool:
    """Whether the errors from `split` on are over twice those before it, by geometric mean."""
    logs = np.log(errors + _NEGLIGIBLE)
    return bool(logs[split:].mean() - logs[split // 2 : split].mean() > np.log(2))


def _t_statistic(low: Curve, high: Curve) -> float:
    variance = (low.var() * len(low) + high.var() * len(high)) / (len(low) + len(high) - 2)
    error = np.sqrt(variance * (1 / len(low) + 1 / len(high)))
    return float((high.mean() - low.mean()) / (error + 1e-9))

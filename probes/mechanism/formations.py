"""When did each head take on its final role?"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from probes.behaviour import crossing
from probes.mechanism.patterns import MATCH_THRESHOLD, HeadPattern


@dataclass(frozen=True)
class Formation:
    """A head took on its final role for good at `step`, between checkpoints `low` and `high`."""

    layer: int
    head: int
    role: str
    step: float
    low: int
    high: int


@dataclass(frozen=True)
class HeadTrace:
    """The little that is remembered of a head at each checkpoint."""

    gains: Float[np.ndarray, " match_lag"]
    attention: Float[np.ndarray, " lag"]

    @classmethod
    def of(cls, head: HeadPattern) -> "HeadTrace":
        gains = [0.0 if gain is None else gain.value for gain in head.gains]
        return cls(np.array(gains), np.array(head.lags.attention, dtype=np.float32))


def find_formation(
    steps: Sequence[int], final: HeadPattern, history: Sequence[HeadTrace]
) -> Formation | None:
    """None for a head with no role at the end, or one that had it at every checkpoint."""
    if final.matches:
        lags = ", ".join(map(str, final.matches))
        role = f"order-{final.order} induction" if final.order else f"match at lag {lags}"
        matched = np.array(final.matches[: final.order or None]) - 1
        strength, level = np.array([each.gains[matched].min() for each in history]), MATCH_THRESHOLD
    elif final.lags.focused and (lag := final.lags.dominant) is not None:
        role = f"lag-{lag}"
        strength = np.array([each.attention[lag] for each in history], dtype=np.float64)
        level = (final.lags.null + final.lags.peak.value) / 2
    else:
        return None
    unformed = np.flatnonzero(strength < level)
    if not len(unformed):
        return None
    last = int(unformed[-1])
    step = crossing(steps, strength, last, level)
    return Formation(final.layer, final.head, role, step, steps[last], steps[last + 1])

"""When did each head take on its final role?"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from probes.behaviour import crossing
from probes.core import name_lags
from probes.heads.patterns import MATCH_THRESHOLD, HeadPattern

Strength = Float[np.ndarray, " checkpoint"]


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

    def gain(self, lag: int) -> float:
        """Scoring stops at a lag that no head matches, so one past that counts as unmatched."""
        return float(self.gains[lag - 1]) if lag <= len(self.gains) else 0.0


def find_formation(
    steps: Sequence[int], final: HeadPattern, history: Sequence[HeadTrace], carries: int | None
) -> Formation | None:
    """None for a head with no role at the end, or one that had it at every checkpoint."""
    if (found := _role(final, history, carries)) is None:
        return None
    role, strength, level = found
    if not len(unformed := np.flatnonzero(strength[:-1] < level)):
        return None
    last = int(unformed[-1])
    step = crossing(steps, strength, last, level)
    return Formation(final.layer, final.head, role, step, steps[last], steps[last + 1])


def _role(
    final: HeadPattern, history: Sequence[HeadTrace], carries: int | None
) -> tuple[str, Strength, float] | None:
    """Its name, its strength at each checkpoint, and the level from which it counts as formed."""
    attention, profile = np.stack([each.attention for each in history]).astype(float), final.lags
    if final.matches:
        lags = ", ".join(map(str, final.matches))
        role = f"order-{final.order} induction" if final.order else f"match at lag {lags}"
        matched = final.matches[: final.order or None]
        return role, np.array([min(map(each.gain, matched)) for each in history]), MATCH_THRESHOLD
    if carries is not None:
        # Its preference for matches is faint, but it grows with the counts that it carries.
        gain = final.gains[carries - 1] if carries <= len(final.gains) else None
        if gain is None or gain.covers(0):
            return None
        strength = np.array([each.gain(carries) / gain.value for each in history])
        return f"carries order-{carries} counts", strength, 0.5
    if not profile.reads:
        return None
    if profile.skips and len(profile.reads) > len(profile.skips) + 2:
        depths = 1 - attention[:, profile.skips] / attention[:, profile.reads].mean(1)[:, None]
        return f"skips {name_lags(profile.skips)}", _least_progress(depths), 0.5
    role = f"lag-{profile.reads[0]}" if len(profile.reads) == 1 else name_lags(profile.reads)
    return role, _least_progress(attention[:, profile.reads] - profile.null), 0.5


def _least_progress(by_lag: Float[np.ndarray, "checkpoint lag"]) -> Strength:
    """Not the mean: a head that reads two of its final six lags already has their whole share."""
    return (by_lag / by_lag[-1]).min(axis=1)

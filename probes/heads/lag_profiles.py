"""Where a head looks, by distance alone."""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from jaxtyping import Float

from probes.core import Estimate, bootstrap, mean

DOMINANT_RATIO = 3.0
"""A lag can name a head once it holds this many times what uniform attention gives it."""

FOCUS_THRESHOLD = 0.1
_SHARING_RATIO = 3.0
_HOLE_RATIO = 4.0
_WIDEST_HOLE = 3


@dataclass(frozen=True)
class LagProfile:
    """Mean attention by lag, from lag 0. `null` is what uniform attention gives each short lag.

    `dominant` is the lag with the most attention, `peak`; it is None for a diffuse head. Along the
    slope that falls away from it, each lag holds `ratio` times the one before (under 1 the profile
    decays with distance, over 1 it grows), and `fit` is the R^2 of that law on a log scale. Both
    are None where fewer than three lags lie on the slope.
    """

    attention: tuple[float, ...] = field(repr=False)
    null: float
    dominant: int | None
    peak: Estimate
    ratio: Estimate | None
    fit: float | None

    @property
    def reads(self) -> tuple[int, ...]:
        """The lags that share its attention, each with a third of the peak; none if diffuse."""
        least = max(self.peak.value / _SHARING_RATIO, _dominant_level(self.null))
        lags = tuple(lag for lag, share in enumerate(self.attention) if share >= least)
        total = sum(self.attention[lag] for lag in lags)
        if self.dominant is None or total < FOCUS_THRESHOLD:
            return ()
        return lags

    @property
    def skips(self) -> tuple[int, ...]:
        """The lags in holes: up to three in a row, with under a quarter of what each side has."""
        # Past half the length, only some queries have a key, so the profile falls away.
        near = self.attention[: len(self.attention) // 2 + 1]
        least = max(self.peak.value / _SHARING_RATIO, self.null / 2)
        strong = [lag for lag, share in enumerate(near) if share >= least]
        sides = [(a, b, min(near[a], near[b])) for a, b in pairwise(strong)]
        if strong[:4] == [2, 3, 4, 5]:
            # A wide window need not hold the query's own token, which the skip path has.
            sides.insert(0, (0, 2, near[2]))
        return tuple(
            lag
            for before, after, level in sides
            if after - before - 1 <= _WIDEST_HOLE
            for lag in range(before + 1, after)
            if near[lag] < level / _HOLE_RATIO
        )


def _dominant_level(null: float) -> float:
    # In a very short context even uniform attention gives a lag more than a third.
    return min(DOMINANT_RATIO * null, (1 + null) / 2)


def lag_profile(by_lag: Float[np.ndarray, "sequence lag"], null: float) -> LagProfile:
    """Summarise a head's attention by lag, where uniform attention would give each `null`."""
    attention = by_lag.mean(0)
    top = int(attention.argmax())
    peak = mean(by_lag[:, top])
    dominant = ratio = fit = None
    slope = []
    if peak.low > _dominant_level(null):
        dominant = top
        slope = _slope(attention, top, null)
    if len(slope) >= 3:
        centred = np.array(slope) - np.mean(slope)
        ratio = bootstrap(
            lambda means: np.exp(np.log(means) @ centred / (centred @ centred)), by_lag[:, slope]
        )
        fit = float(np.corrcoef(centred, np.log(attention[slope]))[0, 1] ** 2)
    return LagProfile(tuple(attention.tolist()), null, dominant, peak, ratio, fit)


def _slope(attention: Float[np.ndarray, " lag"], top: int, null: float) -> list[int]:
    """The longer of the two runs of lags that fall away from the top and stay above the null."""
    sides = []
    for outwards in (range(top + 1, len(attention)), range(top - 1, -1, -1)):
        lags = [top]
        for lag in outwards:
            if not null < attention[lag] < attention[lags[-1]]:
                break
            lags.append(lag)
        sides.append(sorted(lags))
    return max(sides, key=len)

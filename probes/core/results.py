"""What probes return: results, and estimates with 95% intervals from a bootstrap."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import lru_cache
from math import nan, sqrt
from typing import TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import ndtr, stdtrit

from probes.core.messages import InputError
from probes.core.threads import one_thread

RESAMPLES = 1000
RELIABLE_SEQUENCES = 8
"""With fewer, a bootstrap has too few different resamples to reach the tails."""

FEWEST_BY_DEFAULT = 16
"""No budget gives a KL fewer sequences, since a smaller batch misses too many rare ones."""

PerSequence: TypeAlias = Float[np.ndarray, "sequence ..."]


class Result(ABC):
    """A frozen measurement, as every probe returns. Subclass it for a probe of your own.

    Losses and divergences are in nats a token; the rest are fractions.
    """

    @abstractmethod
    def to_frame(self) -> pd.DataFrame:
        """The result as a tidy table.

        Returns:
            A DataFrame in which an estimate `x` is the columns `x`, `x_low` and `x_high`.
        """


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval. It prints as "0.12 [0.10, 0.15]", and `float()` is the value.

    Args:
        value: The point estimate.
        low: The lower end of the interval.
        high: The upper end.
    """

    value: float
    low: float
    high: float

    def covers(self, value: float) -> bool:
        """Test whether a number lies in the interval.

        Args:
            value: The number, such as a null or a threshold.

        Returns:
            True if it lies between `low` and `high`, ends included.
        """
        return self.low <= value <= self.high

    def __float__(self) -> float:
        return self.value

    def __format__(self, spec: str) -> str:
        value, low, high = (format(x, spec or ".3g") for x in (self.value, self.low, self.high))
        return f"{value} [{low}, {high}]"

    def __str__(self) -> str:
        return format(self)


def columns(estimate: Estimate | None, name: str | None = None) -> dict[str, float]:
    """An estimate as a frame's cells: value, low, high; or name, name_low, name_high."""
    cells = asdict(estimate or Estimate(nan, nan, nan))
    if name is None:
        return cells
    return {name: cells["value"], f"{name}_low": cells["low"], f"{name}_high": cells["high"]}


@lru_cache(maxsize=16)
def _resampling_weights(count: int) -> Float[np.ndarray, "resample sequence"]:
    # Fixed, so that a probe gives the same interval twice and touches no global generator.
    rng = np.random.default_rng(0)
    return rng.multinomial(count, np.full(count, 1 / count), size=RESAMPLES) / count


def bootstrap(statistic: Callable[..., np.ndarray], *samples: PerSequence) -> Estimate:
    """Estimate a function of means, with a 95% interval, by resampling sequences.

    Sequences are the unit because the positions within one are dependent.

    Args:
        statistic: Gets each sample's mean with a leading axis of resamples, and returns one number
            a resample. For a plain mean, `lambda mean: mean`; for a ratio, `np.divide`.
        *samples: Arrays whose first axis is the sequence. They are resampled together.

    Returns:
        An `Estimate`, which is the same at every call.
    """
    (estimate,) = bootstrap_each(statistic, *samples)
    return estimate


@one_thread()
def bootstrap_each(statistic: Callable[..., np.ndarray], *samples: PerSequence) -> list[Estimate]:
    """`bootstrap` for a statistic with several numbers a resample, in row-major order."""
    count = len(samples[0])
    if count < 2:
        raise InputError("An interval needs at least 2 sequences; a few hundred is usual.")
    weights = _resampling_weights(count)
    with np.errstate(divide="ignore", invalid="ignore"):
        values = np.ravel(statistic(*(sample.mean(0, keepdims=True) for sample in samples)))
        resampled = statistic(*(np.tensordot(weights, sample, 1) for sample in samples))
    resampled = np.where(np.isfinite(resampled), resampled, np.nan).reshape(RESAMPLES, -1)
    # Plain percentiles are too narrow for few sequences; widen them to Student's t.
    bessel = sqrt(count / (count - 1))
    tail = max(float(ndtr(bessel * stdtrit(count - 1, 0.025))), 1 / RESAMPLES)
    lows, highs = _quantiles(resampled, np.array([tail, 1 - tail]))
    if count < RELIABLE_SEQUENCES:
        margin = stdtrit(count - 1, 0.975) * bessel * np.nanstd(resampled, axis=0)
        lows = np.fmin(lows, values - margin)
        highs = np.fmax(highs, values + margin)
    rows = zip(values.tolist(), lows.tolist(), highs.tolist(), strict=True)
    return [Estimate(value, min(low, value), max(high, value)) for value, low, high in rows]


def _quantiles(
    values: Float[np.ndarray, "resample measure"], levels: Float[np.ndarray, " level"]
) -> Float[np.ndarray, "level measure"]:
    """As `np.nanquantile`. A report takes thousands, and a plain sort is several times quicker."""
    if np.isnan(values).any():
        return np.nanquantile(values, levels, axis=0)
    ordered = np.sort(values.T)
    share, below = np.modf(levels * (len(values) - 1))
    lower = ordered[:, below.astype(int)]
    return (lower + share * (ordered[:, below.astype(int) + 1] - lower)).T


def mean(sample: Float[np.ndarray, " sequence"]) -> Estimate:
    """The mean over sequences, with its interval."""
    (estimate,) = means(sample[:, None])
    return estimate


def means(samples: Float[np.ndarray, "sequence measure"]) -> list[Estimate]:
    """Each measure's mean over sequences, with its interval."""
    estimates = bootstrap_each(lambda each: each, samples)
    highs = np.array([each.high for each in estimates])
    samples = samples.reshape(len(samples), -1)
    # Up to the largest value and no further, so that the interval of a share stays under 1.
    raised = np.fmin(highs + _allowance_for_skew(samples), samples.max(0))
    pairs = zip(estimates, np.fmax(highs, raised).tolist(), strict=True)
    return [Estimate(each.value, each.low, high) for each, high in pairs]


def _allowance_for_skew(
    samples: Float[np.ndarray, "sequence measure"],
) -> Float[np.ndarray, " measure"]:
    """How far to raise the upper end for values that cannot be negative, such as a KL.

    Much of such a mean comes from rare sequences, and no resample has those that the batch missed.
    The factors were set for coverage: after a change, judge on new cases of
    `benchmarks/kl_intervals.py`.
    """
    count = len(samples)
    with np.errstate(divide="ignore", invalid="ignore"):
        centre, variance = samples.mean(0), samples.var(0, ddof=1)
        # The second-order terms of an interval on the log scale, and of a Cornish-Fisher one.
        from_spread = variance / centre
        from_skew = ((samples - centre) ** 3).mean(0).clip(min=0) / samples.var(0)
        # A small batch understates its skew.
        allowance = (9 * from_spread + (3 + 64 / count) * from_skew) / count
    # A large batch misses little.
    allowance *= min(1, sqrt(64 / count))
    return np.where((samples >= 0).all(0) & np.isfinite(allowance), allowance, 0.0)


def ratio(above: Float[np.ndarray, " sequence"], below: Float[np.ndarray, " sequence"]) -> Estimate:
    """The ratio of two means over the same sequences, with its interval."""
    return bootstrap(np.divide, above, below)

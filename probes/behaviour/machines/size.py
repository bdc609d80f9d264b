"""How many states a model needs. The singular values bound that from below, and fits from above.

The thresholds were fixed on seeds 0 and 1 of `benchmarks/machines.py`.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from probes.behaviour.decisions import EXACT
from probes.behaviour.machines.futures import Chances, singular_values

MOST_STATES = 10
SPARE_STATES = 2
"""So many more than are needed are tried."""

ENOUGH = 0.95
"""The share of a model that a machine must explain."""

NEARLY_ALL = 0.99
"""And the share from which its number of states can be certain."""

NEEDED_GAIN = 2.5
"""A state is needed if it makes the machine leave this many times less."""

_NO_GAIN = 1.5
_GAP = 3.0
_CLEAR_GAP = 4.5
"""The ratio of the last singular value that is signal to the first that is noise."""

_LEVEL = 2.0
"""A model's own errors give singular values that each fall by less than this."""

_CLIFF = 1e4
_ROUNDING = 1e-6
_KEPT_VALUES = MOST_STATES + SPARE_STATES + 1


@dataclass(frozen=True)
class Spectrum:
    """The Hankel matrix's singular values, and its rank if nothing but rounding lies past that."""

    values: Float[np.ndarray, " rank"]
    exact_rank: int | None

    @classmethod
    def of(cls, chances: Chances) -> "Spectrum":
        values = _leading(chances)
        rank = _cliff(values)
        # A counter has a cliff too, which moves with the length of the futures.
        is_settled = rank == _cliff(_leading(chances[:, :, :-1]))
        return cls(values, rank if is_settled else None)

    def gap(self, size: int) -> float:
        """How far the values fall after the first `size`."""
        return float(self.values[size - 1] / self.values[size])

    @property
    def last_gap(self) -> int:
        """The most states that the values suggest."""
        signal = [n for n in range(1, MOST_STATES + 1) if self.values[n - 1] > _ROUNDING]
        return self.exact_rank or max((n for n in signal if self.gap(n) >= _GAP), default=1)


def _leading(chances: Chances) -> Float[np.ndarray, " rank"]:
    values = np.append(singular_values(chances), np.zeros(_KEPT_VALUES))
    return values[:_KEPT_VALUES].clip(min=np.finfo(float).eps)


def _cliff(values: Float[np.ndarray, " rank"]) -> int | None:
    is_cliff = (values[1:] < _ROUNDING) & (values[:-1] > _CLIFF * values[1:])
    return int(np.flatnonzero(is_cliff)[-1]) + 1 if is_cliff.any() else None


@dataclass(frozen=True)
class Size:
    """The fewest states that will do, and why that is in doubt. None is for no small machine."""

    states: int | None
    doubts: tuple[str, ...] = ()
    is_exact: bool = False


def last_needed(left: Mapping[int, float]) -> int:
    """The largest size whose last state is needed. `left` is the least share left, by size."""
    needed = [n for n in left if n > 1 and left[n - 1] + EXACT >= NEEDED_GAIN * (left[n] + EXACT)]
    return max(needed, default=1)


def choose_size(left: Mapping[int, float], spectrum: Spectrum) -> Size:
    """`left` runs from 1 state to at least `SPARE_STATES` more than `last_needed`."""
    rank = spectrum.exact_rank
    exact = [n for n in left if rank and rank <= n <= MOST_STATES and left[n] < EXACT]
    if exact:
        return Size(exact[0], tuple(_doubts_if_exact(exact[0], left, spectrum)), is_exact=True)
    size = last_needed(left)
    if left[min(MOST_STATES, max(left))] > 1 - ENOUGH:
        return Size(
            None, (f"No machine of up to {MOST_STATES} states was found to explain {ENOUGH}.",)
        )
    if size > MOST_STATES or left[size] > 1 - ENOUGH or not _ends_at(size, left, spectrum):
        return Size(None, ("More states keep helping, with no number at which they stop.",))
    return Size(size, tuple(_doubts(size, left, spectrum)))


def _ends_at(size: int, left: Mapping[int, float], spectrum: Spectrum) -> bool:
    """Whether the values step down there. A small step will do, if the fits level off too."""
    has_levelled = EXACT < left[size] < _NO_GAIN * left[size + SPARE_STATES]
    least = _LEVEL if has_levelled else _GAP
    return spectrum.gap(size) >= max(least, spectrum.gap(size + 1))


def _unmatched(spectrum: Spectrum) -> str:
    return (
        f"Its predictions have exactly {spectrum.exact_rank} dimensions, but no machine with "
        "that many states was found to match them."
    )


def _doubts_if_exact(size: int, left: Mapping[int, float], spectrum: Spectrum) -> list[str]:
    if size != spectrum.exact_rank:
        return [_unmatched(spectrum)]
    if left[size - 1] < NEEDED_GAIN * left[size]:
        return [f"It needs at least {size} states, but the last is too faint to fit."]
    return []


def _doubts(size: int, left: Mapping[int, float], spectrum: Spectrum) -> list[str]:
    doubts = []
    if spectrum.exact_rank is not None:
        doubts.append(_unmatched(spectrum))
    elif spectrum.gap(size) < _CLEAR_GAP:
        doubts.append(
            f"Its faintest state is only {spectrum.gap(size):.1f} times the model's own errors, "
            "so there may be others that those hide."
        )
    elif spectrum.last_gap > size or spectrum.gap(size + 1) >= _LEVEL:
        doubts.append("The singular values hint at a further, faint state.")
    if left[size] + EXACT >= _NO_GAIN * (left[size + 1] + EXACT):
        doubts.append(
            f"One more state explains {1 - left[size + 1]:.4f}, against {1 - left[size]:.4f}."
        )
    return doubts

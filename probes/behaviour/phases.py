"""Finding phases, and the crossings between them, in distances measured at checkpoints."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from math import ceil

import numpy as np
from jaxtyping import Float

from probes.behaviour.strategy import Distances, closest, rivals
from probes.core import mean, name_step

BRIEF_FRACTION = 0.02
LASTING_RATIO = 1.5


@dataclass(frozen=True)
class Phase:
    """A stage of training in which `strategy` is closest, from step `start` to step `end`."""

    strategy: str
    start: int
    end: int


@dataclass(frozen=True)
class Transition:
    """A change of phase. At `step` the model is equally far from `before` and `after`.

    `low` and `high` are the nearest checkpoints at which each leads beyond sampling noise. `width`
    is the steps from where `before` has half its greatest lead to where `after` has half its own.
    """

    before: str
    after: str
    step: float
    low: int
    high: int
    width: float

    @property
    def when(self) -> str:
        """In words, with no interpolated step if `low` and `high` are far apart."""
        return name_step(self.step, self.low, self.high)


@dataclass(frozen=True)
class _Stretch:
    """A phase by the indices of its checkpoints, ends included."""

    strategy: str
    first: int
    last: int


def find_phases(
    steps: Sequence[int], kl: Sequence[Distances]
) -> tuple[tuple[Phase, ...], tuple[Transition, ...]]:
    """The phases in a series of distances, one entry a checkpoint, and their transitions."""
    leaders = [closest(distances) for distances in kl]
    clear = {(name, index) for index, name in enumerate(leaders) if not rivals(kl[index], name)}

    def ever_leads_clearly(stretch: _Stretch) -> bool:
        return any((stretch.strategy, i) in clear for i in range(stretch.first, stretch.last + 1))

    stretches = _merged([_Stretch(name, index, index) for index, name in enumerate(leaders)])
    while len(stretches) > 1:
        spurious = [
            stretch
            for index, stretch in enumerate(stretches)
            if not ever_leads_clearly(stretch) or _is_brief(stretches, index, steps)
        ]
        if not spurious:
            break
        stretches.remove(min(spurious, key=lambda stretch: stretch.last - stretch.first))
        stretches = _merged(stretches)
    phases = tuple(Phase(each.strategy, steps[each.first], steps[each.last]) for each in stretches)
    return phases, tuple(_transition(steps, kl, old, new) for old, new in pairwise(stretches))


def _merged(stretches: list[_Stretch]) -> list[_Stretch]:
    groups = [list(group) for _, group in groupby(stretches, key=lambda each: each.strategy)]
    return [_Stretch(group[0].strategy, group[0].first, group[-1].last) for group in groups]


def _is_brief(stretches: list[_Stretch], index: int, steps: Sequence[int]) -> bool:
    stretch = stretches[index]
    if index in (0, len(stretches) - 1):
        return False
    if stretch.last - stretch.first + 1 >= max(2, ceil(BRIEF_FRACTION * len(steps))):
        return False
    if stretches[index - 1].strategy == stretches[index + 1].strategy:
        return True
    # With few checkpoints, a long stage on the way to a third strategy may be seen only once.
    began = steps[stretch.first - 1] + steps[stretch.first]
    ended = steps[stretch.last] + steps[stretch.last + 1]
    return ended < LASTING_RATIO * began


def _transition(
    steps: Sequence[int], kl: Sequence[Distances], old: _Stretch, new: _Stretch
) -> Transition:
    span = slice(old.first, new.last + 1)
    at = steps[span]
    leads = [mean(distances[old.strategy] - distances[new.strategy]) for distances in kl[span]]
    lead = np.array([estimate.value for estimate in leads])
    left = low = old.last - old.first
    right = high = new.first - old.first
    behind = max((index for index in range(left, right) if lead[index] <= 0), default=left)
    # Widen over noise, and over any wobble of the lead next to the crossing.
    while low > 0 and (leads[low].high >= 0 or lead[low - 1] > 0):
        low -= 1
    while high < len(at) - 1 and (leads[high].low <= 0 or lead[high + 1] < 0):
        high += 1
    old_half = lead[: left + 1].min() / 2
    new_half = lead[right:].max() / 2
    ahead = behind + 1
    leaving = max((i for i in range(ahead) if lead[i] <= old_half), default=behind)
    arrived = min((i for i in range(ahead, len(at)) if lead[i] >= new_half), default=ahead)
    width = crossing(at, lead, arrived - 1, new_half) - crossing(at, lead, leaving, old_half)
    step = crossing(at, lead, behind, 0.0)
    return Transition(old.strategy, new.strategy, step, at[low], at[high], width)


def crossing(
    steps: Sequence[int], values: Float[np.ndarray, " checkpoint"], index: int, level: float
) -> float:
    """The step at which `values`, rising from checkpoint `index` to the next, reach `level`."""
    return float(np.interp(level, values[index : index + 2], steps[index : index + 2]))

"""Each phase held against the verdict: whether its strategy took over, and when.

A verdict takes seconds, so it is sought at as few checkpoints as will date the phase.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from interp.analysis import behaviour, history
from interp.analysis.agreement import agrees
from interp.analysis.measurement import Analysis, measurement, measurement_by_step
from probes.behaviour import AlgorithmResult, Phase
from probes.models import Predictor
from probes.timelines import Timeline


@dataclass(frozen=True)
class CheckedPhase:
    """What the verdict says of one phase.

    Attributes:
        phase: It starts where the verdict first agrees, if it does.
        confirmed: Whether the model runs the phase's strategy; None if that was not tested.
        verdicts: By step, at each tested checkpoint at which its strategy is the closest.
    """

    phase: Phase
    confirmed: bool | None
    verdicts: Mapping[int, AlgorithmResult]

    @property
    def name(self) -> str:
        """Its strategy, or "nearest to" that if the model does not run it."""
        return ("nearest to " if self.confirmed is False else "") + self.phase.strategy


@dataclass(frozen=True)
class Takeovers:
    """The phases as the verdict has them, and the timeline with their dates."""

    phases: tuple[CheckedPhase, ...]
    timeline: Timeline


def _verdicts_in(phase: Phase, analysis: Analysis) -> dict[int, AlgorithmResult]:
    known = {**analysis[earlier_verdicts], analysis.steps[-1]: analysis[behaviour.algorithm]}
    return {step: known[step] for step in sorted(known) if phase.start <= step <= phase.end}


def _first_agreeing(phase: Phase, analysis: Analysis) -> int | None:
    verdicts = _verdicts_in(phase, analysis).items()
    return next((step for step, found in verdicts if agrees(found, phase.strategy, analysis)), None)


def _next_step(phase: Phase, analysis: Analysis) -> int | None:
    """The checkpoint to test next; None once the phase is dated, or refuted at its best."""
    timeline = analysis[history.timeline]
    tested = _verdicts_in(phase, analysis)
    agreeing = _first_agreeing(phase, analysis)
    best = _best_step(timeline, phase)
    if phase == timeline.phases[0]:
        # It has no start to date, and an untrained model's near-uniform guess needs no test.
        return None if tested or phase.strategy == "uniform" else best
    if agreeing is None and best in tested:
        return None
    if phase.start not in tested:
        return phase.start
    if agreeing is None:
        return best
    steps = [step for step in timeline.steps if phase.start <= step <= agreeing]
    refuted = max((index for index, step in enumerate(steps[:-1]) if step in tested), default=-1)
    if refuted == len(steps) - 2:
        return None
    # The verdict most often follows soon, so the stride doubles from the start before it bisects.
    return steps[min(max(2 * refuted, 1), (refuted + len(steps) - 1) // 2)]


def _best_step(timeline: Timeline, phase: Phase) -> int:
    """Where the model is nearest to the phase's strategy; in the last phase, how it ends."""
    if phase.end == timeline.steps[-1]:
        return phase.end
    kl_at = dict(zip(timeline.steps, timeline.kl, strict=True))
    steps = [step for step in timeline.steps if phase.start <= step <= phase.end]
    return min(steps, key=lambda step: kl_at[step][phase.strategy].value)


def _next_steps(analysis: Analysis) -> list[int]:
    steps = (_next_step(phase, analysis) for phase in analysis[history.timeline].phases)
    return [step for step in steps if step is not None]


_NEEDS = [history.timeline, behaviour.algorithm]


@measurement_by_step("test of each phase", _next_steps, needs=_NEEDS, is_search=True)
def earlier_verdicts(model: Predictor, analysis: Analysis) -> AlgorithmResult:
    """The verdict on the algorithm, at the checkpoints before the last that date the phases."""
    return behaviour.algorithm.function(model, analysis)


@measurement("test of each phase", needs=[*_NEEDS, earlier_verdicts])
def takeovers(model: Predictor, analysis: Analysis) -> Takeovers:
    """The phases. One whose verdict came after its strategy was nearest is dated by the verdict."""
    timeline = analysis[history.timeline]
    changes = list(timeline.transitions)
    checked = []
    for index, phase in enumerate(timeline.phases):
        verdicts = _verdicts_in(phase, analysis)
        first = _first_agreeing(phase, analysis)
        if index > 0 and first is not None and first > phase.start:
            before = timeline.steps[timeline.steps.index(first) - 1]
            changes[index - 1] = replace(changes[index - 1], step=first, low=before, high=first)
            phase = replace(phase, start=first)
        checked.append(CheckedPhase(phase, first is not None if verdicts else None, verdicts))
    phases = tuple(each.phase for each in checked)
    return Takeovers(tuple(checked), replace(timeline, phases=phases, transitions=tuple(changes)))

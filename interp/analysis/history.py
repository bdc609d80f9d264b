"""What is measured at earlier checkpoints."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd

import probes
from interp.analysis.attention_records import Patterns, windows_of
from interp.analysis.checkpoints import Checkpoints
from interp.analysis.effort import FEW_TOKENS, KEPT_SEQUENCES, KEY_STEPS, Effort
from interp.analysis.setting import Setting
from interp.runs import Run
from probes.behaviour import AlgorithmResult, Phase
from probes.core import counter_order
from probes.models import Predictor, inspectable_for
from probes.timelines import Timeline

_EVENT_REACH = 4


@dataclass(frozen=True)
class History:
    """The timeline covers every checkpoint; `reliance` and `patterns` only the key `steps`.

    `verdicts` has, for each phase that is named after a counter, the algorithm at its best.
    """

    timeline: Timeline
    verdicts: Mapping[Phase, AlgorithmResult]
    steps: list[int]
    reliance: pd.DataFrame | None
    sequences: int
    patterns: dict[int | None, Patterns]

    def is_only_nearest(self, phase: Phase) -> bool:
        """The phase is named after a counter, and the model does not count like it."""
        return phase in self.verdicts and not self.verdicts[phase].counts_like(phase.strategy)


def trace(
    checkpoints: Checkpoints,
    timeline: Timeline,
    setting: Setting,
    effort: Effort,
    heads: Sequence[tuple[int, int]],
    with_reliance: bool,
) -> History:
    batch = setting.batch
    chosen, few = key_steps(timeline), batch[: max(8, FEW_TOKENS // batch.length)]

    def look_inside(predictor: Predictor) -> tuple[pd.DataFrame | None, Patterns | None]:
        model = inspectable_for(predictor, few)
        frame = probes.reliance(model, few).to_frame() if with_reliance else None
        return frame, windows_of(model, batch[:KEPT_SEQUENCES], heads) if heads else None

    counting = [each for each in timeline.phases if counter_order(each.strategy) is not None]
    best = {phase: _best_step(timeline, phase) for phase in counting}
    judge = partial(probes.algorithm, batch=setting.home, sequences=effort.for_algorithm)
    steps = chosen if heads or with_reliance else []
    jobs: list[Callable[[], Any]]
    jobs = [*checkpoints.jobs(judge, [*best.values()]), *checkpoints.jobs(look_inside, steps)]
    found: list[Any] = checkpoints.run("key steps", jobs)
    verdicts = dict(zip(best, found, strict=False))
    inside = dict(zip(steps, found[len(best) :], strict=True))
    frames = [each.assign(step=step) for step, (each, _) in inside.items() if each is not None]
    patterns: dict[int | None, Patterns]
    patterns = {step: each for step, (_, each) in inside.items() if each is not None}
    reliance = pd.concat(frames) if frames else None
    return History(timeline, verdicts, chosen, reliance, len(few), patterns)


def with_stages(timeline: Timeline, run: Run | None) -> Timeline:
    stages = () if run is None else run.stages
    return replace(timeline, stage_starts=tuple(stage.start for stage in stages))


def _best_step(timeline: Timeline, phase: Phase) -> int:
    """Where the model is nearest to the phase's strategy; in the last phase, how it ends."""
    if phase.end == timeline.steps[-1]:
        return phase.end
    steps = zip(timeline.steps, timeline.kl, strict=True)
    inside = {
        step: kl[phase.strategy].value for step, kl in steps if phase.start <= step <= phase.end
    }
    return min(inside, key=inside.__getitem__)


def key_steps(timeline: Timeline, count: int = KEY_STEPS) -> list[int]:
    """The first and the last, those around each transition, and others in the widest gaps."""
    steps = timeline.steps
    events = [each.step for each in reversed(timeline.transitions)]
    events += [each.step for each in timeline.formations[:2]]
    after = [bisect_left(steps, event) for event in events]
    wanted = [0, len(steps) - 1, *(max(index - back, 0) for index in after for back in (0, 1))]
    chosen = set(list(dict.fromkeys(wanted))[:count])

    def worth(index: int) -> float:
        from_event = min((abs(index - event) for event in after), default=0)
        return min(abs(index - other) for other in chosen) / (_EVENT_REACH + from_event)

    while len(chosen) < min(count, len(steps)):
        chosen.add(max(range(len(steps)), key=worth))
    return [steps[index] for index in sorted(chosen)]

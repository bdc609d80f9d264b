"""When the model learnt what it does."""

from functools import partial
from itertools import chain, groupby, pairwise
from typing import Any

from interp.analysis import Analysis, behaviour, hidden
from interp.analysis.takeovers import CheckedPhase, takeovers
from interp.figures.caps import DATED_HEADS
from interp.figures.phase_plot import phase_plot, phase_table
from interp.figures.thumbnails import plots
from interp.report.formats import NONE
from interp.report.layout import Item, Table, chart
from interp.report.serialising import fields_of
from interp.report.topic import Answer, Picture, Topic
from interp.report.topics.algorithm import short_verdict
from probes.behaviour import UNSEEN_POOLS, Transition
from probes.core import FREQUENCY_INFERENCE, UNIGRAM_RETRIEVAL, counter_order, is_narrow, series


def _answer(analysis: Analysis) -> Answer:
    if len(analysis.steps) == 1:
        advice = "Report on a run or a folder of several to see its phases."
        return Answer(["One checkpoint cannot say.", advice])
    found = analysis[takeovers]
    timeline = found.timeline
    names = [each.name for each in found.phases]
    changes = zip(timeline.transitions, found.phases[1:], strict=True)
    took_over = [_took_over(change, checked) for change, checked in changes]
    if took_over:
        *earlier, latest = took_over
        said = [*latest, f"It went {' → '.join(names)}.", *chain(*earlier[-2:])]
    else:
        span = f"from step {timeline.steps[0]} to {timeline.steps[-1]}"
        said = [f"There is no transition: the only phase {span} is {names[0]}."]
    said += [
        f"Head {each.id} ({each.role}) formed {each.when}."
        for each in timeline.formations[:DATED_HEADS]
    ]
    return Answer(said, _doubts(analysis))


def _picture(analysis: Analysis) -> Picture:
    found = analysis[takeovers]
    return Picture(plots.phases(found.timeline, [each.name for each in found.phases]))


def _took_over(change: Transition, checked: CheckedPhase) -> list[str]:
    if not checked.confirmed:
        return [f"It came nearest to {change.after} {change.when}."]
    said = [f"{change.after.capitalize()} took over {change.when}."]
    if earlier := checked.verdicts.get(change.low):
        said.append(
            f"At step {change.low} it was only nearest to {change.after}: the verdict there is "
            f"{short_verdict(earlier)}."
        )
    return said


def _tested(checked: CheckedPhase) -> str:
    """The verdicts on a phase, as in "table, order 1 at step 36; inference at step 144"."""
    groups = groupby(checked.verdicts, key=lambda step: short_verdict(checked.verdicts[step]))
    return "; ".join(f"{verdict} at {_steps(list(steps))}" for verdict, steps in groups)


def _steps(steps: list[int]) -> str:
    return f"step{'s' if len(steps) > 1 else ''} {series(steps)}"


def _doubts(analysis: Analysis) -> list[str]:
    checked = analysis[takeovers].phases
    phases = [each.phase for each in checked]
    last = phases[-1]
    doubts = [
        f"It was only nearest to {each.phase.strategy}: the verdict is {_tested(each)}."
        for each in checked
        if each.confirmed is False
    ]
    retrieved = analysis.get(hidden.early_retrieval) or {}
    if any(retrieved.values()):
        doubts.append(
            f"While it was nearest to {FREQUENCY_INFERENCE}, {UNIGRAM_RETRIEVAL} fitted it "
            f"clearly better from its own pool than from any of {UNSEEN_POOLS} unseen ones: it "
            "already remembered some of the pool."
        )
    if len(phases) > 1 and last.start == last.end:
        doubts.append("That last phase rests on one checkpoint.")
    closest = analysis[behaviour.strategy].closest
    if last.strategy != closest:
        doubts.append(f"At the end {closest} is ahead, but too narrowly to be a phase.")
    uses_tokens = analysis[behaviour.algorithm].kind != "constant"
    if uses_tokens and last.strategy in ("uniform", "stationary"):
        doubts.append("It ends up using the tokens, in a way that no reference strategy can date.")
    return doubts


def _section(analysis: Analysis) -> list[Item]:
    found = analysis[takeovers]
    timeline = found.timeline
    stages = analysis.run.stages if analysis.run else ()
    caption = "The lowest curve is the closest strategy, and shading marks each phase."
    if not all(is_narrow(each.low, each.high) for each in timeline.transitions):
        caption += " Steps that the checkpoints cannot assign to a phase are left white."
    if timeline.formations:
        caption += " A dotted line marks when a head formed."
    if stages:
        caption += " A grey line is where a stage of training began."
    figure = chart(
        "Strategy and loss over training",
        partial(phase_plot, timeline, names=[each.name for each in found.phases]),
        phase_table(timeline),
        caption,
        is_half=False,
    )
    transitions = Table(
        ["from", "to", "when", "width, steps"],
        [
            [old.name, new.name, t.when, f"{t.width:.0f}" if is_narrow(t.low, t.high) else NONE]
            for t, (old, new) in zip(timeline.transitions, pairwise(found.phases), strict=True)
        ],
        "An interval covers both sampling noise and the spacing of checkpoints.",
    )
    phases = Table(
        ["phase", "steps", "verdict on the algorithm"],
        [
            [each.name, f"{each.phase.start} to {each.phase.end}", _tested(each) or NONE]
            for each in found.phases
        ],
        "A phase starts once its strategy is the closest and the verdict agrees. If the verdict "
        "does not, the model is only nearest to that strategy.",
    )
    curriculum = Table(
        ["stage", "steps", "source", "length"],
        [
            [index, f"{stage.start} to {stage.end}", stage.source, stage.length]
            for index, stage in enumerate(stages)
        ],
    )
    return [figure, *(table for table in (transitions, phases, curriculum) if table.rows)]


def _phases(analysis: Analysis) -> list[dict[str, Any]]:
    if analysis.skipped(takeovers):
        return []
    return [_phase(each) for each in analysis[takeovers].phases]


def _phase(checked: CheckedPhase) -> dict[str, Any]:
    is_counter = counter_order(checked.phase.strategy) is not None
    counts = checked.confirmed if is_counter else None
    return fields_of(checked.phase) | {"confirmed": checked.confirmed, "counts": counts}


def _transitions(analysis: Analysis) -> list[dict[str, Any]]:
    if analysis.skipped(takeovers):
        return []
    return [
        {"from": each.before, "to": each.after} | fields_of(each, without=["before", "after"])
        for each in analysis[takeovers].timeline.transitions
    ]


TOPIC = Topic(
    name="phases",
    title="Phases",
    needs=[
        behaviour.algorithm,
        behaviour.strategy,
        takeovers,
        hidden.early_retrieval,
    ],
    question="When did it learn this?",
    answer=_answer,
    picture=_picture,
    section=_section,
    findings={"phases": _phases, "transitions": _transitions},
)

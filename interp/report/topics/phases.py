"""When the model learnt what it does."""

from functools import partial
from typing import Any

from interp.analysis import Analysis, behaviour, hidden, history
from interp.figures.caps import DATED_HEADS
from interp.figures.phase_plot import phase_plot, phase_table
from interp.report.formats import NONE
from interp.report.layout import Item, Table, chart
from interp.report.serialising import fields_of
from interp.report.topic import Answer, Topic
from interp.report.topics.algorithm import short_verdict
from probes.behaviour import UNSEEN_POOLS, AlgorithmResult, Phase, Transition
from probes.core import FREQUENCY_INFERENCE, UNIGRAM_RETRIEVAL, series


def _verdicts(analysis: Analysis) -> dict[Phase, AlgorithmResult]:
    """The algorithm on fresh chains, in each phase that is named after a counter."""
    tested = history.counting_phases(analysis[history.timeline])
    return {phase: analysis[history.phase_algorithms][step] for phase, step in tested.items()}


def _only_nearest(analysis: Analysis) -> list[Phase]:
    """The phases that are named after a counter which the model does not count like."""
    verdicts = _verdicts(analysis).items()
    return [phase for phase, found in verdicts if not found.counts_like(phase.strategy)]


def _answer(analysis: Analysis) -> Answer:
    if len(analysis.steps) == 1:
        advice = "Report on a run or a folder of several to see its phases."
        return Answer(["One checkpoint cannot say.", advice])
    timeline = analysis[history.timeline]
    only_nearest = _only_nearest(analysis)
    names = [
        f"nearest to {phase.strategy}" if phase in only_nearest else phase.strategy
        for phase in timeline.phases
    ]
    changes = zip(timeline.transitions, timeline.phases[1:], strict=True)
    took_over = [_took_over(change, phase in only_nearest) for change, phase in changes]
    if took_over:
        *earlier, latest = took_over
        said = [latest, f"It went {' → '.join(names)}.", *earlier[-2:]]
    else:
        span = f"from step {timeline.steps[0]} to {timeline.steps[-1]}"
        said = [f"There is no transition: the only phase {span} is {names[0]}."]
    said += [
        f"Head {each.id} ({each.role}) formed at step {each.step:.0f} [{each.low}, {each.high}]."
        for each in timeline.formations[:DATED_HEADS]
    ]
    return Answer(said, _doubts(analysis))


def _took_over(change: Transition, is_only_nearest: bool) -> str:
    when = f"at step {change.step:.0f} [{change.low}, {change.high}]"
    if is_only_nearest:
        return f"It came nearest to {change.after} {when}."
    return f"{change.after.capitalize()} took over {when}."


def _doubts(analysis: Analysis) -> list[str]:
    phases = analysis[history.timeline].phases
    last = phases[-1]
    doubts = []
    if unconfirmed := list(dict.fromkeys(phase.strategy for phase in _only_nearest(analysis))):
        doubts.append(
            f"While it was nearest to {series(unconfirmed, 'or')}, it was not that counter on "
            "fresh chains."
        )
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
    timeline = analysis[history.timeline]
    stages = analysis.run.stages if analysis.run else ()
    caption = "The lowest curve is the closest strategy, and shading marks each phase."
    if timeline.formations:
        caption += " A dotted line is the step at which a head formed."
    if stages:
        caption += " A grey line is where a stage of training began."
    figure = chart(
        "Strategy and loss over training",
        partial(phase_plot, timeline),
        phase_table(timeline),
        caption,
        is_half=False,
    )
    transitions = Table(
        ["from", "to", "step", "interval", "width, steps"],
        [
            [t.before, t.after, f"{t.step:.0f}", f"[{t.low}, {t.high}]", f"{t.width:.0f}"]
            for t in timeline.transitions
        ],
        "An interval covers both sampling noise and the spacing of checkpoints.",
    )
    verdicts = {phase: short_verdict(found) for phase, found in _verdicts(analysis).items()}
    phases = Table(
        ["nearest to", "steps", "algorithm on fresh chains"],
        [
            [phase.strategy, f"{phase.start} to {phase.end}", verdicts.get(phase, NONE)]
            for phase in timeline.phases
        ],
        "A phase that is named after a counter is tested where the model is nearest to it.",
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
    if analysis.skipped(history.timeline):
        return []
    verdicts = _verdicts(analysis).items()
    counts = {phase: found.counts_like(phase.strategy) for phase, found in verdicts}
    phases = analysis[history.timeline].phases
    return [fields_of(phase) | {"counts": counts.get(phase)} for phase in phases]


def _transitions(analysis: Analysis) -> list[dict[str, Any]]:
    if analysis.skipped(history.timeline):
        return []
    return [
        {"from": each.before, "to": each.after} | fields_of(each, without=["before", "after"])
        for each in analysis[history.timeline].transitions
    ]


TOPIC = Topic(
    name="phases",
    title="Phases",
    needs=[
        behaviour.algorithm,
        behaviour.strategy,
        history.timeline,
        history.phase_algorithms,
        hidden.early_retrieval,
    ],
    question="When did it learn this?",
    answer=_answer,
    section=_section,
    findings={"phases": _phases, "transitions": _transitions},
)

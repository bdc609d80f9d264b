"""When the model learnt what it does."""

from interp.analysis import UNSEEN_POOLS, Analysis, History
from interp.figures.caps import DATED_HEADS
from interp.report.sentences.answer import Answer
from probes.behaviour import Phase, Transition
from probes.core import FREQUENCY_INFERENCE, UNIGRAM_RETRIEVAL, series


def timing(analysis: Analysis) -> Answer:
    question, evidence = "When did it learn this?", {"phases": "phases"}
    if (history := analysis.history) is None:
        advice = ["Report on a run or a folder of several to see its phases."]
        return Answer(question, "One checkpoint cannot say.", advice, [], evidence)
    timeline, details = history.timeline, []
    changes = zip(timeline.transitions, timeline.phases[1:], strict=True)
    if took_over := [_took_over(history, change, phase) for change, phase in changes]:
        *earlier, headline = took_over
        path = " → ".join(_named(history, phase) for phase in timeline.phases)
        details = [f"It went {path}.", *earlier[-2:]]
    else:
        span = f"from step {timeline.steps[0]} to {timeline.steps[-1]}"
        only = _named(history, timeline.phases[0])
        headline = f"There is no transition: the only phase {span} is {only}."
    details += [
        f"Head {each.layer}.{each.head} ({each.role}) formed at step {each.step:.0f} "
        f"[{each.low}, {each.high}]."
        for each in timeline.formations[:DATED_HEADS]
    ]
    return Answer(question, headline, details, _doubts(analysis, history), evidence)


def _named(history: History, phase: Phase) -> str:
    return f"nearest to {phase.strategy}" if history.is_only_nearest(phase) else phase.strategy


def _took_over(history: History, change: Transition, phase: Phase) -> str:
    when = f"at step {change.step:.0f} [{change.low}, {change.high}]"
    if history.is_only_nearest(phase):
        return f"It came nearest to {change.after} {when}."
    return f"{change.after.capitalize()} took over {when}."


def _doubts(analysis: Analysis, history: History) -> list[str]:
    phases, doubts = history.timeline.phases, []
    if unconfirmed := [*dict.fromkeys(p.strategy for p in phases if history.is_only_nearest(p))]:
        doubts.append(
            f"While it was nearest to {series(unconfirmed, 'or')}, it was not that counter on "
            "fresh chains."
        )
    if analysis.latents.remembered_early:
        doubts.append(
            f"While it was nearest to {FREQUENCY_INFERENCE}, its blend had more of "
            f"{UNIGRAM_RETRIEVAL}, and more than on any of {UNSEEN_POOLS} unseen pools: it "
            "already remembered some of the pool."
        )
    if len(phases) > 1 and phases[-1].start == phases[-1].end:
        doubts.append("That last phase rests on one checkpoint.")
    if phases[-1].strategy != analysis.strategy.closest:
        doubts.append(
            f"At the end {analysis.strategy.closest} is ahead, but too narrowly to be a phase."
        )
    if phases[-1].strategy in ("uniform", "stationary") and analysis.algorithm.kind != "constant":
        doubts.append("It ends up using the tokens, in a way that no reference strategy can date.")
    return doubts

"""Which algorithm the model runs, and when it learnt that."""

from interp.analysis import Analysis
from interp.report.formats import nats
from interp.report.sentences.answer import Answer, series
from interp.views.caps import DATED_HEADS
from probes.behaviour import ClosedForm
from probes.core import MIN_LOSS_GAIN, counter_order

FAR_THRESHOLD = 0.03
"""Beyond this many nats, the closest strategy is a poor description of the model."""

_MEANINGS = {
    "uniform": "the same chance for every state",
    "stationary": "the chain's long-run frequencies, whatever the context",
    "kernel": "the chain's own transition table, memorised",
    "unigram": "counting each state in the context",
    "bigram": "counting, in the context, what has followed the current token",
    "sparse": "counting what has followed the tokens at the source's lags",
    "pool": "recognising which of the memorised kernels is running",
}


def algorithm(analysis: Analysis) -> Answer:
    result, form = analysis.strategy, analysis.closed_form
    order = counter_order(result.closest)
    counted = f"counting, in the context, what has followed the last {order} tokens"
    meaning = _MEANINGS.get(result.closest, counted if order else "which the source supplies")
    details, doubts = [], []
    if result.closest != "uniform":
        details.append(f"Guessing uniformly is {result.kl['uniform'].value:.3f} away.")
    if result.bayes_gap is not None:
        bayes = "Bayes" if result.bayes_exact else "approximate Bayes"
        details.append(
            f"The gap to the best possible ({bayes}) predictor is {nats(result.bayes_gap)}."
        )
    if result.distance.value > FAR_THRESHOLD:
        doubts.append(
            f"Over {FAR_THRESHOLD} nats is far: none of the reference strategies describes it well."
        )
    if result.rivals:
        doubts.append(
            f"This batch cannot tell {result.closest} from {series(result.rivals, 'or')}."
        )
    if form is not None:
        details.append(_formula(form))
        if form.unexplained.value > max(MIN_LOSS_GAIN, min(form.null.value / 4, FAR_THRESHOLD)):
            doubts.append("The closed form leaves too much unexplained to describe the model.")
    return Answer(
        "Which algorithm does this model run?",
        f"It is closest to {result.closest} ({meaning}), at a KL of {nats(result.distance)} nats.",
        details,
        doubts,
        {"strategy": "strategy", "closed-form": "closed form"},
    )


def _formula(form: ClosedForm) -> str:
    left = f"which leaves {form.unexplained.value:.4f} nats unexplained"
    if form.alpha is None or form.discount is None:
        return f"In closed form it is a memorised table, with no counting, {left}."
    ranked = sorted(form.weights.items(), key=lambda item: -item[1].value)
    terms = " + ".join(f"{w.value:.2f} {name}" for name, w in ranked if w.value >= 0.005)
    return (
        f"In closed form it is {terms}, with smoothing {form.alpha.value:.2f} and a recency "
        f"discount of {form.discount.value:.3f}, {left}."
    )


def timing(analysis: Analysis) -> Answer:
    question, evidence = "When did it learn this?", {"phases": "phases"}
    if (timeline := analysis.timeline) is None:
        advice = ["Report on a run or a folder of several to see its phases."]
        return Answer(question, "One checkpoint cannot say.", advice, [], evidence)
    last, details, doubts = timeline.phases[-1], [], []
    took_over = [
        f"{each.after.capitalize()} took over at step {each.step:.0f} [{each.low}, {each.high}]."
        for each in timeline.transitions
    ]
    if took_over:
        *earlier, headline = took_over
        details = [
            f"It went {' → '.join(phase.strategy for phase in timeline.phases)}.",
            *earlier[-2:],
        ]
    else:
        span = f"from step {timeline.steps[0]} to {timeline.steps[-1]}"
        headline = f"There is no transition: the only phase {span} is {last.strategy}."
    details += [
        f"Head {each.layer}.{each.head} formed at step {each.step:.0f} [{each.low}, {each.high}]."
        for each in timeline.formations[:DATED_HEADS]
    ]
    if took_over and last.start == last.end:
        doubts.append("That last phase rests on one checkpoint.")
    if last.strategy != analysis.strategy.closest:
        doubts.append(
            f"At the end {analysis.strategy.closest} is ahead, but too narrowly to be a phase."
        )
    return Answer(question, headline, details, doubts, evidence)

"""Which algorithm the model runs."""

from interp.analysis import Analysis
from interp.figures.caps import SPOKEN_TABLE_CELLS
from interp.report.formats import nats
from interp.report.sentences.answer import Answer
from interp.report.sentences.latents import blend_details
from probes import Estimate
from probes.behaviour import COUNTING, TABLE, AlgorithmResult, ClosedForm, first_lags
from probes.core import (
    BAYES,
    FREQUENCY_INFERENCE,
    POOL,
    UNIGRAM_RETRIEVAL,
    counter_order,
    name_lags,
    series,
)

FAR_SHARE = 0.7
"""A predictor that explains less than this share is a poor description of the model."""

_LEARNT_SHARE = 0.95
_MATCHED_BETA = 1.0

_MEANINGS = {
    "uniform": "the same chance for every state",
    "unigram": "counting each state in the context",
    "bigram": "counting, in the context, what has followed the current token",
}
_OF_SOURCE = {
    "stationary": "the long-run frequencies of {}",
    "kernel": "the transition table of {}",
    "sparse": "counting what has followed the tokens at the lags of {}",
    POOL: "recognising which kernel of {} is running",
    FREQUENCY_INFERENCE: "guessing a kernel from how often each state occurs, with no memory of {}",
    UNIGRAM_RETRIEVAL: "recognising a kernel of {} by how often each state occurs",
    BAYES: "the best possible prediction for {}",
}


def algorithm(analysis: Analysis) -> Answer:
    found = analysis.algorithm
    headline, details = _VERDICTS[found.kind](analysis)
    nearest, doubts = _nearest(analysis)
    formula, formula_doubts = _formula(analysis)
    return Answer(
        "Which algorithm does this model run?",
        headline if found.certain else f"Uncertain: {headline[0].lower()}{headline[1:]}",
        [*details, *nearest, *blend_details(analysis), *formula],
        [*map(str, found.notes), *doubts, *formula_doubts],
        {"algorithm": "algorithm", "strategy": "strategy", "closed-form": "closed form"},
    )


def _share(estimate: Estimate | None) -> str:
    """A share is negative where the model is further from a predictor than a constant is."""
    return "none" if estimate is None or estimate.value <= 0 else f"{estimate.value:.0%}"


def _way_to(predictor: str, explained: Estimate | None) -> str:
    return f"It gets {_share(explained)} of the way from a constant guess to {predictor}."


def _context(lags: tuple[int, ...]) -> str:
    if lags != first_lags(len(lags)):
        return f"the tokens at {name_lags(lags)}"
    return "the current token" if len(lags) == 1 else f"the last {len(lags)} tokens"


def _no_counting(found: AlgorithmResult) -> str:
    score = float(found.counting or 0)
    return f"On fresh chains it does not count: its counting score is {score:.2f} of 1."


def _constant(analysis: Analysis) -> tuple[str, list[str]]:
    moved = f"They move its prediction by {nats(analysis.algorithm.variation)} nats."
    return "It is constant: it ignores the tokens.", [moved]


def _counts(analysis: Analysis) -> tuple[str, list[str]]:
    found = analysis.algorithm
    what = f"what has followed {_context(found.lags)}" if found.lags else "each state"
    score = (
        f"On fresh chains, which it has never seen, its counting score is {found.counting:.2f}, "
        f"where a counter scores 1 and a memorised table 0. "
        + _way_to(f"the {found.counter} counter", found.explained)
    )
    return f"It counts in context, at order {found.order}: {what}.", [score]


def _table(analysis: Analysis) -> tuple[str, list[str]]:
    found, labels = analysis.algorithm, analysis.batch.labels
    details = [f"On fresh chains, one fixed table explains {_share(found.explained)} of it."]
    if found.table is not None and len(found.table) * len(labels) <= SPOKEN_TABLE_CELLS:
        for context, law in found.table.items():
            chances = [f"{label}: {p:.3f}" for label, p in zip(labels, law, strict=True)]
            details.append(f"After {' '.join(context)} it predicts {', '.join(chances)}.")
    kernel = found.candidates.get("kernel")
    if kernel is not None and kernel.high < _LEARNT_SHARE:
        details.append(_way_to("the chain's own table", kernel))
    return f"It is a table: it looks up {_context(found.lags or ())}.", details


def _inference(analysis: Analysis) -> tuple[str, list[str]]:
    found = analysis.algorithm
    meaning = _OF_SOURCE.get(found.nearest, "a strategy that you supplied").format("its source")
    details = [_way_to(f"{found.nearest}, on its source", found.explained)]
    if not found.notes and float(found.counting or 0) < COUNTING.passes:
        details.append(_no_counting(found))
    return f"It does inference: it follows {found.nearest} ({meaning}).", details


def _unexplained(analysis: Analysis) -> tuple[str, list[str]]:
    found = analysis.algorithm
    nearest = "a fixed table" if found.nearest == TABLE else found.nearest
    where = "fresh chains" if found.nearest in (TABLE, found.counter) else "its source"
    details = [
        f"On {where} it is nearest to {nearest}, which explains {_share(found.explained)} of it.",
        f"Its counting score on fresh chains is {float(found.counting or 0):.2f} of 1.",
    ]
    if analysis.setting.home.bayes_law is None:
        details.append("Inference can be tested only against a source whose Bayes law is known.")
    return "It is unexplained: no constant, table, counter or Bayes law describes it.", details


_VERDICTS = {
    "constant": _constant,
    "counts": _counts,
    "table": _table,
    "inference": _inference,
    "unexplained": _unexplained,
}


def _meaning(analysis: Analysis, strategy: str) -> str:
    if order := counter_order(strategy):
        counted = f"counting, in the context, what has followed the last {order} tokens"
        return _MEANINGS.get(strategy, counted)
    if strategy in analysis.setting.trained:
        strategy, whose = strategy.removeprefix("trained "), "its training source"
    else:
        whose = (
            "this source, which it has not seen" if analysis.setting.is_elsewhere else "the source"
        )
    return (_MEANINGS | _OF_SOURCE).get(strategy, "a strategy that you supplied").format(whose)


def _nearest(analysis: Analysis) -> tuple[list[str], list[str]]:
    """What the reference strategies say on the batch, and how far to believe it."""
    result, found, doubts = analysis.strategy, analysis.algorithm, []
    name, distance = result.closest, f"at a KL of {nats(result.distance)} nats"
    is_far = found.kind != "constant" and float(result.explained or 0) < FAR_SHARE
    if counter_order(name) is not None and not found.counts_like(name):
        details = [f"On this source it is nearest to {name}, {distance}."]
        doubts.append(f"It is only nearest to {name} here: on fresh chains it is not that counter.")
    else:
        details = [
            f"On this source it is closest to {name} ({_meaning(analysis, name)}), {distance}."
        ]
    if is_far:
        doubts.append(
            f"On this source, none of the reference strategies describes it well: {name} explains "
            f"{_share(result.explained)} of it."
        )
    if result.rivals:
        doubts.append(f"This batch cannot tell {name} from {series(result.rivals, 'or')}.")
    if result.bayes_gap is not None:
        bayes = "Bayes" if result.bayes_exact else "approximate Bayes"
        gap = nats(result.bayes_gap)
        details.append(f"Its expected loss is {gap} nats above the best possible ({bayes}).")
    return details, doubts


def _formula(analysis: Analysis) -> tuple[list[str], list[str]]:
    """Both formulas are made of counters, so they are quoted only for a model that counts."""
    form = analysis.closed_form
    if form is None or analysis.algorithm.kind != "counts":
        return [], []
    is_poor = form.unexplained.value > (1 - FAR_SHARE) * form.null.value
    doubts = ["The closed form leaves too much unexplained to describe the model."]
    said = f"A formula fits it to within {form.unexplained.value:.4f} nats: {_terms(form)}."
    return [said], doubts if is_poor else []


def _terms(form: ClosedForm) -> str:
    if form.best == "soft" and form.soft is not None:
        betas = enumerate(form.soft.betas, start=1)
        matched = [lag for lag, beta in betas if beta.value >= _MATCHED_BETA]
        if not matched:
            return "a count of all earlier tokens"
        return f"a count that favours places whose past matches at {name_lags(matched)}"
    if form.alpha is None or form.discount is None:
        return "a memorised table"
    ranked = sorted(form.weights.items(), key=lambda item: -item[1].value)
    terms = " + ".join(f"{w.value:.2f} {name}" for name, w in ranked if w.value >= 0.005)
    return f"the mixture {terms}"

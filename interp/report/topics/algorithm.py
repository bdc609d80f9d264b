"""Which kind of algorithm the model runs."""

from typing import Any

from interp.analysis import Analysis, behaviour
from interp.figures.caps import SPOKEN_TABLE_CELLS, TABLE_COLUMNS, TABLE_ROWS
from interp.report.formats import fraction, nats, percentage
from interp.report.layout import Item, Table
from interp.report.serialising import by_context, fields_of
from interp.report.topic import Answer, Topic
from probes import Estimate
from probes.behaviour import COUNTING, TABLE, AlgorithmResult, first_lags
from probes.core import BAYES, FREQUENCY_INFERENCE, POOL, UNIGRAM_RETRIEVAL, hedged, name_lags

QUESTION = "Which algorithm does this model run?"

_LEARNT_SHARE = 0.95

_MEANINGS = {
    "stationary": "the long-run frequencies of {}",
    "kernel": "the transition table of {}",
    "sparse": "counting what has followed the tokens at the lags of {}",
    POOL: "recognising which kernel of {} is running",
    FREQUENCY_INFERENCE: "guessing a kernel from how often each state occurs, with no memory of {}",
    UNIGRAM_RETRIEVAL: "recognising a kernel of {} by how often each state occurs",
    BAYES: "the best possible prediction for {}",
}


def meaning(strategy: str, source: str) -> str:
    """What a strategy that knows the source does, in words. `source` is what to call that."""
    return _MEANINGS.get(strategy, "a strategy that you supplied").format(source)


def short_verdict(found: AlgorithmResult) -> str:
    """As in "counts, order 1"."""
    verdict = found.kind if found.order is None else f"{found.kind}, order {found.order}"
    return hedged(verdict, found.certain)


def _answer(analysis: Analysis) -> Answer:
    found = analysis[behaviour.algorithm]
    headline, *details = _SENTENCES[found.kind](found, analysis)
    return Answer.of_verdict(found, headline, details)


def _way_to(predictor: str, explained: Estimate | None) -> str:
    return f"It gets {percentage(explained)} of the way from a constant guess to {predictor}."


def _context(lags: tuple[int, ...]) -> str:
    if lags != first_lags(len(lags)):
        return f"the tokens at {name_lags(lags)}"
    if len(lags) == 1:
        return "the current token"
    return f"the last {len(lags)} tokens"


def _constant(found: AlgorithmResult, analysis: Analysis) -> list[str]:
    return [
        "It is constant: it ignores the tokens.",
        f"They move its prediction by {nats(found.variation)} nats.",
    ]


def _counts(found: AlgorithmResult, analysis: Analysis) -> list[str]:
    counted = f"what has followed {_context(found.lags)}" if found.lags else "each state"
    return [
        f"It counts in context, at order {found.order}: {counted}.",
        f"On fresh chains, which it has never seen, its counting score is {found.counting:.2f}, "
        "where a counter scores 1 and a memorised table 0. "
        + _way_to(f"the {found.counter} counter", found.explained),
    ]


def _table(found: AlgorithmResult, analysis: Analysis) -> list[str]:
    labels = analysis.batch.labels
    said = [
        f"It is a table: it looks up {_context(found.lags or ())}.",
        f"On fresh chains, one fixed table explains {percentage(found.explained)} of it.",
    ]
    if found.table is not None and len(found.table) * len(labels) <= SPOKEN_TABLE_CELLS:
        for context, law in found.table.items():
            chances = [f"{label}: {p:.3f}" for label, p in zip(labels, law, strict=True)]
            said.append(f"After {' '.join(context)} it predicts {', '.join(chances)}.")
    kernel = found.candidates.get("kernel")
    if kernel is not None and kernel.high < _LEARNT_SHARE:
        said.append(_way_to("the chain's own table", kernel))
    return said


def _inference(found: AlgorithmResult, analysis: Analysis) -> list[str]:
    said = [
        f"It does inference: it follows {found.nearest} ({meaning(found.nearest, 'its source')}).",
        _way_to(f"{found.nearest}, on its source", found.explained),
    ]
    score = float(found.counting or 0)
    if found.certain and score < COUNTING.passes:
        said.append(f"On fresh chains it does not count: its counting score is {score:.2f} of 1.")
    return said


def _unexplained(found: AlgorithmResult, analysis: Analysis) -> list[str]:
    nearest = "a fixed table" if found.nearest == TABLE else found.nearest
    where = "fresh chains" if found.nearest in (TABLE, found.counter) else "its source"
    share = percentage(found.explained)
    said = [
        "It is unexplained: no constant, table, counter or Bayes law describes it.",
        f"On {where} it is nearest to {nearest}, which explains {share} of it.",
        f"Its counting score on fresh chains is {float(found.counting or 0):.2f} of 1.",
    ]
    if analysis.training_batch.bayes_law is None:
        said.append("Inference can be tested only against a source whose Bayes law is known.")
    return said


_SENTENCES = {
    "constant": _constant,
    "counts": _counts,
    "table": _table,
    "inference": _inference,
    "unexplained": _unexplained,
}


def _section(analysis: Analysis) -> list[Item]:
    found = analysis[behaviour.algorithm]
    measures = Table(
        ["measure", "value"],
        [
            ["verdict", short_verdict(found)],
            ["how far the tokens move it, nats", nats(found.variation)],
            [f"counting score, against {found.counter}", fraction(found.counting)],
            ["slope on that counter", fraction(found.slope)],
        ],
        "On fresh chains, with what a fixed table could do taken away. A counter scores 1 with a "
        "slope of 1, and a table 0.",
    )
    candidates = Table(
        ["predictor", "share explained"],
        [
            ["the best fixed table" if name == TABLE else name, fraction(share)]
            for name, share in found.candidates.items()
        ],
        "1 is that very predictor, and 0 or less is no nearer to it than a constant. The counter "
        "and the table are scored on fresh chains, and the others on their source.",
    )
    return [measures, candidates, *_memorised_table(found, analysis.batch.labels)]


def _memorised_table(found: AlgorithmResult, labels: tuple[str, ...]) -> list[Item]:
    table = found.table
    if table is None:
        return []
    if len(table) > TABLE_ROWS or len(labels) > TABLE_COLUMNS:
        return [f"The table has {len(table):,} rows. The findings hold it, as algorithm.table."]
    header = ["after", *(f"next is {label}" for label in labels)]
    rows = [[" ".join(context), *(f"{p:.3f}" for p in law)] for context, law in table.items()]
    caption = "The table that the model has memorised: its mean prediction after each context."
    return [Table(header, rows, caption)]


def _findings(analysis: Analysis) -> dict[str, Any]:
    found = analysis[behaviour.algorithm]
    table = None if found.table is None else by_context(found.table, "law")
    return fields_of(found, without=["counter"]) | {"order": found.order, "table": table}


TOPIC = Topic(
    name="algorithm",
    title="Algorithm",
    needs=[behaviour.algorithm],
    question=QUESTION,
    answer=_answer,
    section=_section,
    findings={"algorithm": _findings},
)

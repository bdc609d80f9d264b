"""Which algorithm the model runs."""

from dataclasses import replace
from functools import partial
from typing import Any

from interp.analysis import Analysis, behaviour
from interp.figures.caps import SPOKEN_TABLE_CELLS, TABLE_COLUMNS, TABLE_ROWS
from interp.figures.formula_plots import distance_plot, distance_table, lag_plot, lag_table
from interp.figures.thumbnails import diagrams, plots
from interp.report.formats import fraction, nats, percentage
from interp.report.layout import Equation, Item, Table, chart
from interp.report.serialising import by_context, fields_of
from interp.report.topic import Answer, Picture, Topic
from probes.behaviour import (
    COPIER,
    FORMULA,
    TABLE,
    AlgorithmResult,
    ClosedForm,
    Copying,
    Counterexample,
)
from probes.core import BAYES, FREQUENCY_INFERENCE, POOL, UNIGRAM_RETRIEVAL, hedged

QUESTION = "Which algorithm does this model run?"

_LEARNT_SHARE = 0.95
_SPOKEN_TOKENS = 24
_BRIEF_LETTERS = 70

_RIVALS = {FORMULA: "the best formula", TABLE: "the best fixed table", COPIER: "a plain copier"}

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
    if found.copying is not None:
        details += _after_an_edit(found, found.copying)
    answer = Answer.of_verdict(found, headline, details, _brief(found, analysis))
    if found.counterexample is None:
        return answer
    parting = _parting(found.counterexample, analysis.batch.labels)
    return replace(answer, doubts=[*answer.doubts, parting])


def _brief(found: AlgorithmResult, analysis: Analysis) -> str:
    is_short = len(found.description) <= _BRIEF_LETTERS
    match found.kind:
        case "constant":
            return f"It is constant: it {found.description}."
        case "unexplained":
            return "It is unexplained: nothing that was tried describes it."
        case "inference" if found.nearest == BAYES and analysis.has_inferred_source:
            return "It tracks the state of a hidden machine."
        case "inference" if found.nearest == BAYES:
            return "It does inference, as the best possible predictor does."
        case "inference" if is_short:
            return f"It does inference: it {found.description}."
        case "inference":
            return "It does inference."
        case "table" if found.shares:
            return "It is mostly a table, and partly a counter."
        case "table":
            return f"It is a table: it {found.description}."
        case "counts" if not is_short and found.memory:
            memory = f"{found.memory.value:.0f}"
            return f"It counts at order {found.order}, with a memory of about {memory} tokens."
        case "counts" if not is_short and found.shares:
            return f"It counts at order {found.order}, and is partly a table."
        case "counts" if not is_short:
            return f"It counts in context, at order {found.order}."
        case "copies" if not is_short:
            return "It copies from its context."
    return f"It {found.description}."


def _picture(analysis: Analysis) -> Picture | None:
    found = analysis[behaviour.algorithm]
    if found.table is not None and len(found.table) <= TABLE_ROWS:
        return Picture(plots.table(found.table, analysis.batch.labels))
    if found.kind == "counts" and found.form.betas:
        return Picture(diagrams.formula(found.form, "counted"))
    if found.kind == "copies" and found.nearest == FORMULA and found.form.betas:
        return Picture(diagrams.formula(found.form, "copied"))
    if found.kind == "copies" and found.copying is not None:
        followed = found.copying.followed
        ways = {"by match": followed.match, "by position": followed.position}
        bars = [plots.Bar(name, float(share or 0)) for name, share in ways.items()]
        return Picture(plots.bars("share of its copying", bars))
    shares = [(name, share.value) for name, share in found.candidates.items() if share]
    if found.kind == "constant" or not shares:
        return None
    bars = [plots.Bar(name, share) for name, share in sorted(shares, key=lambda each: -each[1])]
    return Picture(plots.bars("share of the model explained", bars), is_fallback=True)


def _after_an_edit(found: AlgorithmResult, copying: Copying) -> list[str]:
    said = [] if found.kind == "copies" else [f"On repeats it {copying.description}."]
    followed = copying.followed
    return [
        *said,
        f"After an edit to a repeat, {percentage(followed.match)} of its copying follows the "
        f"matching tokens, and {percentage(followed.position)} keeps to the old distance.",
    ]


def _parting(example: Counterexample, labels: tuple[str, ...]) -> str:
    """The end of the sequence, and the state on which the two laws differ most."""
    differences = [abs(p - q) for p, q in zip(example.model, example.verdict, strict=True)]
    state = differences.index(max(differences))
    tokens = " ".join(example.tokens[-_SPOKEN_TOKENS:])
    if len(example.tokens) > _SPOKEN_TOKENS:
        tokens = f"{len(example.tokens)} tokens that end in {tokens}"
    return (
        f"After {tokens}, the model gives {labels[state]} a chance of {example.model[state]:.2f}, "
        f"and the verdict {example.verdict[state]:.2f}."
    )


def _explains(what: str, found: AlgorithmResult) -> str:
    share = percentage(found.explained)
    return f"{what} explains {share} of it, on held-out chains, independent tokens and repeats."


def _constant(found: AlgorithmResult, analysis: Analysis) -> list[str]:
    return [
        f"It is constant: it {found.description}.",
        f"They move its prediction by {nats(found.variation)} nats.",
    ]


def _counts(found: AlgorithmResult, analysis: Analysis) -> list[str]:
    return [
        f"It counts in context, at order {found.order}: it {found.description}.",
        _explains("That formula", found),
    ]


def _copies(found: AlgorithmResult, analysis: Analysis) -> list[str]:
    explains = _explains("That formula", found)
    if found.nearest == COPIER:
        explains = f"A plain copier explains {percentage(found.explained)} of it, on held-out data."
    return [f"It {found.description}.", explains]


def _table(found: AlgorithmResult, analysis: Analysis) -> list[str]:
    labels = analysis.batch.labels
    if found.shares:
        return [f"It is mostly a table: it {found.description}.", _explains("That formula", found)]
    said = [f"It is a table: it {found.description}.", _explains("One fixed table", found)]
    if found.table is not None and len(found.table) * len(labels) <= SPOKEN_TABLE_CELLS:
        for context, law in found.table.items():
            chances = [f"{label}: {p:.3f}" for label, p in zip(labels, law, strict=True)]
            said.append(f"After {' '.join(context)} it predicts {', '.join(chances)}.")
    kernel = found.candidates.get("kernel")
    if kernel is not None and kernel.high < _LEARNT_SHARE:
        said.append(f"The chain's own table explains {percentage(kernel)} of it.")
    return said


def _inference(found: AlgorithmResult, analysis: Analysis) -> list[str]:
    if found.nearest == FORMULA:
        return [f"It does inference: it {found.description}.", _explains("That formula", found)]
    if found.nearest == BAYES and analysis.has_inferred_source:
        return ["It does inference: it tracks the state of a hidden machine."]
    return [
        f"It does inference: it {found.description} ({meaning(found.nearest, 'its source')}).",
        f"On its source, that explains {percentage(found.explained)} of it.",
    ]


def _unexplained(found: AlgorithmResult, analysis: Analysis) -> list[str]:
    tried = "formula, table or Bayes law"
    if analysis.training_batch.bayes_law is None:
        tried = "formula or table"
    nearest = _RIVALS.get(found.nearest, found.nearest)
    where = "held-out data" if found.nearest in _RIVALS else "its source"
    share = percentage(found.explained)
    said = [
        f"It is unexplained: no {tried} describes it.",
        f"On {where} it is nearest to {nearest}, which explains {share} of it.",
    ]
    if found.nearest == FORMULA and found.form.betas:
        said.append(f"That formula {found.form.description}.")
    return said


_SENTENCES = {
    "constant": _constant,
    "counts": _counts,
    "copies": _copies,
    "table": _table,
    "inference": _inference,
    "unexplained": _unexplained,
}


def _section(analysis: Analysis) -> list[Item]:
    found = analysis[behaviour.algorithm]
    labels = analysis.batch.labels
    items: list[Item] = [Equation(found.formula)]
    if found.kind == "counts" or found.nearest == FORMULA:
        items += _weights(found.form)
    if found.copying is not None:
        items.append(_edits(found.copying))
    items += [_measures(found), _rivals(found), _checks(found)]
    if found.counterexample is not None:
        items += _counterexample(found.counterexample, labels)
    return items + _memorised_table(found, labels)


def _weights(form: ClosedForm) -> list[Item]:
    if not form.betas:
        return []
    by_lag = (
        "A full bar is a lag at which an earlier token's past must match the present for it to "
        "count. An empty one is ignored. Lag 1 is the current token."
    )
    by_distance = "A flat line is a model that forgets nothing."
    return [
        chart("Weights by lag", partial(lag_plot, form), lag_table(form), by_lag),
        chart(
            "Weights by distance", partial(distance_plot, form), distance_table(form), by_distance
        ),
    ]


def _edits(copying: Copying) -> Table:
    edits = {**copying.edits, "all three": copying.followed}
    rows = [[name, fraction(each.match), fraction(each.position)] for name, each in edits.items()]
    shortest, longest = copying.periods
    periods = (
        f"a period of {shortest}" if shortest == longest else f"periods of {shortest} to {longest}"
    )
    caption = (
        f"It copies random tokens that repeat with {periods}: the right token gets "
        f"{fraction(copying.clean)} more than the others do. After an edit, the token that "
        "followed the match is no longer the one a period back. These are the shares of that "
        "copying that go to each; 0 is none."
    )
    return Table(["edit", "by match", "by position"], rows, caption)


def _measures(found: AlgorithmResult) -> Table:
    rows = [["verdict", short_verdict(found)]]
    if found.kind == "counts":
        memory = f"{found.memory:.1f}" if found.memory else "it forgets nothing"
        rows.append(["memory, tokens", memory])
    rows += [
        ["how far the tokens move it, nats", nats(found.variation)],
        ["counting score", fraction(found.counting)],
        ["slope on the counter", fraction(found.slope)],
    ]
    caption = (
        f"The last two compare it with a plain counter ({found.counter}) on fresh chains, beyond "
        "what a fixed table could do. That counter scores 1 with a slope of 1, and a table 0."
    )
    return Table(["measure", "value"], rows, caption)


def _rivals(found: AlgorithmResult) -> Table:
    return Table(
        ["predictor", "share explained"],
        [[_RIVALS.get(name, name), fraction(share)] for name, share in found.candidates.items()],
        "1 is the model itself, and 0 or less is no nearer to it than a constant. The formula and "
        "the table are scored on held-out data of every kind, the plain counter on fresh chains, "
        "a copier on the data in the next table, and the others on their source.",
    )


def _checks(found: AlgorithmResult) -> Table:
    return Table(
        ["held-out data", "share explained"],
        [[name, fraction(share)] for name, share in found.checks.items()],
        "The attempt to refute it. Early and late are the two halves of a sequence.",
    )


def _counterexample(example: Counterexample, labels: tuple[str, ...]) -> list[Item]:
    states = sorted(range(len(labels)), key=lambda n: -abs(example.model[n] - example.verdict[n]))
    rows = [
        [labels[state], f"{example.model[state]:.3f}", f"{example.verdict[state]:.3f}"]
        for state in sorted(states[:TABLE_COLUMNS])
    ]
    return [
        f"The model and the verdict part ways after this sequence, from {example.data}: "
        + " ".join(example.tokens),
        Table(["next token", "model", "verdict"], rows, "What each predicts there."),
    ]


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
    return fields_of(found, without=["counter", "form", "looked_up"]) | {
        "order": found.order,
        "table": table,
    }


TOPIC = Topic(
    name="algorithm",
    title="Algorithm",
    needs=[behaviour.algorithm],
    question=QUESTION,
    answer=_answer,
    picture=_picture,
    section=_section,
    findings={"algorithm": _findings},
)

"""The formula that fits the model's predictions."""

from functools import partial
from typing import Any

from interp.analysis import Analysis, behaviour
from interp.figures.strategy_plots import weights_plot
from interp.report.formats import fraction, nats
from interp.report.layout import Item, Table, chart
from interp.report.serialising import by_context, fields_of
from interp.report.topic import Answer, Topic
from interp.report.topics import algorithm
from interp.report.topics.strategy import FAR_SHARE
from probes.behaviour import ClosedForm, SoftForm
from probes.core import name_lags

_MATCHED_BETA = 1.0


def _answer(analysis: Analysis) -> Answer:
    """Both formulas are made of counters, so they are quoted only for a model that counts."""
    form = analysis[behaviour.closed_form]
    if analysis[behaviour.algorithm].kind != "counts":
        return Answer([])
    said = f"A formula fits it to within {form.unexplained.value:.4f} nats: {_terms(form)}."
    doubts = []
    if form.unexplained.value > (1 - FAR_SHARE) * form.null.value:
        doubts.append("The closed form leaves too much unexplained to describe the model.")
    return Answer([said], doubts)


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


def _section(analysis: Analysis) -> list[Item]:
    form = analysis[behaviour.closed_form]
    items: list[Item] = []
    if analysis[behaviour.algorithm].kind in ("inference", "unexplained"):
        items.append("The model does not count, so counters here only imitate it on this source.")
    if form.soft is not None and form.best == "soft":
        items += _soft_form(form.soft)
    return items + _mixture(form)


def _soft_form(form: SoftForm) -> list[Item]:
    rows = [[name, fraction(value)] for name, value in form.coefficients.items()]
    return [
        "One soft counter describes the model best. An earlier token counts exp(-beta) less for "
        "each lag at which its past differs from the present one, and f is those counts, smoothed "
        "by alpha and normalised. The logits are a weighted sum of log f, f and the unigram "
        "frequencies, plus a table of the last token, squashed as by a layer norm.",
        Table(
            ["parameter", "value"],
            [["unexplained, nats", nats(form.unexplained)], *rows],
            "A beta near 0 is a lag that is ignored, and one above 3 a nearly exact match.",
        ),
    ]


def _mixture(form: ClosedForm) -> list[Item]:
    rows = [
        ["unexplained, nats", nats(form.mixture_unexplained)],
        ["null (uniform), nats", nats(form.null)],
    ]
    if form.alpha is not None and form.discount is not None:
        rows.append(["smoothing, alpha", f"{form.alpha:.2f}"])
        rows.append(["discount per token back", f"{form.discount:.4f}"])
    return [
        "The mixture is of a memorised prior and of in-context counters. With S "
        "states, each counter predicts (counts + S·alpha·prior) / (total + S·alpha), where a token "
        "that is n places back counts discount^n.",
        chart(
            "Weights of the mixture",
            partial(weights_plot, form),
            form.to_frame(),
            "The longest bar is the predictor that does most of the work.",
        ),
        Table(
            ["parameter", "value"],
            rows,
            "The fit describes the model only if what is unexplained is small against the null.",
        ),
        Table(
            ["after", *(f"next is {label}" for label in form.labels)],
            [[" ".join(context), *map(fraction, law)] for context, law in form.prior.items()],
            "The memorised prior.",
        ),
    ]


def _findings(analysis: Analysis) -> dict[str, Any]:
    form = analysis[behaviour.closed_form]
    found = fields_of(form, without=["labels"])
    found |= {"prior": by_context(form.prior, "law"), "best": form.best}
    if form.soft is not None:
        found["soft"] = fields_of(form.soft) | {"table": by_context(form.soft.table, "logits")}
    return found


TOPIC = Topic(
    name="closed_form",
    title="Closed form",
    needs=[behaviour.algorithm, behaviour.closed_form],
    question=algorithm.QUESTION,
    answer=_answer,
    section=_section,
    findings={"closed_form": _findings},
)

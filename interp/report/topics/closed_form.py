"""The numbers of the formula that fits the model's predictions best."""

from typing import Any

from interp.analysis import Analysis, behaviour
from interp.figures.caps import TABLE_COLUMNS, TABLE_ROWS
from interp.report.formats import fraction, nats
from interp.report.layout import Equation, Item, Table
from interp.report.serialising import by_context, fields_of
from interp.report.topic import Topic
from probes.behaviour import ClosedForm


def _section(analysis: Analysis) -> list[Item]:
    found = analysis[behaviour.algorithm]
    form = found.form
    said = f"The best formula {form.description}."
    if found.formula != form.formula and form.betas:
        said += " It is not the verdict, and only imitates the model."
    return [said, Equation(form.formula), _numbers(form), *_prior(form)]


def _numbers(form: ClosedForm) -> Table:
    rows = [
        ["share explained", fraction(form.explained)],
        ["unexplained, nats", nats(form.unexplained)],
        ["null (uniform), nats", nats(form.null)],
    ]
    if form.alpha is not None and form.discount is not None:
        rows.append(["smoothing, alpha", f"{form.alpha:.2f}"])
        rows.append(["discount per token back", f"{form.discount:.4f}"])
    rows += [[name, fraction(number)] for name, number in form.numbers.items()]
    caption = (
        "An earlier token counts exp(-beta) less for each lag at which its past differs from the "
        "present. The numbers describe the model only if the share explained is near 1."
    )
    return Table(["parameter", "value"], rows, caption)


def _prior(form: ClosedForm) -> list[Item]:
    if len(form.prior) > TABLE_ROWS or len(form.labels) > TABLE_COLUMNS:
        return []
    header = ["after", *(f"next is {label}" for label in form.labels)]
    rows = [[" ".join(context), *map(fraction, law)] for context, law in form.prior.items()]
    return [Table(header, rows, "What the formula predicts before it has counted anything.")]


def _findings(analysis: Analysis) -> dict[str, Any]:
    form = analysis[behaviour.algorithm].form
    betas = [
        {"counter": counter, "lag": lag, "beta": beta}
        for counter, by_lag in form.betas.items()
        for lag, beta in by_lag.items()
    ]
    prior = by_context(form.prior, "law")
    return fields_of(form, without=["labels"]) | {"betas": betas, "prior": prior}


TOPIC = Topic(
    name="closed_form",
    title="Closed form",
    needs=[behaviour.algorithm],
    section=_section,
    findings={"closed_form": _findings},
)

"""Sections on what the model predicts: its phases, its strategy and its closed form."""

from functools import partial

from interp.analysis import Analysis
from interp.report.formats import fraction, nats
from interp.report.layout import Item, Section, Table, chart
from interp.views.phase_plot import phase_plot
from interp.views.strategy_plots import position_plot, strategy_plot, weights_plot


def phases(analysis: Analysis) -> Section:
    timeline, title = analysis.timeline, "Phases"
    if timeline is None:
        return Section("phases", title, ["Phases need at least two checkpoints."])
    marks = ", and dotted lines the steps at which heads formed" if timeline.formations else ""
    figure = chart(
        "Strategy and loss over training",
        partial(phase_plot, timeline),
        timeline.to_frame(),
        "The lowest curve is the strategy that the model is closest to; shading marks each phase"
        f"{marks}.",
        is_half=False,
    )
    table = Table(
        ["from", "to", "step", "interval", "width, steps"],
        [
            [t.before, t.after, f"{t.step:.0f}", f"[{t.low}, {t.high}]", f"{t.width:.0f}"]
            for t in timeline.transitions
        ],
        "An interval covers both sampling noise and the spacing of checkpoints.",
    )
    return Section("phases", title, [figure, table] if table.rows else [figure])


def strategy(analysis: Analysis) -> Section:
    result = analysis.strategy
    rows = [[f"KL from {name}", nats(kl)] for name, kl in result.kl.items()]
    rows += [["Bayes gap", nats(result.bayes_gap) if result.bayes_gap else "unknown"]]
    distances = chart(
        "Distance from each strategy",
        partial(strategy_plot, result),
        result.to_frame(),
        "A shorter bar is a closer strategy, and 0 is the same one.",
    )
    losses = chart(
        "Loss by context position",
        partial(position_plot, analysis.losses),
        analysis.losses,
        "A loss that falls along the context is learning in context; no predictor beats Bayes.",
        is_half=False,
    )
    table = Table(["measure", "nats"], [*rows, ["loss", nats(result.loss)]])
    return Section("strategy", "Strategy", [distances, table, losses])


def closed_form(analysis: Analysis) -> Section:
    form, title = analysis.closed_form, "Closed form"
    if form is None:
        return Section("closed-form", title, [analysis.why_left_out("closed form")])
    rows = [
        ["unexplained, nats", nats(form.unexplained)],
        ["null (uniform), nats", nats(form.null)],
    ]
    if form.alpha is not None and form.discount is not None:
        rows += [
            ["smoothing, alpha", f"{form.alpha:.2f}"],
            ["discount a token", f"{form.discount:.4f}"],
        ]
    items: list[Item] = [
        "The model is fitted by a mixture of a memorised prior and of in-context counters. With S "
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
    return Section("closed-form", title, items)

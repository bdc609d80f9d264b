"""Sections on what the model predicts: its algorithm, phases, strategy and its closed form."""

from functools import partial

from interp.analysis import Analysis, History
from interp.figures.caps import TABLE_COLUMNS, TABLE_ROWS
from interp.figures.phase_plot import phase_plot, phase_table
from interp.figures.strategy_plots import position_plot, strategy_plot, weights_plot
from interp.report.formats import NONE, fraction, nats
from interp.report.layout import Item, Section, Table, chart
from probes.behaviour import TABLE, AlgorithmResult, SoftForm


def algorithm(analysis: Analysis) -> Section:
    found = analysis.algorithm
    measures = Table(
        ["measure", "value"],
        [
            ["verdict", _verdict(found)],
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
    return Section("algorithm", "Algorithm", [measures, candidates, *_memorised(analysis)])


def _verdict(found: AlgorithmResult) -> str:
    order = "" if found.order is None else f", order {found.order}"
    return f"{found.kind}{order}{'' if found.certain else ' (uncertain)'}"


def _memorised(analysis: Analysis) -> list[Item]:
    table, labels = analysis.algorithm.table, analysis.batch.labels
    if table is None:
        return []
    if len(table) > TABLE_ROWS or len(labels) > TABLE_COLUMNS:
        return [f"The table has {len(table):,} rows. The findings hold it, as algorithm.table."]
    return [
        Table(
            ["after", *(f"next is {label}" for label in labels)],
            [[" ".join(context), *(f"{p:.3f}" for p in law)] for context, law in table.items()],
            "The table that the model has memorised: its mean prediction after each context.",
        )
    ]


def _phase_verdicts(history: History) -> Table:
    return Table(
        ["nearest to", "steps", "algorithm on fresh chains"],
        [
            [
                phase.strategy,
                f"{phase.start} to {phase.end}",
                _verdict(history.verdicts[phase]) if phase in history.verdicts else NONE,
            ]
            for phase in history.timeline.phases
        ],
        "A phase that is named after a counter is tested where the model is nearest to it.",
    )


def phases(analysis: Analysis) -> Section:
    history, title = analysis.history, "Phases"
    if history is None:
        return Section("phases", title, ["Phases need at least two checkpoints."])
    timeline = history.timeline
    stages = () if analysis.run is None else analysis.run.stages
    caption = "The lowest curve is the closest strategy, and shading marks each phase."
    caption += " A dotted line is the step at which a head formed." if timeline.formations else ""
    caption += " A grey line is where a stage of training began." if stages else ""
    draw, data = partial(phase_plot, timeline), phase_table(timeline)
    figure = chart("Strategy and loss over training", draw, data, caption, is_half=False)
    table = Table(
        ["from", "to", "step", "interval", "width, steps"],
        [
            [t.before, t.after, f"{t.step:.0f}", f"[{t.low}, {t.high}]", f"{t.width:.0f}"]
            for t in timeline.transitions
        ],
        "An interval covers both sampling noise and the spacing of checkpoints.",
    )
    curriculum = Table(
        ["stage", "steps", "source", "length"],
        [
            [str(index), f"{stage.start} to {stage.end}", stage.source, str(stage.length)]
            for index, stage in enumerate(stages)
        ],
    )
    tables = [each for each in (table, _phase_verdicts(history), curriculum) if each.rows]
    return Section("phases", title, [figure, *tables])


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
        "A loss that falls along the context shows learning in context."
        + (" No predictor can beat Bayes." if "Bayes" in {*analysis.losses["predictor"]} else ""),
        is_half=False,
    )
    table = Table(["measure", "nats"], [*rows, ["loss", nats(result.loss)]])
    return Section("strategy", "Strategy", [distances, table, losses])


def closed_form(analysis: Analysis) -> Section:
    form, title = analysis.closed_form, "Closed form"
    if form is None:
        return Section("closed-form", title, [analysis.why_left_out("closed form")])
    rows = [
        ["unexplained, nats", nats(form.mixture_unexplained)],
        ["null (uniform), nats", nats(form.null)],
    ]
    if form.alpha is not None and form.discount is not None:
        rows += [
            ["smoothing, alpha", f"{form.alpha:.2f}"],
            ["discount per token back", f"{form.discount:.4f}"],
        ]
    items: list[Item] = [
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
    if form.soft is not None and form.best == "soft":
        items = [*_soft_form(form.soft), *items]
    if analysis.algorithm.kind in ("inference", "unexplained"):
        items.insert(
            0, "The model does not count, so counters here only imitate it on this source."
        )
    return Section("closed-form", title, items)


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

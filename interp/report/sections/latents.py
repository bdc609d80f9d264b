"""Sections on a source that hides something: beliefs, and a pool's competing algorithms."""

from functools import partial

import pandas as pd

from interp.analysis import Analysis
from interp.figures import belief_plots, blend_plots
from interp.figures.caps import LISTED_POINTS
from interp.report.formats import fraction
from interp.report.layout import Item, Section, Table, chart


def beliefs(analysis: Analysis) -> list[Section]:
    by_step, last = analysis.latents.beliefs, analysis.latents.last_beliefs
    if last is None:
        return []
    frame = last.to_frame()
    items: list[Item] = [
        chart(
            "True and decoded beliefs",
            partial(belief_plots.simplex_plot, last),
            belief_plots.points_frame(last, LISTED_POINTS),
            "A point is the posterior after some held-out tokens, and has its true belief's colour "
            f"in both panels. {belief_plots.how_drawn(last)}",
            is_half=False,
        ),
        chart(
            "Read-outs and their nulls",
            partial(belief_plots.readouts_plot, last),
            frame,
            "The read-out shows something only where all layers beat all nulls.",
        ),
        Table(
            ["read from", "held-out R²"],
            [
                [row["from"], f"{row.r2:z.4f} [{row.r2_low:z.4f}, {row.r2_high:z.4f}]"]
                for _, row in frame.iterrows()
            ],
            "Over every position. Share of what the nulls leave that the model explains: "
            f"{fraction(last.excess, 'they leave none')}.",
        ),
    ]
    if len(by_step) > 1:
        items.append(
            chart(
                "Decoded beliefs over training",
                partial(belief_plots.simplex_strip, by_step),
                pd.concat(each.to_frame().assign(step=step) for step, each in by_step.items()),
                "Each checkpoint has its own read-out. Even untrained weights give a likeness.",
                is_half=False,
            )
        )
    return [Section("beliefs", "Beliefs", items)]


def blends(analysis: Analysis) -> list[Section]:
    by_step, last = analysis.latents.blends, analysis.latents.last_blend
    if last is None:
        return []
    frame = pd.concat(each.to_frame().assign(step=step) for step, each in by_step.items())
    figure = chart(
        "Weights of the competing algorithms",
        partial(blend_plots.weights_over_training, frame)
        if len(by_step) > 1
        else partial(blend_plots.blend_plot, last),
        frame,
        "Each weight is a strategy's part in the blend that best fits the model. "
        + blend_plots.meanings(frame["strategy"]),
        is_half=False,
    )
    fits = {"on the pool's chains": last.source, "on fresh chains": last.fresh}
    known = {name: fit for name, fit in fits.items() if fit is not None}
    rows = [
        [name, *(fraction(fit.weights[name]) for fit in known.values())]
        for name in last.source.weights
    ]
    rows.append(["share unexplained", *(fraction(fit.unexplained) for fit in known.values())])
    table = Table(["weight", *known], rows, "At the last checkpoint, over every position.")
    return [Section("blend", "Retrieval or counting", [figure, table])]

"""Figures of a sweep's table."""

from collections.abc import Sequence
from typing import Any

import altair as alt
import pandas as pd

from interp.views.caps import SWEEP_PANELS
from interp.views.grid_keys import setting, varying_keys
from interp.views.style import INK, WIDTH, step_axis, strategy_scale, styled


def bands(frame: pd.DataFrame, title: str, scale: alt.Scale) -> Any:
    """Columns setting, series, step and value: the mean over seeds, and their range."""
    shown = list(dict.fromkeys(frame["setting"]))[:SWEEP_PANELS]
    grouped = frame[frame["setting"].isin(shown)].groupby(["setting", "series", "step"], sort=False)
    summary = (
        grouped["value"].agg(["mean", "min", "max"]).round(5).reset_index().astype({"step": int})
    )
    step = step_axis(summary["step"].min(), summary["step"].max(), ticks=4)
    colour = alt.Color("series:N", scale=scale, title=None, legend=alt.Legend(symbolOpacity=1))
    base = alt.Chart().encode(step, colour)
    band = base.mark_area(opacity=0.25).encode(alt.Y("min:Q", title=title), y2="max:Q")
    chart = alt.layer(band, base.mark_line().encode(alt.Y("mean:Q", title=title)), data=summary)
    columns = min(len(shown), 2 if len(shown) == 4 else 3)
    sized = chart.properties(width=WIDTH // max(columns, 2), height=150)
    return styled(sized.facet(alt.Facet("setting:N", sort=shown, title=None), columns=columns))


def curves(table: pd.DataFrame, keys: Sequence[str] = ()) -> Any:
    """A panel for each setting of `keys`, by default those that vary in the table."""
    rows = table[table["measure"].str.startswith("kl ")]
    frame = rows.assign(
        setting=setting(rows, keys or varying_keys(table)), series=rows["measure"].str[3:]
    )
    return bands(frame, "KL(strategy || model), nats", strategy_scale(frame["series"]))


def heat_map(runs: pd.DataFrame, x: str, y: str, value: str, panels: Sequence[str] = ()) -> Any:
    """The mean over seeds of a column of `by_run`, with a panel for each setting of `panels`."""
    # Vega-Lite reads a dot in a column's name as nesting, so the keys get plain names.
    frame = pd.DataFrame(
        {"x": runs[x], "y": runs[y], "value": runs[value], "setting": setting(runs, panels)}
    )
    shown = list(dict.fromkeys(frame["setting"]))[:SWEEP_PANELS]
    means = (
        frame[frame["setting"].isin(shown)]
        .groupby(["setting", "x", "y"], sort=False)
        .mean()
        .reset_index()
    )
    means["text"] = means["value"].map("{:z.3f}".format)
    base = alt.Chart().encode(
        alt.X("x:O", title=x, axis=alt.Axis(labelAngle=0)), alt.Y("y:O", title=y, sort="descending")
    )
    cells = base.mark_rect().encode(
        alt.Color("value:Q", title=value, scale=alt.Scale(range=["#FFFFFF", "#9C86C4"]))
    )
    chart = alt.layer(cells, base.mark_text(color=INK).encode(text="text:N"), data=means)
    sized = chart.properties(width=alt.Step(56), height=alt.Step(34))
    return styled(sized.facet(alt.Facet("setting:N", sort=shown, title=None), columns=2))


def transition_rows(table: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    rows = table[table["measure"] == "transition"]
    return pd.DataFrame(
        {
            "setting": setting(rows, keys),
            "transition": rows["label"],
            "to": [label.rpartition(" > ")[2] for label in rows["label"]],
            "seed": rows["seed"],
            "step": rows["value"],
        }
    )


def transition_steps(frame: pd.DataFrame) -> Any:
    """Draws `transition_rows`."""
    base = alt.Chart(frame).encode(
        alt.Y("setting:N", title=None, sort=None, axis=alt.Axis(labelLimit=260)),
        alt.Color("to:N", scale=strategy_scale(frame["to"]), title="transition to"),
    )
    scale, title = alt.Scale(type="sqrt"), "training step (square-root scale)"
    spread = base.mark_rule().encode(
        alt.X("min(step):Q", scale=scale, title=title), x2="max(step):Q"
    )
    points = base.mark_point(filled=True, size=50).encode(alt.X("step:Q", scale=scale, title=title))
    return styled((spread + points).properties(width=WIDTH - 100))

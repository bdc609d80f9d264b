"""Small panels of curves over training, each on scales of its own."""

from bisect import bisect_right
from collections.abc import Callable
from itertools import islice
from textwrap import wrap
from typing import Any

import altair as alt
import pandas as pd

from interp.figures.caps import SWEEP_PANELS
from interp.figures.marks import band_and_line, step_axis
from interp.figures.style import legend_above, panel_columns

_LOG_FLOOR = 1e-4
"""A logarithmic axis stops here, or rounding error would take up most of it."""
_LINEAR: dict[str, Any] = {"scale": alt.Scale(zero=False), "axis": alt.Axis(tickCount=5)}


def _logarithmic(rows: pd.DataFrame) -> dict[str, Any]:
    """A logarithmic scale and axis that end at ticks, so that even a narrow range has two."""
    low = rows["low"].min()
    high = rows["high"].max()
    leads = (1, 3) if high < 300 * low else (1,)
    ticks = [float(f"{lead}e{power}") for power in range(-4, 40) for lead in leads]
    shown = ticks[bisect_right(ticks, low) - 1 : bisect_right(ticks, high) + 1]
    scale = alt.Scale(type="log", domain=[shown[0], shown[-1]], nice=False)
    return {"scale": scale, "axis": alt.Axis(values=shown, format="~g")}


def over_seeds(frame: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """The mean of `value` for each setting of `keys`, with its range as `low` and `high`."""
    grouped = frame.dropna(subset="value").groupby(keys, sort=False)["value"]
    return grouped.agg(value="mean", low="min", high="max", seeds="count").reset_index()


def seeds_note(summary: pd.DataFrame) -> str:
    """A caption's sentence on how many seeds are behind a summary from `over_seeds`."""
    fewest = summary["seeds"].min()
    most = summary["seeds"].max()
    if most == 1:
        return "One seed."
    if fewest == most:
        return f"Mean and range over {most} seeds."
    return f"Mean and range over {fewest} to {most} seeds."


def in_panels(
    frame: pd.DataFrame, draw: Callable[[str, pd.DataFrame], Any], width: int, note: str
) -> Any:
    """A grid of panels. `draw` gets each name in the column `panel`, with its rows."""
    groups = frame.groupby("panel", sort=False)
    if groups.ngroups > SWEEP_PANELS:
        note += f" The first {SWEEP_PANELS} of {groups.ngroups} panels."
    columns = 1 if groups.ngroups == 1 else panel_columns(width)
    sized = [
        draw(name, rows).properties(width=width // columns - 30 * (columns - 1))
        for name, rows in islice(groups, SWEEP_PANELS)
    ]
    title = alt.Title(note, orient="bottom", anchor="end", fontWeight="normal", fontSize=12)
    return alt.concat(*sized, columns=columns, title=title)


def curve_panels(
    frame: pd.DataFrame,
    title: str | None,
    colours: alt.Scale,
    width: int,
    note: str,
    is_log: bool = False,
) -> Any:
    """Panels of curves with bands, from the columns panel, series, step, value, low and high.

    `title` is for the y axes. With none, each axis takes its panel's name.
    """
    frame = frame.astype({"step": int})
    if is_log and frame["low"].min() < _LOG_FLOOR:
        note += f" The axis stops at {_LOG_FLOOR}."
        values = ["value", "low", "high"]
        frame[values] = frame[values].clip(lower=_LOG_FLOOR)
    legend = None
    if frame["series"].any():
        columns = max(width // (30 + 7 * frame["series"].str.len().max()), 1)
        legend = legend_above(width, columns=int(columns), labelLimit=width)
    colour = alt.Color("series:N", scale=colours, legend=legend)

    def panel(name: str, rows: pd.DataFrame) -> Any:
        curves = alt.Chart().encode(step_axis(rows["step"]), colour)
        y = _logarithmic(rows) if is_log else _LINEAR
        has_few_steps = rows["step"].nunique() < 4
        layers = band_and_line(curves, "value", "", point=has_few_steps, title=title or name, **y)
        heading = alt.Title(wrap(str(name), 40) if title else "", fontSize=12)
        return alt.layer(*layers, data=rows, title=heading, height=170)

    return in_panels(frame, panel, width, note)

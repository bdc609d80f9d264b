"""Small panels of curves over training, each on scales of its own."""

from bisect import bisect_right
from collections.abc import Callable
from itertools import islice
from textwrap import wrap
from typing import Any

import altair as alt
import pandas as pd

from interp.figures.caps import SWEEP_PANELS
from interp.figures.style import NARROW, step_axis

_FAINTEST = 1e-4
"""A logarithmic axis stops here, or rounding error would take up most of it."""
_LINEAR: dict[str, Any] = {"scale": alt.Scale(zero=False), "axis": alt.Axis(tickCount=5)}


def _logarithmic(rows: pd.DataFrame) -> dict[str, Any]:
    """It ends at ticks, so that even a narrow range has two."""
    low, high = rows["low"].min(), rows["high"].max()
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
    fewest, most = summary["seeds"].min(), summary["seeds"].max()
    count = f"{most}" if fewest == most else f"{fewest} to {most}"
    return "One seed." if most == 1 else f"Mean and range over {count} seeds."


def in_panels(
    frame: pd.DataFrame, draw: Callable[[str, pd.DataFrame], Any], width: int, note: str
) -> Any:
    """`draw` gets each name in the column `panel`, with its rows."""
    groups = frame.groupby("panel", sort=False)
    if groups.ngroups > SWEEP_PANELS:
        note += f" The first {SWEEP_PANELS} of {groups.ngroups} panels."
    columns = 1 if width <= NARROW or groups.ngroups == 1 else 2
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
    """Columns panel, series, step, value, low and high. With no title, a panel's name is that."""
    frame = frame.astype({"step": int})
    if is_log:
        values = ["value", "low", "high"]
        note += f" The axis stops at {_FAINTEST}." if frame["low"].min() < _FAINTEST else ""
        frame[values] = frame[values].clip(lower=_FAINTEST)
    columns = max(width // (30 + 7 * frame["series"].str.len().max()), 1)
    legend = alt.Legend(
        orient="top", columns=int(columns), title=None, symbolOpacity=1, labelLimit=width
    )
    colour = alt.Color("series:N", scale=colours, legend=legend if frame["series"].any() else None)

    def panel(name: str, rows: pd.DataFrame) -> Any:
        step = step_axis(rows["step"].min(), rows["step"].max(), ticks=4)
        base = alt.Chart().encode(step, colour)
        y: dict[str, Any] = {"title": title or name, **(_logarithmic(rows) if is_log else _LINEAR)}
        band = base.mark_area(opacity=0.25).encode(alt.Y("low:Q", **y), y2="high:Q")
        line = base.mark_line(point=rows["step"].nunique() < 4).encode(alt.Y("value:Q", **y))
        heading = alt.Title(wrap(str(name), 40) if title else "", fontSize=12)
        return alt.layer(band, line, data=rows, title=heading, height=170)

    return in_panels(frame, panel, width, note)

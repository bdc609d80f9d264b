"""Marks and axes that several figures share.

Channels are given as `alt.X2("end:Q")`, since Altair takes milliseconds over each bare string.
"""

from collections.abc import Collection
from typing import Any

import altair as alt
import pandas as pd

from interp.figures.style import INK

KL_TITLE = "KL(strategy || model), nats"
STEP_TITLE = "training step (square-root scale)"
HEAD_HEADER = alt.Header(labelExpr="'head ' + datum.value", title=None)
SITE_AXIS = alt.Axis(labelExpr="truncate(datum.label, 24, 'left')", labelLimit=170)
"""The end of a submodule's long name is what tells it from the others."""


def bars_with_intervals(value: str, title: str, category: alt.Y, colour: alt.Color) -> list[Any]:
    """Horizontal bars, for a layer that supplies the data."""
    bars = alt.Chart().mark_bar().encode(alt.X(f"{value}:Q", title=title), category, colour)
    intervals = alt.Chart().mark_rule(color=INK, strokeWidth=1.5)
    return [bars, intervals.encode(alt.X(f"{value}_low:Q"), category, x2=alt.X2(f"{value}_high:Q"))]


def band_and_line(
    chart: Any, value: str, prefix: str, opacity: float = 0.25, point: Any = alt.Undefined, **y: Any
) -> list[Any]:
    """A curve of `value`, over a band from `{prefix}low` to `{prefix}high`. `y` is for its axis."""
    band = chart.mark_area(opacity=opacity)
    return [
        band.encode(alt.Y(f"{prefix}low:Q", **y), y2=alt.Y2(f"{prefix}high:Q")),
        chart.mark_line(point=point).encode(alt.Y(f"{value}:Q", **y)),
    ]


def at_pixels(frame: pd.DataFrame, x: str = "x", y: str = "y") -> Any:
    """A chart for a diagram, whose two columns are pixels from the top left."""
    return alt.Chart(frame).encode(alt.X(f"{x}:Q", scale=None), alt.Y(f"{y}:Q", scale=None))


def rule_at(**position: float) -> Any:
    """A dashed reference line, as in `rule_at(x=0.5)`."""
    rule = alt.Chart().mark_rule(color=INK, strokeDash=[4, 4])
    channels = {"x": alt.XDatum, "y": alt.YDatum}
    return rule.encode(*(channels[axis](value) for axis, value in position.items()))


def placeholder(text: str, width: int) -> Any:
    """What stands in for a figure that has nothing to show."""
    chart = (
        alt.Chart(pd.DataFrame({"text": [text]}))
        .mark_text(fontSize=13)
        .encode(text=alt.Text("text:N"))
    )
    return chart.properties(width=width, height=30)


def step_axis(steps: Collection[int], ticks: int = 4, field: str = "step") -> alt.X:
    """An axis that spans the steps, on a square-root scale: checkpoints are dense early on."""
    first = int(min(steps))
    last = int(max(steps))
    rounded = {int(float(f"{last * (index / ticks) ** 2:.1g}")) for index in range(ticks + 1)}
    shown = sorted(tick for tick in rounded if first <= tick <= last)
    if len(shown) < 2:
        axis = alt.Axis(values=[first, last], format="d")
    else:
        axis = alt.Axis(values=shown, format="d" if last < 100_000 else "~s")
    scale = alt.Scale(type="sqrt", domain=[first, last], nice=False)
    return alt.X(f"{field}:Q", scale=scale, axis=axis, title=STEP_TITLE)

"""Figures of what heads match, and of where they look."""

from collections.abc import Sequence
from itertools import pairwise
from math import ceil
from typing import Any

import altair as alt
import pandas as pd

from interp.analysis import top_heads
from interp.figures.caps import HEAD_PANELS, LAG_COLUMNS, SHOWN_LAGS
from interp.figures.marks import HEAD_HEADER, placeholder, rule_at, step_axis
from interp.figures.style import ATTENTION, INK, PATHS, SIGNED
from probes.heads import MATCH_THRESHOLD, HeadResult, InductionResult
from probes.timelines import Timeline


def _by_head(
    layers: list[Any], frame: pd.DataFrame, heads: Sequence[HeadResult], width: int
) -> Any:
    names = [head.name for head in heads]
    columns = min(len(heads), max(2, width // 150))
    chart = alt.layer(*layers, data=frame[frame["head"].isin(names)])
    sized = chart.properties(width=width // columns - 12, height=120)
    return sized.facet(alt.Facet("head:N", sort=names, header=HEAD_HEADER), columns=columns)


def gains_plot(result: InductionResult, width: int) -> Any:
    """The gain at each matched lag, with a panel for each of the top heads."""
    if not result.heads:
        return placeholder("The model has no attention heads.", width)
    lag = alt.X("lag:O", title="matched lag, tokens", axis=alt.Axis(labelAngle=0))
    gain = alt.Y("gain:Q", title="gain (1 = perfect)", scale=alt.Scale(domainMax=1))
    bars = alt.Chart().mark_bar(color=PATHS["attention"]).encode(lag, gain)
    intervals = (
        alt.Chart()
        .mark_rule(color=INK)
        .encode(lag, y=alt.Y("gain_low:Q"), y2=alt.Y2("gain_high:Q"))
    )
    unmeasured = alt.Chart().transform_filter("!isValid(datum.gain)").mark_text(dy=-7)
    unmeasured = unmeasured.encode(lag, alt.YDatum(0), alt.TextValue("n/m"))
    layers = [bars, intervals, unmeasured, rule_at(y=MATCH_THRESHOLD)]
    return _by_head(layers, result.gains_frame(), top_heads(result, HEAD_PANELS), width)


def gain_map(result: InductionResult, width: int) -> Any:
    """The gain at lag 1 of every head of a large model."""
    frame = result.to_frame()[["layer", "head", "order", "gain_1", "gain_1_low", "gain_1_high"]]
    cells = alt.Chart().encode(alt.X("head:O", axis=alt.Axis(labelAngle=0)), alt.Y("layer:O"))
    scale = alt.Scale(domain=[-1, 0, 1], range=SIGNED, interpolate="lab")
    legend = alt.Legend(orient="top", title="gain at lag 1 (1 = perfect)")
    colour = alt.Color("gain_1:Q", scale=scale, legend=legend)
    heat = cells.mark_rect(stroke="#DDDDDD").encode(colour)
    orders = cells.transform_filter("datum.order > 0").mark_text(fontWeight="bold")
    unmeasured = cells.transform_filter("!isValid(datum.gain_1)").mark_text(text="·")
    chart = alt.layer(heat, orders.encode(text=alt.Text("order:N")), unmeasured, data=frame)
    return chart.properties(width=width, height=alt.Step(20))


def _furthest_lag(heads: Sequence[HeadResult]) -> int:
    return max([SHOWN_LAGS, *((head.lags.dominant or 0) + 2 for head in heads)])


def lags_plot(result: InductionResult, width: int) -> Any:
    """Attention by lag, with a panel for each of the top heads."""
    heads = top_heads(result, HEAD_PANELS)
    furthest = _furthest_lag(heads)
    axis = alt.Axis(labelAngle=0, values=list(range(0, furthest + 1, furthest // 4)))
    frame = result.lags_frame().query(f"lag <= {furthest}")
    # Uniform attention must not fill the panel.
    top = max(frame["attention"].max(), min(5 * heads[0].lags.null, 1))
    bars = alt.Chart().mark_bar(color=PATHS["attention"])
    bars = bars.encode(
        alt.X("lag:O", title="lag, tokens", axis=axis),
        alt.Y("attention:Q", title="attention, of 1", scale=alt.Scale(domain=[0, top], nice=True)),
    )
    return _by_head([bars, rule_at(y=heads[0].lags.null)], frame, heads, width)


def lag_history_plot(timeline: Timeline, heads: Sequence[HeadResult], width: int) -> Any:
    """Each head's attention by lag over training, as a heat map."""
    stride = ceil(len(timeline.steps) / LAG_COLUMNS)
    steps = sorted({*timeline.steps[::stride], timeline.steps[-1]})
    lags = min(_furthest_lag(heads), 10 + max(head.lags.dominant or 0 for head in heads), 32)
    names = [head.name for head in heads]
    frame = timeline.lags_frame(lags).query("step in @steps and head in @names")
    # A cell starts halfway from the last checkpoint, and runs on under the next to hide the seam.
    edges = [steps[0], *((a + b) / 2 for a, b in pairwise(steps)), steps[-1]]
    frame = frame.assign(
        start=frame["step"].map(dict(zip(steps, edges[:-1], strict=True))),
        end=frame["step"].map(dict(zip(steps, [*edges[2:], edges[-1]], strict=True))),
    )
    x = step_axis(steps, ticks=5, field="start")
    colour = alt.Color(
        "attention:Q",
        scale=alt.Scale(type="sqrt", domain=[0, 1], range=ATTENTION, interpolate="lab"),
        legend=alt.Legend(orient="top", title="attention, of 1"),
    )
    lag = alt.Y("lag:O", title="lag, tokens", axis=alt.Axis(values=[0, 1, *range(5, lags + 1, 5)]))
    cells = alt.Chart(frame).mark_rect(aria=False).encode(x, lag, colour, x2=alt.X2("end:Q"))
    sized = cells.properties(width=width - 25, height=alt.Step(max(120 // lags, 5)))
    return sized.facet(row=alt.Row("head:N", sort=names, header=HEAD_HEADER), spacing=12)

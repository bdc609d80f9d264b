"""Figures of how much each layer relies on attention and on the skip path."""

from typing import Any

import altair as alt
import pandas as pd

from interp.figures import marks
from interp.figures.style import PATHS, legend_above
from probes.causal import SHARE_THRESHOLD, RelianceResult

HIGHEST_SHARE = 3

_SHARE = "share of the gain lost without the path"
_NO_GAIN = "With no gain over a constant prediction, shares are undefined."
_FEW_LAYERS = 4
_BY_LAYER = alt.Row("layer:O", title="layer", header=alt.Header(labelAngle=0))


def by_path(wide: pd.DataFrame) -> pd.DataFrame:
    """From the frames of `reliance`, one row for each share that is defined."""
    paths = [
        wide.filter(regex=f"^(step|layer)$|^{path.lower()}_share")
        .rename(columns=lambda name: name.partition("_")[2] or name)
        .assign(path=path)
        for path in PATHS
    ]
    return pd.concat(paths).dropna()


def _colour(frame: pd.DataFrame, legend: alt.Legend | None) -> alt.Color:
    shown = [path for path in PATHS if path in set(frame["path"])]
    scale = alt.Scale(domain=shown, range=[PATHS[path] for path in shown])
    return alt.Color("path:N", scale=scale, legend=legend)


def reliance_plot(result: RelianceResult, width: int) -> Any:
    """Each path's share of the gain, as bars by layer."""
    frame = by_path(result.to_frame())
    if frame.empty:
        return marks.placeholder(_NO_GAIN, width)
    shares = ["share", "share_low", "share_high"]
    frame[shares] = frame[shares].clip(-1, HIGHEST_SHARE)

    def draw(axis: alt.Axis | None, legend: alt.Legend | None, bar: int, spacing: int) -> Any:
        path = alt.Y("path:N", sort=list(PATHS), axis=axis)
        bars = marks.bars_with_intervals("share", _SHARE, path, _colour(frame, legend))
        chart = alt.layer(*bars, marks.rule_at(x=SHARE_THRESHOLD), data=frame)
        sized = chart.properties(width=width - 45, height=alt.Step(bar))
        return sized.facet(row=_BY_LAYER, spacing=spacing)

    if len(result.layers) > _FEW_LAYERS:
        return draw(axis=None, legend=legend_above(width), bar=7, spacing=6)
    return draw(axis=alt.Axis(title=None), legend=None, bar=24, spacing=16)


def reliance_history_plot(frame: pd.DataFrame, steps: list[int], width: int) -> Any:
    """The shares over training. `frame` is `by_path` of `reliance` at `steps`."""
    bottom = min(max(float(frame["share_low"].min()), -1), 0)
    top = min(max(float(frame["share_high"].max()), 1.0), HIGHEST_SHARE)
    scale = alt.Scale(domain=[bottom, top], clamp=True)
    curves = alt.Chart().encode(marks.step_axis(steps, 5), _colour(frame, legend_above(width)))
    layers = marks.band_and_line(
        curves, "share", "share_", opacity=0.2, point=True, scale=scale, title="share of the gain"
    )
    chart = alt.layer(*layers, marks.rule_at(y=SHARE_THRESHOLD), data=frame)
    return chart.properties(width=width - 35, height=110).facet(row=_BY_LAYER, spacing=12)

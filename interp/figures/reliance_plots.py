"""Figures of how much each layer relies on attention and on the skip path."""

from typing import Any

import altair as alt
import pandas as pd

from interp.figures.strategy_plots import bars_with_intervals
from interp.figures.style import PATHS, legend_above, note, rule_at, step_axis
from probes.causal import SHARE_THRESHOLD, RelianceResult

HIGHEST_SHARE = 3

_SHARE = "share of the gain lost without the path"
_NO_GAIN = "With no gain over a constant prediction, shares are undefined."
_FEW_LAYERS = 4


def by_path(wide: pd.DataFrame) -> pd.DataFrame:
    """From the frames of `reliance`, one row for each share that is defined."""
    paths = [
        wide.filter(regex=f"^(step|layer)$|^{path.lower()}_share")
        .rename(columns=lambda name: name.partition("_")[2] or name)
        .assign(path=path)
        for path in PATHS
    ]
    return pd.concat(paths).dropna()


def _colour(frame: pd.DataFrame, legend: Any) -> alt.Color:
    shown = [path for path in PATHS if path in set(frame["path"])]
    scale = alt.Scale(domain=shown, range=[PATHS[path] for path in shown])
    return alt.Color("path:N", scale=scale, legend=legend)


def reliance_plot(result: RelianceResult, width: int) -> Any:
    frame = by_path(result.to_frame())
    if frame.empty:
        return note(_NO_GAIN, width)
    is_deep = len(result.layers) > _FEW_LAYERS
    path = alt.Y("path:N", sort=list(PATHS), axis=None if is_deep else alt.Axis(title=None))
    colour = _colour(frame, legend_above(width) if is_deep else None)
    bars = bars_with_intervals("share", _SHARE, path, colour)
    shares = ["share", "share_low", "share_high"]
    frame[shares] = frame[shares].clip(-1, HIGHEST_SHARE)
    chart = alt.layer(*bars, rule_at(x=SHARE_THRESHOLD), data=frame)
    sized = chart.properties(width=width - 45, height=alt.Step(7 if is_deep else 24))
    row = alt.Row("layer:O", title="layer", header=alt.Header(labelAngle=0))
    return sized.facet(row=row, spacing=6 if is_deep else 16)


def reliance_history_plot(frame: pd.DataFrame, steps: list[int], width: int) -> Any:
    """`frame` is `by_path` of `reliance` at `steps`."""
    top = min(max(float(frame["share_high"].max()), 1.0), HIGHEST_SHARE)
    scale = alt.Scale(domain=[min(max(float(frame["share_low"].min()), -1), 0), top], clamp=True)
    curves = alt.Chart().encode(
        step_axis(steps[0], steps[-1], 5), _colour(frame, legend_above(width))
    )
    title = "share of the gain"
    band = curves.mark_area(opacity=0.2).encode(
        alt.Y("share_low:Q", scale=scale, title=title), y2="share_high:Q"
    )
    line = curves.mark_line(point=True).encode(alt.Y("share:Q", scale=scale, title=title))
    chart = alt.layer(band, line, rule_at(y=SHARE_THRESHOLD), data=frame)
    row = alt.Row("layer:O", title="layer", header=alt.Header(labelAngle=0))
    return chart.properties(width=width - 35, height=110).facet(row=row, spacing=12)

"""A head's QK and OV tables, as heat maps in token space."""

from typing import Any

import altair as alt
import pandas as pd

from interp.figures.caps import LABELLED_CELLS
from interp.figures.labels import short_labels
from interp.figures.style import SIGNED
from probes.heads import TokenTables

_TITLES = {
    "key": "token there",
    "query": "query's token",
    "output": "next token",
    "attended": "attended token",
    "lag": "lag, tokens",
}
_SCORE = "attention score"
_LOGIT = "change in its logit"


def _heat_map(frame: pd.DataFrame, x: str, y: str, unit: str, width: int) -> Any:
    """The column `value` by the columns `x` and `y`. Labels keep the order of the states."""
    frame = frame.copy()
    for column in {x, y} - {"lag"}:
        labels = list(dict.fromkeys(frame[column]))
        frame[column] = frame[column].map(dict(zip(labels, short_labels(labels), strict=True)))
    is_short = frame[x].astype(str).str.len().max() <= 3
    axis = alt.Axis(labelAngle=0 if is_short else -45, labelOverlap="parity")
    cells = alt.Chart().encode(
        alt.X(f"{x}:N", title=_TITLES[x], sort=None, axis=axis),
        alt.Y(f"{y}:N", title=_TITLES[y], sort=None),
    )
    # Less than one logit must look faint.
    reach = max(float(frame["value"].abs().max()), 1.0)
    scale = alt.Scale(domain=[-reach, 0, reach], range=SIGNED, interpolate="lab")
    legend = alt.Legend(orient="top", title=unit, gradientLength=160)
    colour = alt.Color("value:Q", scale=scale, legend=legend)
    layers = [cells.mark_rect(stroke="#EEEEEE", aria=False).encode(colour)]
    if frame[x].nunique() <= LABELLED_CELLS and "lag" not in frame:
        is_dark = f"abs(datum.value) > {0.6 * reach}"
        ink = alt.condition(is_dark, alt.value("white"), alt.value("black"))
        layers.append(cells.mark_text().encode(alt.Text("value:Q", format=".2f"), color=ink))
    rows = frame[y].nunique()
    height = max(min(30 * rows, 120), 12 * rows)
    return alt.layer(*layers, data=frame).properties(width=width, height=height)


def qk_plot(tables: TokenTables, width: int) -> Any:
    """The QK table, with a panel for each place before the key, as far as any of them matters."""
    strength = tables.qk["value"].abs().groupby(tables.qk["lag"]).max()
    last = max(strength.index[strength >= strength.max() / 4].max(), 1)
    frame = tables.qk[tables.qk["lag"] <= last]
    columns = 1
    if frame["key"].nunique() <= 8:
        columns = min(last + 1, max(2, width // 150))
    heat = _heat_map(frame, "key", "query", _SCORE, min(width // columns - 12, 300))
    names = "datum.value == 0 ? 'at the key' : datum.value + ' before the key'"
    panel = alt.Facet("lag:O", header=alt.Header(labelExpr=names, title=None))
    return heat.facet(panel, columns=int(columns))


def ov_plot(tables: TokenTables, width: int) -> Any:
    """The OV table: how attending to each token moves each logit."""
    return _heat_map(tables.ov, "output", "attended", _LOGIT, min(width, 300))


def qk_relative_plot(frame: pd.DataFrame, width: int) -> Any:
    """The attention score that each lag adds, by the query's token."""
    return _heat_map(frame, "lag", "query", _SCORE, width)


def ov_relative_plot(frame: pd.DataFrame, width: int) -> Any:
    """How attending at each lag moves each logit."""
    return _heat_map(frame, "lag", "output", _LOGIT, width)


def tables_plot(tables: TokenTables, width: int) -> Any:
    """All of a head's tables, one above another."""
    plots = [qk_plot(tables, width), ov_plot(tables, width)]
    if tables.qk_relative is not None:
        plots.append(qk_relative_plot(tables.qk_relative, width))
    if tables.ov_relative is not None:
        plots.append(ov_relative_plot(tables.ov_relative, width))
    title = f"head {tables.id}"
    return alt.vconcat(*plots, title=title).resolve_scale(color="independent")

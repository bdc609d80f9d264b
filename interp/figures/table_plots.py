"""A head's QK and OV tables, as heat maps in token space."""

from typing import Any

import altair as alt
import pandas as pd

from interp.figures.caps import LABELLED_CELLS
from interp.figures.labels import short_labels
from interp.figures.style import signed_scale
from probes.heads import TokenTables


def _heat(frame: pd.DataFrame, x: tuple[str, str], y: tuple[str, str], unit: str) -> Any:
    """`x` and `y` are each a column and its title. Labels keep the order of the states."""
    for column in {x[0], y[0]} - {"lag"}:
        labels = [*dict.fromkeys(frame[column])]
        frame = frame.assign(
            **{column: frame[column].map(dict(zip(labels, short_labels(labels), strict=True)))}
        )
    is_short = frame[x[0]].astype(str).str.len().max() <= 3
    axis = alt.Axis(labelAngle=0 if is_short else -45, labelOverlap="parity")
    cells = alt.Chart().encode(
        alt.X(f"{x[0]}:N", title=x[1], sort=None, axis=axis),
        alt.Y(f"{y[0]}:N", title=y[1], sort=None),
    )
    legend = alt.Legend(orient="top", title=unit, gradientLength=160)
    colour = alt.Color("value:Q", scale=signed_scale(frame["value"]), legend=legend)
    layers = [cells.mark_rect(stroke="#EEEEEE", aria=False).encode(colour)]
    if frame[x[0]].nunique() <= LABELLED_CELLS and "lag" not in frame:
        is_dark = f"abs(datum.value) > {0.6 * max(frame['value'].abs().max(), 1)}"
        ink = alt.condition(is_dark, alt.value("white"), alt.value("black"))
        layers.append(cells.mark_text().encode(alt.Text("value:Q", format=".2f"), color=ink))
    return alt.layer(*layers, data=frame)


def _height(frame: pd.DataFrame, column: str) -> int:
    rows = frame[column].nunique()
    return max(min(30 * rows, 120), 12 * rows)


def qk_plot(tables: TokenTables, width: int) -> Any:
    """A panel for each place before the key, as far as any of them matters."""
    strength = tables.qk["value"].abs().groupby(tables.qk["lag"]).max()
    last = max(strength.index[strength >= strength.max() / 4].max(), 1)
    frame = tables.qk[tables.qk["lag"] <= last]
    columns = min(last + 1, max(2, width // 150)) if frame["key"].nunique() <= 8 else 1
    heat = _heat(frame, ("key", "token there"), ("query", "query's token"), "attention score")
    names = "datum.value == 0 ? 'at the key' : datum.value + ' before the key'"
    panel = alt.Facet("lag:O", header=alt.Header(labelExpr=names, title=None))
    sized = heat.properties(width=min(width // columns - 12, 300), height=_height(frame, "query"))
    return sized.facet(panel, columns=int(columns))


def ov_plot(tables: TokenTables, width: int) -> Any:
    heat = _heat(
        tables.ov, ("output", "next token"), ("attended", "attended token"), "change in its logit"
    )
    return heat.properties(width=min(width, 300), height=_height(tables.ov, "attended"))


def qk_relative_plot(frame: pd.DataFrame, width: int) -> Any:
    heat = _heat(frame, ("lag", "lag, tokens"), ("query", "query's token"), "attention score")
    return heat.properties(width=width, height=_height(frame, "query"))


def ov_relative_plot(frame: pd.DataFrame, width: int) -> Any:
    heat = _heat(frame, ("lag", "lag, tokens"), ("output", "next token"), "change in its logit")
    return heat.properties(width=width, height=_height(frame, "output"))


def tables_plot(tables: TokenTables, width: int) -> Any:
    plots = [qk_plot(tables, width), ov_plot(tables, width)]
    if tables.qk_relative is not None:
        plots.append(qk_relative_plot(tables.qk_relative, width))
    if tables.ov_relative is not None:
        plots.append(ov_relative_plot(tables.ov_relative, width))
    title = f"head {tables.layer}.{tables.head}"
    return alt.vconcat(*plots, title=title).resolve_scale(color="independent")

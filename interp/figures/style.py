"""Colours and type. A colour means the same thing in every figure."""

from collections.abc import Iterable
from typing import Any

import altair as alt

from probes.core import FREQUENCY_INFERENCE, UNIGRAM_RETRIEVAL, counter_order

WIDTH = 620
NARROW = 290
"""With its axes, a figure this wide fits a phone unscaled, and two fit side by side on a page."""

FONT = "Helvetica, Arial, sans-serif"
INK = "#222222"
GRID = "#EEEEEE"
# Okabe and Ito's colour-blind-safe palette, then Paul Tol's muted and dark ones, up to order 12.
_COUNTERS = (
    *("#E69F00", "#0072B2", "#009E73", "#CC79A7"),
    *("#332288", "#882255", "#999933", "#44AA99", "#AA4499", "#CC6677"),
    *("#225555", "#666633", "#222255"),
)
_OTHERS = {
    "uniform": "#8A8A8A",
    "stationary": "#56B4E9",
    "kernel": "#D55E00",
    FREQUENCY_INFERENCE: "#DDCC77",
    UNIGRAM_RETRIEVAL: "#EE6677",
    "unexplained": "#DDDDDD",
    "model": INK,
    "Bayes": INK,
}
CATEGORIES = ("#D55E00", "#009E73", "#0072B2", "#E69F00", "#CC79A7", "#56B4E9", "#332288")
PATHS = {"attention": "#6B4C9A", "skip": "#117733", "MLP": "#DDCC77"}
ATTENTION = ["#FFFFFF", PATHS["attention"]]
SIGNED = ["#A6611A", "#FFFFFF", PATHS["attention"]]


def strategy_scale(names: Iterable[str]) -> alt.Scale:
    """A colour scale in which each strategy has its own fixed colour."""
    domain = list(dict.fromkeys(names))
    return alt.Scale(domain=domain, range=[colour_of(name) for name in domain])


def series_scale(names: Iterable[str]) -> alt.Scale:
    """A colour scale for any series: strategies keep their colours, and others get their own."""
    domain = list(dict.fromkeys(names))
    if len({*map(colour_of, domain)}) == len(domain):
        return strategy_scale(domain)
    if len(domain) > len(CATEGORIES):
        return alt.Scale(domain=domain, scheme="tableau20")
    return alt.Scale(domain=domain, range=list(CATEGORIES))


def colour_of(strategy: str) -> str:
    """A strategy's colour, in every figure."""
    order = counter_order(strategy)
    if order is None:
        return _OTHERS.get(strategy, "#661100")
    return _COUNTERS[order % len(_COUNTERS)]


def legend_above(width: int, **options: Any) -> alt.Legend:
    """A legend with no title above the figure, by default in as many columns as fit."""
    options.setdefault("columns", width // 80)
    return alt.Legend(orient="top", title=None, symbolOpacity=1, **options)


def panel_columns(width: int) -> int:
    """How many panels go side by side: one on a phone, and otherwise two."""
    return 1 if width <= NARROW else 2


def styled(chart: Any) -> Any:
    """Give the chart our fonts and grid, in place."""
    sizes = {"labelFontSize": 12, "titleFontSize": 12}
    chart.config = {
        "font": FONT,
        "axis": sizes | {"gridColor": GRID, "labelLimit": 110},
        "legend": sizes | {"titleLimit": 300},
        "header": sizes,
        "title": {"fontSize": 13},
        "view": {"stroke": None},
    }
    return chart

"""Colours and type. A colour means the same thing in every figure."""

from collections.abc import Iterable
from typing import Any

import altair as alt
import pandas as pd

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
    domain = list(dict.fromkeys(names))
    return alt.Scale(domain=domain, range=[colour_of(name) for name in domain])


def series_scale(names: Iterable[str]) -> alt.Scale:
    """Strategies keep their colours; anything else gets colours that differ."""
    domain = list(dict.fromkeys(names))
    if len({*map(colour_of, domain)}) == len(domain):
        return strategy_scale(domain)
    if len(domain) > len(CATEGORIES):
        return alt.Scale(domain=domain, scheme="tableau20")
    return alt.Scale(domain=domain, range=list(CATEGORIES))


def colour_of(strategy: str) -> str:
    order = counter_order(strategy)
    return _OTHERS.get(strategy, "#661100") if order is None else _COUNTERS[order % len(_COUNTERS)]


def legend_above(width: int, **options: Any) -> alt.Legend:
    return alt.Legend(orient="top", columns=width // 80, title=None, symbolOpacity=1, **options)


def signed_scale(values: pd.Series) -> alt.Scale:
    """In logits, of which less than 1 must look faint."""
    reach = max(float(values.abs().max()), 1.0)
    return alt.Scale(domain=[-reach, 0, reach], range=SIGNED, interpolate="lab")


def styled(chart: Any) -> Any:
    sizes = {"labelFontSize": 12, "titleFontSize": 12}
    chart = chart.copy(deep=False)
    chart.config = {
        "font": FONT,
        "axis": sizes | {"gridColor": GRID, "labelLimit": 110},
        "legend": sizes | {"titleLimit": 300},
        "header": sizes,
        "title": {"fontSize": 13},
        "view": {"stroke": None},
    }
    return chart


def note(text: str, width: int) -> Any:
    """What stands in for a figure that has nothing to show."""
    chart = alt.Chart(pd.DataFrame({"text": [text]})).mark_text(fontSize=13).encode(text="text:N")
    return chart.properties(width=width, height=30)


def rule_at(**position: float) -> Any:
    """A dashed reference line, as in `rule_at(x=0.5)`."""
    rule = alt.Chart().mark_rule(color=INK, strokeDash=[4, 4])
    return rule.encode(**{axis: alt.datum(value) for axis, value in position.items()})


def step_axis(first: int, last: int, ticks: int = 7, field: str = "step") -> alt.X:
    """A square-root scale: checkpoints are dense early on, and so are phases."""
    rounded = {int(float(f"{last * (index / ticks) ** 2:.1g}")) for index in range(ticks + 1)}
    shown = sorted(tick for tick in rounded if first <= tick <= last)
    values = shown if len(shown) > 1 else [int(first), int(last)]
    axis = alt.Axis(values=values, format="d" if last < 100_000 or values != shown else "~s")
    scale = alt.Scale(type="sqrt", domain=[int(first), int(last)], nice=False)
    return alt.X(f"{field}:Q", scale=scale, axis=axis, title="training step (square-root scale)")

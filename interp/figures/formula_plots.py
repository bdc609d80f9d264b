"""Figures of a formula: how it weighs an earlier token, by lag and by distance."""

from math import expm1
from typing import Any

import altair as alt
import pandas as pd

from interp.figures.marks import placeholder
from interp.figures.style import INK, legend_above, strategy_scale
from probes import Estimate
from probes.behaviour import ClosedForm
from probes.core import columns

_HEIGHT = 150
_LAGS_PAST_THE_LAST = 2


def lag_table(form: ClosedForm) -> pd.DataFrame:
    """For each counter and lag, the share of its weight that a token loses by a mismatch there."""
    last = max((lag for betas in form.betas.values() for lag in betas), default=0)
    rows = []
    for counter, betas in form.betas.items():
        for lag in range(1, last + _LAGS_PAST_THE_LAST + 1):
            beta = columns(betas.get(lag, Estimate(0, 0, 0)), "lost")
            lost = {name: abs(expm1(-value)) for name, value in beta.items()}
            rows.append({"counter": counter, "lag": lag, **lost})
    return pd.DataFrame(rows)


def distance_table(form: ClosedForm) -> pd.DataFrame:
    """What a match weighs at each distance."""
    return pd.DataFrame({"distance": range(len(form.by_distance)), "weight": form.by_distance})


def lag_plot(form: ClosedForm, width: int) -> Any:
    """How strictly each counter matches at each lag."""
    names = list(form.betas)
    legend = legend_above(width) if len(names) > 1 else None
    lag = alt.X("lag:O", title="lag, tokens", axis=alt.Axis(labelAngle=0, labelOverlap=True))
    placed = alt.Chart().encode(lag, xOffset=alt.XOffset("counter:N", sort=names))
    lost = alt.Y("lost:Q", title="weight lost by a mismatch", scale=alt.Scale(domain=[0, 1]))
    colour = alt.Color("counter:N", scale=strategy_scale(names), legend=legend)
    bars = placed.mark_bar().encode(lost, colour)
    intervals = placed.mark_rule(color=INK).encode(y=alt.Y("lost_low:Q"), y2=alt.Y2("lost_high:Q"))
    return alt.layer(bars, intervals, data=lag_table(form)).properties(width=width, height=_HEIGHT)


def distance_plot(form: ClosedForm, width: int) -> Any:
    """What a match weighs, by how far back it is."""
    distance = alt.X("distance:Q", title="distance of a match, tokens", scale=alt.Scale(nice=False))
    line = alt.Chart(distance_table(form)).mark_line(color=INK)
    line = line.encode(distance, alt.Y("weight:Q", title="weight of a match"))
    return line.properties(width=width, height=_HEIGHT)


def formula_plot(form: ClosedForm, width: int) -> Any:
    """The weights by lag and by distance, side by side."""
    if not form.betas:
        return placeholder(f"The formula counts nothing: it {form.description}.", width)
    half = width // 2 - 30
    return alt.hconcat(lag_plot(form, half), distance_plot(form, half))

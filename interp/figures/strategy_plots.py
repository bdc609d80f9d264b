"""Figures of which strategy a model runs."""

from typing import Any

import altair as alt
import pandas as pd

from interp.analysis import Comparison
from interp.figures.marks import KL_TITLE, band_and_line, bars_with_intervals
from interp.figures.style import INK, legend_above, strategy_scale
from probes.behaviour import StrategyResult


def _by_strategy(frame: pd.DataFrame, value: str, title: str, width: int) -> Any:
    names = list(dict.fromkeys(frame["strategy"]))
    colour = alt.Color("strategy:N", scale=strategy_scale(names), legend=None)
    layers = bars_with_intervals(value, title, alt.Y("strategy:N", sort=names), colour)
    return alt.layer(*layers, data=frame).properties(width=width - 25, height=alt.Step(26))


def strategy_plot(result: StrategyResult, width: int) -> Any:
    """Each strategy's distance from the model: as bars, or by position if that was measured."""
    if result.by_position is None:
        return _by_strategy(result.to_frame(), "kl", KL_TITLE, width)
    frame = result.by_position[result.by_position["measure"].isin(result.kl)]
    colour = alt.Color("measure:N", scale=strategy_scale(result.kl), legend=legend_above(width))
    curves = alt.Chart().encode(alt.X("position:Q", title="position, tokens"), colour)
    layers = band_and_line(curves, "value", "", title=KL_TITLE)
    return alt.layer(*layers, data=frame).properties(width=width)


def comparison_plot(result: Comparison, width: int) -> Any:
    """Each strategy's distance, with a row for each model."""
    row = alt.Row("model:N", sort=list(result.results), title=None)
    return _by_strategy(result.to_frame(), "kl", KL_TITLE, width).facet(row=row)


def position_plot(losses: pd.DataFrame, width: int) -> Any:
    """Each predictor's loss by position, from `losses_by_position`."""
    names = list(dict.fromkeys(losses["predictor"]))
    x = alt.X("position:Q", title="position in the context, tokens", scale=alt.Scale(nice=False))
    y: dict[str, Any] = {"scale": alt.Scale(zero=False), "title": "loss, nats"}
    dashes = alt.Scale(domain=names, range=[[4, 4] if n == "Bayes" else [1, 0] for n in names])
    legend = legend_above(width, symbolType="stroke")
    colour = alt.Color("predictor:N", scale=strategy_scale(names), legend=legend)
    dash = alt.StrokeDash("predictor:N", scale=dashes, legend=legend)
    lines = alt.Chart().mark_line().encode(x, alt.Y("loss:Q", **y), colour, dash)
    of_model = alt.Chart().transform_filter("datum.predictor == 'model'")
    band = of_model.mark_area(opacity=0.12, color=INK)
    band = band.encode(x, alt.Y("loss_low:Q", **y), y2=alt.Y2("loss_high:Q"))
    return alt.layer(band, lines, data=losses).properties(width=width, height=190)

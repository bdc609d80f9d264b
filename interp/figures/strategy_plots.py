"""Figures of which strategy a model runs."""

from typing import Any

import altair as alt
import pandas as pd

from interp.analysis import Comparison
from interp.figures.style import INK, legend_above, strategy_scale
from probes.behaviour import ClosedForm, StrategyResult

_KL = "KL(strategy || model), nats"


def bars_with_intervals(value: str, title: str, category: alt.Y, colour: alt.Color) -> list[Any]:
    """Horizontal bars, for a layer that supplies the data."""
    bars = alt.Chart().mark_bar().encode(alt.X(f"{value}:Q", title=title), category, colour)
    intervals = alt.Chart().mark_rule(color=INK, strokeWidth=1.5)
    return [bars, intervals.encode(alt.X(f"{value}_low:Q"), category, x2=f"{value}_high:Q")]


def _by_strategy(frame: pd.DataFrame, value: str, title: str, width: int) -> Any:
    names = list(dict.fromkeys(frame["strategy"]))
    colour = alt.Color("strategy:N", scale=strategy_scale(names), legend=None)
    layers = bars_with_intervals(value, title, alt.Y("strategy:N", sort=names), colour)
    return alt.layer(*layers, data=frame).properties(width=width - 25, height=alt.Step(26))


def strategy_plot(result: StrategyResult, width: int) -> Any:
    if result.by_position is None:
        return _by_strategy(result.to_frame(), "kl", _KL, width)
    frame = result.by_position[result.by_position["measure"].isin(result.kl)]
    colour = alt.Color("measure:N", scale=strategy_scale(result.kl), legend=legend_above(width))
    curves = alt.Chart().encode(alt.X("position:Q", title="position, tokens"), colour)
    band = curves.mark_area(opacity=0.25).encode(alt.Y("low:Q", title=_KL), y2="high:Q")
    line = curves.mark_line().encode(alt.Y("value:Q", title=_KL))
    return alt.layer(band, line, data=frame).properties(width=width)


def comparison_plot(result: Comparison, width: int) -> Any:
    row = alt.Row("model:N", sort=list(result.results), title=None)
    return _by_strategy(result.to_frame(), "kl", _KL, width).facet(row=row)


def weights_plot(result: ClosedForm, width: int) -> Any:
    frame = pd.DataFrame(
        {"strategy": name, "weight": w.value, "weight_low": w.low, "weight_high": w.high}
        for name, w in result.weights.items()
    )
    return _by_strategy(frame, "weight", "weight in the mixture, of 1", width)


def position_plot(losses: pd.DataFrame, width: int) -> Any:
    """`losses` is from `losses_by_position`."""
    names = list(dict.fromkeys(losses["predictor"]))
    x = alt.X("position:Q", title="position in the context, tokens", scale=alt.Scale(nice=False))
    scale, title = alt.Scale(zero=False), "loss, nats"
    dashes = alt.Scale(domain=names, range=[[4, 4] if n == "Bayes" else [1, 0] for n in names])
    legend = legend_above(width, symbolType="stroke")
    lines = (
        alt.Chart()
        .mark_line()
        .encode(
            x,
            alt.Y("loss:Q", scale=scale, title=title),
            alt.Color("predictor:N", scale=strategy_scale(names), legend=legend),
            alt.StrokeDash("predictor:N", scale=dashes, legend=legend),
        )
    )
    of_model = "datum.predictor == 'model'"
    band = alt.Chart().transform_filter(of_model).mark_area(opacity=0.12, color=INK)
    band = band.encode(x, alt.Y("loss_low:Q", scale=scale, title=title), y2="loss_high:Q")
    return alt.layer(band, lines, data=losses).properties(width=width, height=190)

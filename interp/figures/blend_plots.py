"""The weights of competing algorithms: for one model, over training, and over a sweep."""

from collections.abc import Iterable
from typing import Any

import altair as alt
import pandas as pd

from interp.figures.grid_keys import setting, varying_keys
from interp.figures.strategy_plots import bars_with_intervals
from interp.figures.style import NARROW, step_axis, strategy_scale
from probes.behaviour import POOR_FIT, BlendResult
from probes.core import FREQUENCY_INFERENCE, POOL, UNIGRAM_RETRIEVAL

_CHAINS = {"source": "on the source's chains", "fresh": "on fresh chains"}
_MEANINGS = {
    POOL: "picks a memorised chain by its transitions",
    UNIGRAM_RETRIEVAL: "picks a memorised chain by its frequencies",
    FREQUENCY_INFERENCE: "guesses a chain from the frequencies, with no memory",
    "bigram": "counts in context",
    "unexplained": "is where no blend fits",
}


def meanings(drawn: Iterable[str]) -> str:
    """A caption's words for the strategies that a figure shows."""
    said = [f"{name} {_MEANINGS[name]}" for name in dict.fromkeys(drawn) if name in _MEANINGS]
    return f"{'; '.join(said).capitalize()}." if said else ""


def _by_chains(chart: Any, width: int) -> Any:
    panels = alt.Facet("chains:N", sort=[*_CHAINS.values()], title=None)
    return chart.facet(panels, columns=1 if width <= NARROW else 2)


def _panel_width(width: int) -> int:
    return width if width <= NARROW else width // 2 - 20


def _colour(frame: pd.DataFrame, width: int) -> alt.Color:
    columns = 2 if width <= NARROW else 3
    legend = alt.Legend(orient="top", columns=columns, title=None, symbolOpacity=1)
    return alt.Color("strategy:N", scale=strategy_scale(frame["strategy"]), legend=legend)


def blend_plot(result: BlendResult, width: int) -> Any:
    frame = result.to_frame().replace({"chains": _CHAINS})
    category = alt.Y("strategy:N", sort=list(result.source.weights), title=None)
    colour = alt.Color("strategy:N", scale=strategy_scale(frame["strategy"]), legend=None)
    layers = bars_with_intervals("weight", "weight, of 1", category, colour)
    chart = alt.layer(*layers, data=frame)
    return _by_chains(chart.properties(width=_panel_width(width), height=alt.Step(24)), width)


def weights_over_training(frame: pd.DataFrame, width: int) -> Any:
    """`frame` is the results' own, with a `step` column."""
    frame, title = frame.replace({"chains": _CHAINS}), "weight, of 1"
    steps = step_axis(frame["step"].min(), frame["step"].max(), ticks=4)
    base = alt.Chart().encode(steps, _colour(frame, width))
    band = base.mark_area(opacity=0.25).encode(
        alt.Y("weight_low:Q", title=title), y2="weight_high:Q"
    )
    chart = alt.layer(band, base.mark_line().encode(alt.Y("weight:Q", title=title)), data=frame)
    return _by_chains(chart.properties(width=_panel_width(width), height=170), width)


def leading_algorithms(table: pd.DataFrame) -> pd.DataFrame:
    """From a sweep's table: for each setting and step, the heaviest strategy over the seeds."""
    rows = table[table["measure"].isin([f"{chains} weight" for chains in _CHAINS])]
    misfits = table[table["measure"].isin([f"{chains} unexplained" for chains in _CHAINS])]
    place, keys = ["setting", "chains", "step"], varying_keys(table)

    def named(frame: pd.DataFrame) -> pd.DataFrame:
        chains = frame["measure"].str.split().str[0]
        return frame.assign(setting=setting(frame, keys), chains=chains).astype({"step": int})

    means = named(rows).groupby([*place, "label"], sort=False)["value"].mean().reset_index()
    leaders = means.loc[means.groupby(place, sort=False)["value"].idxmax()].set_index(place)
    is_poor = named(misfits).groupby(place)["value"].mean().reindex(leaders.index) > POOR_FIT
    names = leaders["label"].mask(is_poor, "unexplained")
    return pd.DataFrame({"strategy": names, "weight": leaders["value"]}).reset_index()


def has_weights(table: pd.DataFrame) -> bool:
    return "measure" in table and bool((table["measure"] == "source weight").any())


def phase_diagram(table: pd.DataFrame, width: int) -> Any:
    """Setting against step. A cell runs from halfway to each neighbouring checkpoint."""
    frame = leading_algorithms(table).replace({"chains": _CHAINS})
    steps = frame.groupby(["setting", "chains"])["step"]
    for end, shift in (("start", 1), ("end", -1)):
        frame[end] = (frame["step"] + steps.shift(shift).fillna(frame["step"])) / 2
    chart = alt.Chart(frame).mark_rect()
    chart = chart.encode(
        step_axis(frame["step"].min(), frame["step"].max(), ticks=4, field="start"),
        alt.Y("setting:N", sort=[*dict.fromkeys(frame["setting"])][::-1], title=None),
        _colour(frame, width),
        alt.Opacity("weight:Q", scale=alt.Scale(domain=[0.2, 1], range=[0.25, 1]), legend=None),
        x2="end:Q",
    )
    return _by_chains(chart.properties(width=_panel_width(width), height=alt.Step(26)), width)

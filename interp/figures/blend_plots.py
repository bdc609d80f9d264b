"""The weights of competing algorithms: for one model, over training, and over a sweep."""

from collections.abc import Iterable
from typing import Any

import altair as alt
import pandas as pd

from interp.figures.grid_keys import setting, varying_keys
from interp.figures.marks import band_and_line, bars_with_intervals, step_axis
from interp.figures.style import legend_above, panel_columns, strategy_scale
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


def _by_chains(chart: Any, width: int, height: int | alt.Step) -> Any:
    """A panel for the source's chains, and one for fresh ones."""
    columns = panel_columns(width)
    sized = chart.properties(width=width // columns - 20 * (columns - 1), height=height)
    return sized.facet(alt.Facet("chains:N", sort=[*_CHAINS.values()], title=None), columns=columns)


def _colour(frame: pd.DataFrame, width: int) -> alt.Color:
    legend = legend_above(width, columns=panel_columns(width) + 1)
    return alt.Color("strategy:N", scale=strategy_scale(frame["strategy"]), legend=legend)


def blend_plot(result: BlendResult, width: int) -> Any:
    """Each strategy's weight, as bars."""
    frame = result.to_frame().replace({"chains": _CHAINS})
    category = alt.Y("strategy:N", sort=list(result.source.weights), title=None)
    colour = alt.Color("strategy:N", scale=strategy_scale(frame["strategy"]), legend=None)
    layers = bars_with_intervals("weight", "weight, of 1", category, colour)
    return _by_chains(alt.layer(*layers, data=frame), width, alt.Step(24))


def weights_over_training(frame: pd.DataFrame, width: int) -> Any:
    """Each strategy's weight by step, from the results' own frames with a `step` column."""
    frame = frame.replace({"chains": _CHAINS})
    curves = alt.Chart().encode(step_axis(frame["step"]), _colour(frame, width))
    layers = band_and_line(curves, "weight", "weight_", title="weight, of 1")
    return _by_chains(alt.layer(*layers, data=frame), width, 170)


def leading_algorithms(table: pd.DataFrame) -> pd.DataFrame:
    """From a sweep's table: for each setting and step, the heaviest strategy over the seeds."""
    place = ["setting", "chains", "step"]

    def rows_of(measure: str) -> pd.DataFrame:
        rows = table[table["measure"].isin([f"{chains} {measure}" for chains in _CHAINS])]
        chains = rows["measure"].str.split().str[0]
        named = rows.assign(setting=setting(rows, varying_keys(table)), chains=chains)
        return named.astype({"step": int})

    means = rows_of("weight").groupby([*place, "label"], sort=False)["value"].mean().reset_index()
    leaders = means.loc[means.groupby(place, sort=False)["value"].idxmax()].set_index(place)
    unexplained = rows_of("unexplained").groupby(place)["value"].mean()
    is_poor = unexplained.reindex(leaders.index) > POOR_FIT
    names = leaders["label"].mask(is_poor, "unexplained")
    return pd.DataFrame({"strategy": names, "weight": leaders["value"]}).reset_index()


def has_weights(table: pd.DataFrame) -> bool:
    """Whether a sweep's table has a blend's weights."""
    return bool((table["measure"] == "source weight").any())


def phase_diagram(table: pd.DataFrame, width: int) -> Any:
    """The leading strategy by setting and step. A cell reaches halfway to its neighbours."""
    frame = leading_algorithms(table).replace({"chains": _CHAINS})
    steps = frame.groupby(["setting", "chains"])["step"]
    for end, shift in (("start", 1), ("end", -1)):
        frame[end] = (frame["step"] + steps.shift(shift).fillna(frame["step"])) / 2
    cells = alt.Chart(frame).mark_rect()
    chart = cells.encode(
        step_axis(frame["step"], field="start"),
        alt.Y("setting:N", sort=[*dict.fromkeys(frame["setting"])][::-1], title=None),
        _colour(frame, width),
        alt.Opacity("weight:Q", scale=alt.Scale(domain=[0.2, 1], range=[0.25, 1]), legend=None),
        x2=alt.X2("end:Q"),
    )
    return _by_chains(chart, width, alt.Step(26))

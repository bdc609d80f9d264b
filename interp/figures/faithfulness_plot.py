"""A circuit's faithfulness by its size, beside that of random circuits."""

from math import ceil
from typing import Any

import altair as alt
import pandas as pd

from interp.figures.marks import band_and_line, rule_at
from interp.figures.style import INK, PATHS, colour_of, legend_above
from probes.causal import CircuitResult
from probes.core import columns

_KINDS = {"faithfulness": "best first", "random": "at random"}


def faithfulness_plot(result: CircuitResult, width: int) -> Any:
    """The KL from the model by the number of members kept, best first and at random."""
    sizes = result.sizes_frame()
    frame = pd.concat(
        sizes[["size", name, f"{name}_low", f"{name}_high"]]
        .set_axis(["size", "kl", "low", "high"], axis=1)
        .assign(chosen=label)
        for name, label in _KINDS.items()
    )
    own = f"the circuit: {result.faithfulness.value:.3f}"
    colours = alt.Scale(
        domain=[own, *_KINDS.values()], range=[INK, PATHS["attention"], colour_of("uniform")]
    )
    colour = alt.Color("chosen:N", scale=colours, legend=legend_above(width))
    count = len(result.ranking)
    axis = alt.Axis(values=list(range(0, count + 1, max(1, ceil(count / 8)))), format="d")
    scale = alt.Scale(domain=[0, count], nice=False)
    curves = alt.Chart().encode(
        alt.X("size:Q", title="heads and MLPs kept", axis=axis, scale=scale),
        colour,
    )
    title = "KL from the model, nats"
    layers = band_and_line(curves, "kl", "", opacity=0.2, point={"size": 15}, title=title)
    layers += [rule_at(y=result.tolerance), *_own_point(result, own, colour)]
    chart = alt.layer(*layers, data=frame)
    return chart.properties(width=width, height=190)


def _own_point(result: CircuitResult, label: str, colour: alt.Color) -> list[Any]:
    """The circuit itself. Cutting its edges lifts it off the curve."""
    size = len(result.heads) + len(result.mlps)
    frame = pd.DataFrame([{"size": size, "chosen": label, **columns(result.faithfulness)}])
    point = alt.Chart(frame).encode(colour, x=alt.X("size:Q"))
    return [
        point.mark_rule().encode(y=alt.Y("low:Q"), y2=alt.Y2("high:Q")),
        point.mark_circle(size=90, opacity=1).encode(y=alt.Y("value:Q")),
    ]

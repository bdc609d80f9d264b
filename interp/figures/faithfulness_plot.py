"""A circuit's faithfulness by its size, beside that of random circuits."""

from math import ceil
from typing import Any

import altair as alt
import pandas as pd

from interp.figures.marks import band_and_line, rule_at
from interp.figures.style import PATHS, colour_of, legend_above
from probes.causal import CircuitResult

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
    colours = alt.Scale(domain=[*_KINDS.values()], range=[PATHS["attention"], colour_of("uniform")])
    count = len(result.ranking)
    axis = alt.Axis(values=list(range(0, count + 1, max(1, ceil(count / 8)))), format="d")
    scale = alt.Scale(domain=[0, count], nice=False)
    curves = alt.Chart().encode(
        alt.X("size:Q", title="heads and MLPs kept", axis=axis, scale=scale),
        alt.Color("chosen:N", scale=colours, legend=legend_above(width)),
    )
    title = "KL from the model, nats"
    layers = band_and_line(curves, "kl", "", opacity=0.2, point={"size": 15}, title=title)
    chart = alt.layer(*layers, rule_at(y=result.tolerance), data=frame)
    return chart.properties(width=width, height=190)

"""A circuit's faithfulness by its size, beside that of random circuits."""

from typing import Any

import altair as alt
import pandas as pd

from interp.figures.style import PATHS, colour_of, legend_above, rule_at
from probes.causal import CircuitResult

_KINDS = {"faithfulness": "best first", "random": "at random"}


def faithfulness_plot(result: CircuitResult, width: int) -> Any:
    sizes = result.sizes_frame()
    frame = pd.concat(
        sizes[["size", name, f"{name}_low", f"{name}_high"]]
        .set_axis(["size", "kl", "low", "high"], axis=1)
        .assign(chosen=label)
        for name, label in _KINDS.items()
    )
    colours = alt.Scale(domain=[*_KINDS.values()], range=[PATHS["attention"], colour_of("uniform")])
    count = len(result.ranking)
    ticks = list(range(0, count + 1, max(1, -(-count // 8))))
    curves = alt.Chart().encode(
        alt.X(
            "size:Q",
            title="heads and MLPs kept",
            axis=alt.Axis(values=ticks, format="d"),
            scale=alt.Scale(domain=[0, count], nice=False),
        ),
        alt.Color("chosen:N", scale=colours, legend=legend_above(width)),
    )
    title = "KL from the model, nats"
    band = curves.mark_area(opacity=0.2).encode(alt.Y("low:Q", title=title), y2="high:Q")
    line = curves.mark_line(point={"size": 15}).encode(alt.Y("kl:Q", title=title))
    chart = alt.layer(band, line, rule_at(y=result.tolerance), data=frame)
    return chart.properties(width=width, height=190)

"""How well each target can be read from each site, beside the two nulls."""

from typing import Any

import altair as alt
import pandas as pd

from interp.figures.counts_plot import counts_plot
from interp.figures.marks import SITE_AXIS
from interp.figures.style import INK, PATHS, legend_above, panel_columns
from probes.core import columns
from probes.readouts import SHUFFLED, DecodingResult

_COLOURS = {"the model": PATHS["attention"], SHUFFLED: "#999999", "shuffled targets": "#DDCC77"}


def decoding_plot(result: DecodingResult, width: int) -> Any:
    """A panel for each target, with three bars for each site."""
    if result.counts is not None:
        return counts_plot(result.counts, width)
    frame = pd.DataFrame(
        {"site": each.stage, "target": each.target, "from": name, **columns(r2, "r2")}
        for each in result.readouts
        for name, r2 in zip(_COLOURS, (each.score, each.shuffled, each.control), strict=True)
        if r2 is not None
    )
    scale = alt.Scale(domain=list(_COLOURS), range=list(_COLOURS.values()))
    colour = alt.Color("from:N", scale=scale, legend=legend_above(width))
    site = alt.Y("site:N", sort=list(result.sites), title=None, axis=SITE_AXIS)
    rows = alt.Chart().encode(site, alt.YOffset("from:N", sort=list(_COLOURS)))
    axis = alt.Axis(title="held-out R²", tickCount=3)
    bars = rows.mark_bar().encode(alt.X("r2:Q", axis=axis, scale=alt.Scale(domainMax=1)), colour)
    intervals = rows.mark_rule(color=INK, strokeWidth=1.5).encode(
        x=alt.X("r2_low:Q"), x2=alt.X2("r2_high:Q")
    )
    targets = list(dict.fromkeys(frame["target"]))
    across = min(len(targets), panel_columns(width) + 1)
    panel = alt.layer(bars, intervals, data=frame)
    panel = panel.properties(width=(width - 110) // across, height=alt.Step(9))
    return panel.facet(alt.Facet("target:N", sort=targets, title=None), columns=across)

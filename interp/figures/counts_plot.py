"""How well a counter's table can be read from each site, beside that site's nulls."""

from typing import Any

import altair as alt
import pandas as pd

from interp.figures.marks import SITE_AXIS
from interp.figures.style import INK, PATHS
from probes.core import columns
from probes.readouts import CountsResult

_OWN = "the site"
_NULLS = "its nulls together"


def counts_plot(result: CountsResult, width: int) -> Any:
    """Two bars for each site."""
    frame = pd.DataFrame(
        {"site": each.site, "from": name, **columns(r2, "r2")}
        for each in result.sites.values()
        for name, r2 in ((_OWN, each.r2), (_NULLS, each.together))
    )
    order = [_OWN, _NULLS]
    scale = alt.Scale(domain=order, range=[PATHS["attention"], "#BBBBBB"])
    colour = alt.Color("from:N", scale=scale, legend=alt.Legend(title=None, orient="bottom"))
    site = alt.Y("site:N", sort=list(result.sites), title=None, axis=SITE_AXIS)
    rows = alt.Chart(frame).encode(site, alt.YOffset("from:N", sort=order))
    axis = alt.Axis(title="held-out R² of the other rows", tickCount=5)
    across = alt.X("r2:Q", axis=axis, scale=alt.Scale(domainMax=1))
    bars = rows.mark_bar().encode(across, colour)
    intervals = rows.mark_rule(color=INK, strokeWidth=1.5).encode(
        x=alt.X("r2_low:Q"), x2=alt.X2("r2_high:Q")
    )
    return (bars + intervals).properties(width=width - 110, height=alt.Step(14))

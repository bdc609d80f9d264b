"""How far the prediction follows an edit at each site, beside the control."""

from typing import Any

import altair as alt
import pandas as pd

from interp.figures.marks import SITE_AXIS, rule_at
from interp.figures.style import INK, PATHS
from probes.core import columns
from probes.readouts import SteeringResult

_MOVED = "moved: at the edit"
_CARRIED = "carried: at the next positions"
_CONTROL = "a random edit of that size"
_PANEL_MARGIN = 70


def steering_plot(result: SteeringResult, width: int) -> Any:
    """A panel for the edited position and one for those after it, with two bars for each site."""
    steered = f"an edit along {result.target}"
    frame = pd.DataFrame(
        {"site": each.site, "where": where, "edit": edit, **columns(share, "share")}
        for each in result.sites
        for where, edit, share in (
            (_MOVED, steered, each.moved),
            (_MOVED, _CONTROL, each.control),
            (_CARRIED, steered, each.carried),
            (_CARRIED, _CONTROL, each.carried_control),
        )
        if share is not None
    )
    order = [steered, _CONTROL]
    scale = alt.Scale(domain=order, range=[PATHS["attention"], "#BBBBBB"])
    legend = alt.Legend(title=None, orient="bottom", labelLimit=width // 2)
    site = alt.Y("site:N", sort=[each.site for each in result.sites], title=None, axis=SITE_AXIS)
    rows = alt.Chart().encode(site, alt.YOffset("edit:N", sort=order))
    axis = alt.Axis(title="share of the way to the donor's law", tickCount=4)
    colour = alt.Color("edit:N", scale=scale, legend=legend)
    bars = rows.mark_bar().encode(alt.X("share:Q", axis=axis), colour)
    rules = rows.mark_rule(color=INK, strokeWidth=1.5)
    intervals = rules.encode(x=alt.X("share_low:Q"), x2=alt.X2("share_high:Q"))
    panel = alt.layer(bars, intervals, rule_at(x=1), data=frame)
    sized = panel.properties(width=width // 2 - _PANEL_MARGIN, height=alt.Step(14))
    return sized.facet(column=alt.Column("where:N", sort=[_MOVED, _CARRIED], title=None))

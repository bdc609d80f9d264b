"""From a figure to an image; or, where vl-convert cannot run, to what a browser can draw."""

import json
from base64 import b64decode
from collections.abc import Callable
from functools import cache
from html import escape
from pathlib import Path
from typing import Any

import altair as alt
import pandas as pd
import vl_convert
from altair.utils.schemapi import debug_mode

from interp.figures.rendering import CANNOT_DRAW, PNG_SCALE, rendered

UNDRAWN = '<div class="undrawn" data-spec='
"""How the markup of a figure starts if the browser has to draw it."""


def _spec(chart: Any) -> dict[str, Any]:
    """The chart's Vega-Lite. Rows are added last: Altair would copy them at each level."""
    datasets: dict[str, Any] = {}

    def by_name(data: Any) -> Any:
        if not isinstance(data, pd.DataFrame):
            return alt.to_values(data)
        name = f"rows-{len(datasets)}"
        rows = data.to_json(orient="records", date_format="iso", double_precision=15)
        datasets[name] = json.loads(rows)
        return {"name": name}

    alt.data_transformers.register("markov-interp", by_name)
    with alt.data_transformers.enable("markov-interp"), debug_mode(False):
        spec = chart.to_dict(validate=False)
    return spec | {"datasets": spec.get("datasets", {}) | datasets}


def start_markup(chart: Any) -> Callable[[], str]:
    """Start drawing. The function waits, and gives an SVG or an element for `drawing_script`."""
    spec = _spec(chart)
    svg = rendered(spec)
    return lambda: svg.result() or f'{UNDRAWN}"{escape(json.dumps(spec))}"></div>'


def to_svg(chart: Any) -> str | None:
    """The chart as SVG; None if vl-convert cannot run."""
    return rendered(_spec(chart)).result()


@cache
def drawing_script() -> str:
    """Vega, and our script that uses it. Given a snippet, vl-convert bundles without its V8."""
    own = (Path(__file__).parent / "templates" / "undrawn.js").read_text(encoding="utf-8")
    vega = vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;")
    return f'<script type="module">{vega}</script>\n<script type="module">{own}</script>'


def as_image(chart: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """A notebook's output and its metadata: a PNG, shown smaller than its pixels to stay sharp."""
    spec = _spec(chart)
    encoded = rendered(spec, as_png=True).result()
    if encoded is None:
        # JupyterLab and VS Code draw this type themselves.
        return {"application/vnd.vegalite.v5+json": spec, "text/plain": CANNOT_DRAW}, {}
    png = b64decode(encoded)
    return {"image/png": png}, {"image/png": {"width": shown_width(png)}}


def shown_width(png: bytes) -> int:
    """The width to show a PNG at, from the pixels that its header gives."""
    return round(int.from_bytes(png[16:20], "big") / PNG_SCALE)

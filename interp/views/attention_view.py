"""circuitsvis attention views that work offline.

circuitsvis's own HTML loads from a CDN and does not escape tokens, so only its script is used.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from html import escape
from importlib.metadata import distribution
from math import ceil
from os import PathLike
from pathlib import Path
from typing import Any

import altair as alt
import numpy as np
import pandas as pd
from jaxtyping import Float
from jinja2 import Environment, PackageLoader
from torch import Tensor

from interp.analysis import AttentionRecord, record_attention, window_starts
from interp.files import write_atomically
from interp.views import attention_data
from interp.views.images import as_image
from interp.views.style import ATTENTION, styled

_LEVELS = 32

TEMPLATES = Environment(loader=PackageLoader("interp.views"), autoescape=True)


@cache
def circuitsvis_script() -> str:
    path = Path(str(distribution("circuitsvis").locate_file("circuitsvis/dist/cdn/iife.js")))
    script = path.read_text(encoding="utf-8").replace("</script", r"<\/script")
    return script.replace("//# sourceMappingURL=", "// ")


@dataclass(frozen=True, eq=False, repr=False)
class AttentionView:
    """A self-contained page. A notebook shows it inline, and a code host a picture of it."""

    _record: AttentionRecord

    @property
    def html(self) -> str:
        """The whole page."""
        return _page(self._record)

    def save(self, path: str | PathLike[str]) -> Path:
        """Write the page as one file that needs no network.

        Args:
            path: The HTML file.

        Returns:
            Its path.
        """
        write_atomically(Path(path), self.html.encode(errors="replace"))
        return Path(path)

    def _repr_html_(self) -> str:
        return attention_iframe(self._record)

    def _repr_png_(self) -> tuple[bytes, dict[str, Any]] | None:
        data, metadata = as_image(_still(self._record, heads=4))
        return (data["image/png"], metadata["image/png"]) if metadata else None

    def __repr__(self) -> str:
        record = self._record
        return f"AttentionView({len(record.heads)} heads, {len(record.patterns)} checkpoints)"


def _page(record: AttentionRecord) -> str:
    setting = {
        "labels": record.batch.labels,
        "order": record.batch.order or 1,
        "heads": record.names,
        "steps": list(record.patterns),
        "windows": attention_data.describe_sequences(record.batch),
        "windowsEach": len(window_starts(record.batch.length)),
        "patterns": [attention_data.packed(each) for each in record.patterns.values()],
    }
    return TEMPLATES.get_template("attention.html").render(
        circuitsvis=circuitsvis_script(), setting=setting, head_count=record.head_count
    )


def attention_iframe(record: AttentionRecord) -> str:
    # The frame keeps the script's styles and globals away from the page around it.
    height = 190 + 620 * ceil(len(record.heads) / 2)
    return (
        '<iframe title="Attention patterns" sandbox="allow-scripts" '
        f'style="width:100%;height:{height}px;border:0" srcdoc="{escape(_page(record))}"></iframe>'
    )


def _first_window(record: AttentionRecord) -> tuple[int, Float[Tensor, "head query key"]]:
    """Where the last checkpoint's first window starts, and its patterns."""
    return window_starts(record.batch.length)[0], list(record.patterns.values())[-1][0]


def attention_table(record: AttentionRecord) -> pd.DataFrame:
    start, window = _first_window(record)
    queries, keys = np.tril_indices(window.shape[-1])
    return pd.concat(
        pd.DataFrame({"head": name, "query": start + queries, "key": start + keys}).assign(
            attention=raw[queries, keys].numpy(), scaled=scaled[queries, keys].numpy()
        )
        for name, raw, scaled in zip(
            record.names, window, attention_data.by_row(window), strict=True
        )
    )


def _still(record: AttentionRecord, heads: int) -> Any:
    frame, axis = attention_table(record), alt.Axis(labelExpr="datum.value % 10 ? '' : datum.value")
    axis.labelAngle, axis.ticks = 0, False
    cells = alt.Chart(frame[frame["head"].isin(record.names[:heads])]).mark_rect(aria=False)
    cells = cells.encode(
        alt.X("key:O", title="key position", axis=axis),
        alt.Y("query:O", title="query position", axis=axis),
        alt.Color(
            "scaled:Q",
            scale=alt.Scale(range=ATTENTION, interpolate="lab"),
            title="of the row's largest",
        ),
    )
    panel = alt.Facet("head:N", sort=record.names)
    return styled(cells.properties(width=256, height=256).facet(panel, columns=2))


def attention_svg(record: AttentionRecord) -> str:
    """Every head's first window. Vega would take seconds and megabytes over the cells."""
    start, window = _first_window(record)
    levels = (_LEVELS * attention_data.by_row(window)).round().int().numpy()
    panels = {
        name: {
            level / _LEVELS: "".join(f"M{k} {q}h1v1h-1z" for q, k in np.argwhere(cells == level))
            for level in np.unique(cells[cells > 0]).tolist()
        }
        for name, cells in zip(record.names, levels, strict=True)
    }
    return TEMPLATES.get_template("attention.svg").render(
        panels=panels, start=start, size=window.shape[-1], colour=ATTENTION[-1]
    )


def attention(
    model: Any, tokens: Any, labels: Sequence[str] = (), *, heads: Any = None
) -> AttentionView:
    """Show a model's attention patterns with circuitsvis, offline.

    Args:
        model: A TransformerLens or transformers model; or a run, which gets a slider over its
            checkpoints.
        tokens: A sequence, several, or a `Batch`, whose labels and order are then used. The first
            three are shown.
        labels: The states' names.
        heads: Up to 8 heads, named as for `probes.ablated`; by default the first 8.

    Returns:
        A view that a notebook shows inline. `.save(path)` writes it, and `.html` is the page.
    """
    return AttentionView(record_attention(model, tokens, labels, heads))

"""circuitsvis attention views that work offline.

circuitsvis's own HTML loads from a CDN and does not escape tokens, so only its script is used.
"""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import distribution
from math import ceil
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import vl_convert

from interp.analysis import AttentionRecord, record_attention, window_starts
from interp.figures import attention_data
from interp.figures.attention_still import TEMPLATES, attention_svg
from interp.figures.images import shown_width
from interp.figures.labels import short_labels
from interp.figures.rendering import PNG_SCALE
from interp.support.outputs import page_kind, stamped_page, write_output
from probes.behaviour import Transition

_VIEWER = page_kind("attention viewer", "Attention patterns", '<div id="viewer" class="viewer">')


@cache
def circuitsvis_script() -> str:
    """The installed circuitsvis bundle, made safe to inline in a page."""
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
        return stamped_page(_page(self._record), _VIEWER)

    def save(self, path: str | PathLike[str]) -> Path:
        """Write the page as one file that needs no network.

        Args:
            path: The HTML file. It must be new, or an earlier viewer.

        Returns:
            Its path.
        """
        return write_output(path, _VIEWER, self.html.encode())

    @cached_property
    def _still(self) -> bytes:
        return vl_convert.svg_to_png(attention_svg(self._record), scale=PNG_SCALE)

    def _repr_html_(self) -> str:
        return attention_iframe(self._record, self._still)

    def _repr_png_(self) -> tuple[bytes, dict[str, Any]]:
        return self._still, {"width": shown_width(self._still)}

    def __repr__(self) -> str:
        record = self._record
        return f"AttentionView({len(record.heads)} heads, {len(record.glimpses)} checkpoints)"


def slider_marks(transitions: Sequence[Transition], steps: Sequence[int]) -> list[dict[str, Any]]:
    """Each transition's name, and its place in percent on a slider whose stops are even."""
    stops = np.linspace(0, 100, len(steps))
    return [
        {
            "place": round(float(np.interp(each.step, steps, stops)), 1),
            "name": f"{each.before} → {each.after} {each.when}",
        }
        for each in transitions
    ]


def _page(record: AttentionRecord) -> str:
    windows = attention_data.windows_in(record.batch)
    setting = {
        "labels": record.batch.labels,
        "shortLabels": short_labels(record.batch.labels),
        "order": record.batch.order or 1,
        "heads": record.names,
        "steps": list(record.glimpses),
        "windows": attention_data.windows_json(windows, record.last.patterns),
        "windowsEach": len(window_starts(record.batch.length)),
        "patterns": [
            attention_data.patterns_json(windows, each.patterns)
            for each in record.glimpses.values()
        ],
        "groups": attention_data.groups_json(record),
    }
    steps = [step for step in record.glimpses if step is not None]
    return TEMPLATES.get_template("attention.html").render(
        circuitsvis=circuitsvis_script(),
        setting=setting,
        hidden_values=[window.hidden_value for window in windows],
        head_count=record.head_count,
        transitions=slider_marks(record.transitions, steps),
    )


def attention_iframe(record: AttentionRecord, still: bytes = b"") -> str:
    """The viewer in an iframe. `still` is a PNG, for where frames are not allowed."""
    return TEMPLATES.get_template("frame.html").render(
        page=_page(record),
        height=240 + 700 * ceil(len(record.heads) / 2),
        still=b64encode(still).decode(),
        width=shown_width(still),
    )


def attention(
    model: Any, tokens: Any, labels: Sequence[str] = (), *, heads: Any = None
) -> AttentionView:
    """Show a model's attention patterns with circuitsvis, offline.

    Args:
        model: Any module with attention; or a run, which gets a slider over its
            checkpoints.
        tokens: A sequence, several, or a `Batch`, whose labels and order are then used. The first
            three are shown; if the batch has `groups`, one of each, with the groups' means.
        labels: The states' names.
        heads: Up to 8 heads, named as for `probes.ablated`; by default the first 8.

    Returns:
        A view that a notebook shows inline. `.save(path)` writes it, and `.html` is the page.
    """
    return AttentionView(record_attention(model, tokens, labels, heads))

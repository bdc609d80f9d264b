"""Beliefs as points in their simplices: the true ones, and those read from the model."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import altair as alt
import numpy as np
import pandas as pd
from jaxtyping import Float
from PIL import Image, ImageColor, ImageDraw
from scipy.sparse.linalg import svds

from interp.figures.caps import BELIEF_PANELS, LISTED_BELIEF_NUMBERS, NAMED_CORNERS
from interp.figures.marks import SITE_AXIS, bars_with_intervals
from interp.figures.style import CATEGORIES, INK, NARROW, PATHS, panel_columns
from probes import InputError
from probes.readouts import BeliefsResult

Beliefs = Float[np.ndarray, "sequence position hidden"]
Points = Float[np.ndarray, "point 2"]

_PIXELS = 640
_MARGIN = 0.11
_TRIANGLE = np.array([[0, 0], [1, 0], [0.5, np.sqrt(0.75)]])


@dataclass(frozen=True)
class _Plane:
    """Where beliefs fall in a unit square. `corners` are the beliefs that are sure of a state."""

    corners: Float[np.ndarray, "hidden 2"]

    @classmethod
    def of(cls, true: Beliefs) -> "_Plane":
        hidden = true.shape[-1]
        if hidden <= 3:
            corners = _TRIANGLE[:hidden]
        else:
            flat = true.reshape(-1, hidden)
            _, _, directions = svds(flat - flat.mean(0), k=2, random_state=0)
            corners = directions[::-1].T
        centred = corners - (corners.min(0) + corners.max(0)) / 2
        return cls(0.5 + (0.5 - _MARGIN) * centred / np.abs(centred).max())

    def place(self, beliefs: Beliefs) -> Points:
        points = beliefs @ self.corners
        if len(self.corners) == 2:
            # Two states give a line, so the height is free to show the position.
            points[..., 1] = np.linspace(1 - _MARGIN, _MARGIN, beliefs.shape[1])
        return points.reshape(-1, 2)


@dataclass(frozen=True)
class _View:
    """Beliefs that lie in one simplex, with the names of its corners."""

    title: str
    true: Beliefs
    decoded: Beliefs
    corners: Sequence[str]
    r2: float | None

    @classmethod
    def of(cls, title: str, result: BeliefsResult) -> "_View":
        return cls(title, result.true, result.decoded, result.columns, result.r2.value)


def _views(result: BeliefsResult) -> list[_View]:
    """A kernel has a simplex for each row, and a joint belief has those of its parts as well."""
    if result.rows:
        states = len(result.columns) // len(result.rows)
        views = []
        for index, context in enumerate(result.rows):
            row = slice(index * states, (index + 1) * states)
            names = [name.removeprefix(f"{context} → ") for name in result.columns[row]]
            true = result.true[..., row]
            views.append(
                _View(f"true, after {context}", true, result.decoded[..., row], names, None)
            )
        return views
    if not result.parts:
        return [_View.of("true beliefs", result)]
    parts = [_View.of(f"true, {name}", each) for name, each in result.parts.items() if each]
    return [_View.of("true, joint", result), *parts]


def how_drawn(result: BeliefsResult) -> str:
    """A caption's sentences on how to read the simplices."""
    views = _views(result)
    sizes = {len(view.corners) for view in views[:BELIEF_PANELS]}
    said = []
    if result.rows:
        said.append("Each row of the kernel has its own simplex.")
    if result.parts:
        said.append("A part's state is drawn for the sequences that favour that part.")
    if len(views) > BELIEF_PANELS:
        said.append(f"These are the first {BELIEF_PANELS} of {len(views)}.")
    if 3 in sizes:
        said.append("A triangle's corner is certainty of one state.")
    if 2 in sizes:
        said.append("With two states, across is the belief, and down is the position.")
    if max(sizes) > 3:
        said.append("Four or more states are projected on the true beliefs' two main directions.")
    return " ".join(said)


def _image(plane: _Plane, beliefs: Beliefs, true: Beliefs, size: int) -> str:
    """A PNG, since ten thousand points would be megabytes of SVG."""
    flat = true.reshape(-1, true.shape[-1])
    palette = np.resize([ImageColor.getrgb(each) for each in CATEGORIES], (flat.shape[1], 3))
    # Few colours keep the file small; few distinct beliefs, or a small panel, need larger dots.
    colours = ((flat @ palette) // 8 * 8).astype(int).tolist()
    distinct = len(np.unique(beliefs.reshape(flat.shape).round(4), axis=0))
    radius = np.clip(70 / distinct**0.5, max(1.3, _PIXELS / size / 2), 5)
    image = Image.new("RGB", (_PIXELS, _PIXELS), "white")
    pen = ImageDraw.Draw(image)
    if len(plane.corners) == 3:
        pen.polygon([(x * _PIXELS, (1 - y) * _PIXELS) for x, y in plane.corners], outline="#BBBBBB")
    for (x, y), colour in zip(plane.place(beliefs).clip(-1, 2).tolist(), colours, strict=True):
        pen.circle((x * _PIXELS, (1 - y) * _PIXELS), radius, fill=tuple(colour))
    file = BytesIO()
    image.save(file, "PNG")
    return f"data:image/png;base64,{b64encode(file.getvalue()).decode()}"


def _panel(title: Any, plane: _Plane, view: _View, beliefs: Beliefs, size: int) -> Any:
    picture = pd.DataFrame({"url": [_image(plane, beliefs, view.true, size)]})
    mark = alt.Chart(picture).mark_image(width=size, height=size, aria=False)
    layers = [mark.encode(url=alt.Url("url:N"), x=alt.value(size / 2), y=alt.value(size / 2))]
    if len(plane.corners) <= NAMED_CORNERS:
        outward = plane.corners - plane.corners.mean(0)
        at = plane.corners + 0.06 * outward / np.linalg.norm(outward, axis=1)[:, None].clip(1e-9)
        names = pd.DataFrame({"x": at[:, 0], "y": at[:, 1], "state": view.corners})
        unit: dict[str, Any] = {"scale": alt.Scale(domain=[0, 1]), "axis": None}
        text = alt.Chart(names).mark_text(color=INK, fontSize=12, limit=size // 4)
        layers.append(
            text.encode(alt.X("x:Q", **unit), alt.Y("y:Q", **unit), text=alt.Text("state:N"))
        )
    heading = alt.Title(title, limit=size)
    return alt.layer(*layers).properties(width=size, height=size, title=heading)


def _pair(view: _View, size: int) -> list[Any]:
    plane = _Plane.of(view.true)
    score = "" if view.r2 is None else f", R² {view.r2:.4f}"
    return [
        _panel(view.title, plane, view, view.true, size),
        _panel(f"decoded{score}", plane, view, view.decoded, size),
    ]


def simplex_plot(result: BeliefsResult, width: int) -> Any:
    """The true beliefs beside the decoded ones; or above them, if there are several simplices."""
    views = _views(result)[:BELIEF_PANELS]
    if len(views) == 1 or width <= NARROW:
        panels = [panel for view in views for panel in _pair(view, width // 2)]
        return alt.concat(*panels, columns=2, spacing=4)
    size = width // max(3, len(views))
    return alt.hconcat(*(alt.vconcat(*_pair(view, size), spacing=4) for view in views), spacing=4)


def simplex_strip(results: Mapping[Any, BeliefsResult], width: int) -> Any:
    """The true beliefs, and then the decoded ones at each step. Of a kernel, its first row."""
    first = next(iter(results.values()))
    if any(each.columns != first.columns for each in results.values()):
        raise InputError("To share a figure, the results must be from one source.")
    true = _views(first)[0]
    plane = _Plane.of(true.true)
    columns = panel_columns(width) + 1
    gap = "\n" if width <= NARROW else ", "
    size = width // columns
    panels = [_panel(true.title, plane, true, true.true, size)]
    for step, each in results.items():
        title = f"step {step:,}" if isinstance(step, int) else str(step)
        lines = f"{title}{gap}R² {each.r2.value:.4f}".splitlines()
        view = _views(each)[0]
        panels.append(_panel(lines, plane, view, view.decoded, size))
    return alt.concat(*panels, columns=columns, spacing=4)


def beliefs_frame(result: BeliefsResult) -> pd.DataFrame:
    """The first of the held-out beliefs, true and decoded, with a row for each token."""
    sequences, length, size = result.true.shape
    kept = min(sequences * length, max(1, LISTED_BELIEF_NUMBERS // size))
    sequence, position = np.divmod(np.arange(kept), length)
    tables = [
        pd.DataFrame(beliefs.reshape(-1, size)[:kept], columns=result.columns).add_prefix(prefix)
        for prefix, beliefs in (("true ", result.true), ("decoded ", result.decoded))
    ]
    return pd.concat([pd.DataFrame({"sequence": sequence, "position": position}), *tables], axis=1)


def readouts_plot(result: BeliefsResult, width: int) -> Any:
    """The R² of each read-out of the beliefs, and of the nulls."""
    frame = result.to_frame()
    scale = alt.Scale(domain=[False, True], range=[PATHS["attention"], "#BBBBBB"])
    colour = alt.Color("is_null:N", scale=scale, legend=None)
    category = alt.Y("from:N", sort=list(frame["from"]), title=None, axis=SITE_AXIS)
    layers = bars_with_intervals("r2", "held-out R²; grey bars are nulls", category, colour)
    return alt.layer(*layers, data=frame).properties(width=width - 60, height=alt.Step(22))

"""A circuit as a diagram: tokens at the bottom, logits at the top."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from math import atan2, degrees
from typing import Any

import altair as alt
import pandas as pd

from interp.figures.marks import at_pixels
from interp.figures.style import INK, PATHS
from probes.causal import CircuitResult, Edge
from probes.models import Part

# In pixels.
_ROW_HEIGHT = 92
_BOX_HEIGHT = 36
_WIDEST_BOX = 180
_NARROWEST_BOX = 66
_STREAM_X = 40
_MARGIN = 16
_LANE_WIDTH = 7

_ARROWHEAD = {"shape": "triangle", "filled": True, "opacity": 1}
CHANNELS = {"q": "queries", "k": "keys", "v": "values"}

Point = tuple[float, float]


def circuit_diagram(result: CircuitResult, width: int, roles: Mapping[str, str] = {}) -> Any:
    """Draw a circuit. `roles` has a few words for each head, by its name, such as "head 1.0"."""
    edges = [edge for edge in result.edges if str(edge) in result.without]
    rows = _rows(result, edges)
    most_boxes = max(map(len, rows), default=1)
    width = max(min(width + 50, 420), 2 * _STREAM_X + _NARROWEST_BOX * most_boxes)
    height = _ROW_HEIGHT * max(len(rows), 1) + 4 * _MARGIN
    places = {}
    boxes = []
    for level, row in enumerate(rows):
        y = height - 2 * _MARGIN - _ROW_HEIGHT * (level + 0.5)
        room = (width - 2 * _STREAM_X) / len(row)
        half = min(room - 6, _WIDEST_BOX) / 2
        for index, node in enumerate(row):
            x = 2 * _STREAM_X + room * (index + 0.5)
            places[node] = (x, y)
            label = str(node).replace("mlp", "MLP")
            lift = 0
            if half > 50 and roles.get(str(node)):
                label += f"\n{roles[str(node)]}"
                lift = -3
            boxes.append((x, y, x - half, x + half, node.kind == "head", label, lift))
    frame = pd.DataFrame(boxes, columns=["x", "y", "left", "right", "is_head", "label", "lift"])
    frame["top"] = frame["y"] - _BOX_HEIGHT / 2
    frame["foot"] = frame["top"] + _BOX_HEIGHT
    layers = [*_stream(frame, height), *_arrows(edges, places, width), *_boxes(frame)]
    return alt.layer(*layers).properties(width=width, height=height)


def _rows(result: CircuitResult, edges: Sequence[Edge]) -> list[list[Part]]:
    """The members to draw, from the bottom up. Of a large circuit, only those tested alone."""
    ends = {end for edge in edges for end in (edge.sender, edge.receiver)}
    nodes = [Part.from_head(head) for head in result.heads] + [Part("mlp", i) for i in result.mlps]
    nodes = [node for node in nodes if node in ends or str(node) in result.without]
    nodes.sort(key=lambda node: (node.layer, node.kind, node.head))
    return [list(row) for _, row in groupby(nodes, key=lambda node: (node.layer, node.kind))]


def _stream(boxes: pd.DataFrame, height: float) -> list[Any]:
    """The skip paths, which are never cut, and each member's tie to them."""
    line = pd.DataFrame({"x": _STREAM_X, "y": [_MARGIN * 2, height - _MARGIN * 1.5]})
    ends = line.assign(y=[_MARGIN / 2, height - _MARGIN / 2], label=["logits", "tokens"])
    side = pd.DataFrame({"x": [_STREAM_X - 14], "y": [height / 2], "label": ["residual stream"]})
    ties = at_pixels(boxes.assign(stream=_STREAM_X)).encode(x2=alt.X2("stream:Q"))
    return [
        ties.mark_rule(color=PATHS["skip"], strokeWidth=1.5),
        at_pixels(line).mark_line(color=PATHS["skip"], strokeWidth=5),
        at_pixels(line[:1]).mark_point(**_ARROWHEAD, size=300, color=PATHS["skip"]),
        at_pixels(ends).mark_text(fontSize=13, fontWeight="bold").encode(text=alt.Text("label:N")),
        at_pixels(side).mark_text(fontSize=12, angle=270).encode(text=alt.Text("label:N")),
    ]


def _arrows(edges: Sequence[Edge], places: Mapping[Part, Point], right: float) -> list[Any]:
    """One arrow for each pair of members, named by the inputs that it feeds."""
    pairs: dict[tuple[Part, Part], list[str]] = {}
    for edge in sorted(edges, key=lambda edge: list(CHANNELS).index(edge.channel)):
        pairs.setdefault((edge.sender, edge.receiver), []).append(edge.channel)
    points = []
    tips = []
    labels = []
    lanes = 0
    for index, ((sender, receiver), channels) in enumerate(pairs.items()):
        x0, y0 = places[sender]
        x1, y1 = places[receiver]
        y0 -= _BOX_HEIGHT / 2
        y1 += _BOX_HEIGHT / 2 + 5
        if y0 - y1 < _ROW_HEIGHT:
            route = [(x0, y0), (x1 + (x0 - x1) / 8, y1)]
            label_at = ((x0 + route[1][0]) / 2, (y0 + y1) / 2)
        else:
            # It passes over a row, so it takes a lane of its own, to the right of all the boxes.
            lanes += 1
            lane = right + _LANE_WIDTH * lanes
            shift = 3 * (lanes % 6)
            over = y0 - 7 - shift
            under = y1 + 8 + shift
            route = [(x0 + 24, y0), (x0 + 24, over), (lane, over), (lane, under)]
            route += [(x1 + 28, under), (x1 + 28, y1)]
            # Lanes that leave one row lie close together, so their labels stand side by side.
            label_at = (right - 18 - 5 * shift, over - 7)
        points += [(index, place, *point) for place, point in enumerate(route)]
        (x, y), (tip_x, tip_y) = route[-2:]
        tips.append((tip_x, tip_y, degrees(atan2(tip_x - x, y - tip_y)) % 360))
        names = [CHANNELS[each] if len(pairs) == 1 else each.upper() for each in channels]
        labels.append((*label_at, ", ".join(names)))
    paths = at_pixels(pd.DataFrame(points, columns=["arrow", "place", "x", "y"]))
    heads = at_pixels(pd.DataFrame(tips, columns=["x", "y", "angle"]))
    words = at_pixels(pd.DataFrame(labels, columns=["x", "y", "label"])).encode(
        text=alt.Text("label:N")
    )
    angle = alt.Angle("angle:Q", scale=None)
    return [
        paths.mark_line(color=INK, strokeWidth=1.5).encode(
            detail=alt.Detail("arrow:N"), order=alt.Order("place:Q")
        ),
        heads.mark_point(**_ARROWHEAD, color=INK, size=110).encode(angle),
        words.mark_text(align="left", dx=6, fontSize=12, fontStyle="italic"),
    ]


def _boxes(frame: pd.DataFrame) -> list[Any]:
    fill = alt.condition("datum.is_head", alt.value(PATHS["attention"]), alt.value(PATHS["MLP"]))
    ink = alt.condition("datum.is_head", alt.value("white"), alt.value(INK))
    boxes = at_pixels(frame, "left", "top").mark_rect(cornerRadius=6)
    lifted = frame.assign(y=frame["y"] + 2 * frame["lift"])
    inside = alt.expr("datum.right - datum.left - 4")
    words = at_pixels(lifted).mark_text(fontSize=12, lineBreak="\n", limit=inside)
    return [
        boxes.encode(x2=alt.X2("right:Q"), y2=alt.Y2("foot:Q"), color=fill),
        words.encode(text=alt.Text("label:N"), color=ink),
    ]

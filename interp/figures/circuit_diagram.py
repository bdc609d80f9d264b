"""A circuit as a diagram: tokens at the bottom, logits at the top."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from math import atan2, degrees
from typing import Any

import altair as alt
import pandas as pd

from interp.figures.style import INK, PATHS
from probes.causal import CircuitResult, Edge
from probes.models import Part

_ROW, _BOX, _STREAM, _MARGIN = 92, 36, 40, 16
_WIDEST_BOX, _NARROWEST_BOX = 150, 66
_LANE = 7
CHANNELS = {"q": "queries", "k": "keys", "v": "values"}

Point = tuple[float, float]


def circuit_diagram(result: CircuitResult, width: int, roles: Mapping[str, str] = {}) -> Any:
    """`roles` has a few words for each head, by its name, such as "head 1.0"."""
    edges = [edge for edge in result.edges if str(edge) in result.without]
    ends = {end for edge in edges for end in (edge.sender, edge.receiver)}
    nodes = [Part("head", *head) for head in result.heads] + [Part("mlp", i) for i in result.mlps]
    # Of a large circuit, only the members that were tested alone.
    nodes = [node for node in nodes if node in ends or str(node) in result.without]
    nodes.sort(key=lambda node: (node.layer, node.kind, node.head))
    rows = [list(row) for _, row in groupby(nodes, key=lambda node: (node.layer, node.kind))]
    width = max(min(width + 50, 420), 2 * _STREAM + _NARROWEST_BOX * max(map(len, rows), default=1))
    height = _ROW * max(len(rows), 1) + 4 * _MARGIN
    places, boxes = {}, []
    for level, row in enumerate(rows):
        y, room = height - 2 * _MARGIN - _ROW * (level + 0.5), (width - 2 * _STREAM) / len(row)
        for index, node in enumerate(row):
            places[node] = x, _ = 2 * _STREAM + room * (index + 0.5), y
            half = min(room - 6, _WIDEST_BOX) / 2
            role = roles.get(str(node), "") if half > 50 else ""
            label = f"{str(node).replace('mlp', 'MLP')}\n{role}".strip()
            boxes.append((x, y, x - half, x + half, node.kind == "head", label, -3 * bool(role)))
    columns = ["x", "y", "left", "right", "is_head", "label", "lift"]
    frame = pd.DataFrame(boxes, columns=columns).eval(f"top = y - {_BOX / 2}\nfoot = top + {_BOX}")
    layers = [*_stream(frame, height), *_arrows(edges, places, width), *_boxes(frame)]
    return alt.layer(*layers).properties(width=width, height=height)


def _at(frame: pd.DataFrame, x: str = "x", y: str = "y") -> Any:
    return alt.Chart(frame).encode(alt.X(f"{x}:Q", scale=None), alt.Y(f"{y}:Q", scale=None))


def _stream(boxes: pd.DataFrame, height: float) -> list[Any]:
    """The skip paths, which are never cut, and each member's tie to them."""
    line = pd.DataFrame({"x": _STREAM, "y": [_MARGIN * 2, height - _MARGIN * 1.5]})
    ends = line.assign(y=[_MARGIN / 2, height - _MARGIN / 2], label=["logits", "tokens"])
    side = pd.DataFrame({"x": [_STREAM - 14], "y": [height / 2], "label": ["residual stream"]})
    ties = _at(boxes.assign(stream=_STREAM)).encode(x2="stream:Q")
    return [
        ties.mark_rule(color=PATHS["skip"], strokeWidth=1.5),
        _at(line).mark_line(color=PATHS["skip"], strokeWidth=5),
        _at(line[:1]).mark_point(
            shape="triangle", filled=True, opacity=1, size=300, color=PATHS["skip"]
        ),
        _at(ends).mark_text(fontSize=13, fontWeight="bold").encode(text="label:N"),
        _at(side).mark_text(fontSize=12, angle=270).encode(text="label:N"),
    ]


def _arrows(edges: Sequence[Edge], places: Mapping[Part, Point], right: float) -> list[Any]:
    """One arrow for each pair of members, named by the inputs that it feeds."""
    pairs: dict[tuple[Part, Part], list[str]] = {}
    for edge in sorted(edges, key=lambda edge: list(CHANNELS).index(edge.channel)):
        pairs.setdefault((edge.sender, edge.receiver), []).append(edge.channel)
    points, tips, labels, lanes = [], [], [], 0
    for index, ((sender, receiver), channels) in enumerate(pairs.items()):
        (x0, y0), (x1, y1) = places[sender], places[receiver]
        y0, y1 = y0 - _BOX / 2, y1 + _BOX / 2 + 5
        if y0 - y1 < _ROW:
            route = [(x0, y0), (x1 + (x0 - x1) / 8, y1)]
            label = (x0 + route[1][0]) / 2, (y0 + y1) / 2
        else:
            # It passes over a row, so it takes a lane of its own, to the right of all the boxes.
            lanes += 1
            lane, shift = right + _LANE * lanes, 3 * (lanes % 6)
            over, under = y0 - 7 - shift, y1 + 8 + shift
            route = [(x0 + 24, y0), (x0 + 24, over), (lane, over), (lane, under)]
            route += [(x1 + 28, under), (x1 + 28, y1)]
            label = lane - 40, over - 7
        points += [(index, place, *point) for place, point in enumerate(route)]
        (x, y), (x1, y1) = route[-2:]
        tips.append((x1, y1, degrees(atan2(x1 - x, y - y1)) % 360))
        names = map(CHANNELS.get, channels) if len(pairs) == 1 else map(str.upper, channels)
        labels.append((*label, ", ".join(map(str, names))))
    paths = _at(pd.DataFrame(points, columns=["arrow", "place", "x", "y"]))
    heads = _at(pd.DataFrame(tips, columns=["x", "y", "angle"]))
    words = _at(pd.DataFrame(labels, columns=["x", "y", "label"])).encode(text="label:N")
    line = paths.mark_line(color=INK, strokeWidth=1.5)
    tip = heads.mark_point(shape="triangle", filled=True, opacity=1, color=INK, size=110)
    return [
        line.encode(detail="arrow:N", order="place:Q"),
        tip.encode(alt.Angle("angle:Q", scale=None)),
        words.mark_text(align="left", dx=6, fontSize=12, fontStyle="italic"),
    ]


def _boxes(frame: pd.DataFrame) -> list[Any]:
    fill = alt.condition("datum.is_head", alt.value(PATHS["attention"]), alt.value(PATHS["MLP"]))
    ink = alt.condition("datum.is_head", alt.value("white"), alt.value(INK))
    boxes = _at(frame, "left", "top").mark_rect(cornerRadius=6)
    words = _at(frame.eval("y = y + 2 * lift")).mark_text(fontSize=12, lineBreak="\n")
    return [
        boxes.encode(x2="right:Q", y2="foot:Q", color=fill),
        words.encode(text="label:N", color=ink),
    ]

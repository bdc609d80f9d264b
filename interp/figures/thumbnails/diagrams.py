"""Small diagrams: what a formula matches, a circuit, and a hidden machine."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from interp.figures.circuit_diagram import CHANNELS
from interp.figures.formula_plots import lag_table
from interp.figures.machine_plots import Matrices, lay_out
from interp.figures.style import INK, PATHS, colour_of
from interp.figures.thumbnails.sketch import FAINT, GREY, HEIGHT, WIDTH, Sketch, fits
from probes.behaviour import ClosedForm
from probes.causal import CircuitResult
from probes.models import Part

_MOST_COUNTERS = 3
_MOST_ARROWS = 12
_NODE = 10


def formula(form: ClosedForm, verb: str) -> str:
    """The present above an earlier place. A lag is as dark as a mismatch there costs.

    `verb` says what becomes of the token that followed, as in "counted".
    """
    sketch = Sketch(f"Where the dark tokens match the present, the token that followed is {verb}")
    weights = lag_table(form).pivot(index="counter", columns="lag", values="lost")
    weights = weights.loc[list(form.betas)[:_MOST_COUNTERS]]
    right = WIDTH - 58
    width = min((right - 44) / len(weights.columns), 26)
    height = 26 if len(weights) == 1 else 50 / len(weights)

    def tokens(top: float, shades: Mapping[int, float], colour: str) -> None:
        for lag, shade in shades.items():
            corner = right - lag * width + top * 1j
            size = width + (height - 2) * 1j
            sketch.box(corner, size, colour, fill_opacity=min(shade, 1), stroke=FAINT)

    for row, (counter, shades) in enumerate(weights.iterrows()):
        top = 16 + row * height
        tokens(top, shades.to_dict(), colour_of(str(counter)))
        sketch.box(right + 4 + top * 1j, 24 + (height - 2) * 1j, PATHS["MLP"])
    foot = 16 + len(weights) * height
    now = HEIGHT - 18 - height
    first = colour_of(weights.index[0]) if len(weights) == 1 else GREY
    tokens(now, weights.max().to_dict(), first)
    sketch.box(right + 4 + now * 1j, 24 + (height - 2) * 1j, "white", stroke=INK)
    sketch.text(right + 16 + (now + height / 2 - 1) * 1j, "?")
    sketch.arrow([right + 16 + foot * 1j, right + 16 + (now - 3) * 1j])
    sketch.text(right + 16 + 7j, verb)
    rule = "must match" if weights.to_numpy().any() else "need not match"
    sketch.text(right - 2 + (foot + now) / 2 * 1j, rule, "end")
    start = right - len(weights.columns) * width - 5
    sketch.text(start + (16 + foot) / 2 * 1j, "earlier", "end", GREY)
    sketch.text(start + (now + height / 2) * 1j, "now", "end", GREY)
    sketch.text(start + (HEIGHT - 9) * 1j, "lag", "end", GREY)
    for lag in weights.columns[:: int(np.ceil(15 / width))]:
        sketch.text(right - (lag - 0.5) * width + (HEIGHT - 9) * 1j, str(lag), colour=GREY)
    return sketch.svg


def circuit(result: CircuitResult, roles: Mapping[str, str]) -> str:
    """The members by layer, beside the residual stream. `roles` are by name, as in "head 1.0"."""
    sketch = Sketch("The circuit, from the tokens at the bottom to the logits at the top")
    members = [*map(Part.from_head, result.heads), *(Part("mlp", i) for i in result.mlps)]
    rows = defaultdict(list)
    for member in sorted(members, key=lambda each: (each.layer, each.kind, each.head)):
        rows[member.layer].append(member)
    stream = 20
    left = 44
    margin = 0 if len(rows) <= 4 else 14
    pitch = (HEIGHT - 2 * margin) / max(len(rows), 1)
    height = min(pitch * 0.55, 30)
    sketch.arrow([stream + (HEIGHT - 14) * 1j, stream + 15j], PATHS["skip"], stroke_width=3)
    sketch.text(stream + 6j, "logits", colour=GREY)
    sketch.text(stream + (HEIGHT - 6) * 1j, "tokens", colour=GREY)
    if not members:
        sketch.text(left + HEIGHT / 2 * 1j, "no head or MLP is needed", "start")
    width = (WIDTH - left) / max(map(len, rows.values()), default=1)
    places = {}
    for level, row in enumerate(rows.values()):
        y = HEIGHT - margin - pitch * (level + 0.5)
        sketch.line([stream + y * 1j, left + width * (len(row) - 0.5) + y * 1j], PATHS["skip"])
        for index, member in enumerate(row):
            places[member] = left + width * (index + 0.5) + y * 1j
            size = width * 0.92 + height * 1j
            _member(sketch, member, places[member], size, roles.get(str(member), ""))
    if result.minimal:
        _edges(sketch, result, places, height)
    return sketch.svg


def _member(sketch: Sketch, member: Part, middle: complex, size: complex, role: str) -> None:
    is_head = member.kind == "head"
    sketch.box(middle - size / 2, size, PATHS["attention" if is_head else "MLP"], rx=3)
    ink = "white" if is_head else INK
    name = str(member).replace("mlp", "MLP")
    if not fits(name, size.real):
        name = name.removeprefix("head ").partition(" ")[0]
    if role and fits(role, size.real) and size.imag >= 26:
        sketch.text(middle - 6j, name, colour=ink)
        sketch.text(middle + 6j, role, colour=ink)
    elif fits(name, size.real) and size.imag >= 11:
        sketch.text(middle, name, colour=ink)


def _edges(
    sketch: Sketch, result: CircuitResult, places: Mapping[Part, complex], height: float
) -> None:
    """The edges between layers, if those are few. One alone is named by the inputs it feeds."""
    inputs = defaultdict(list)
    for edge in result.edges:
        if edge.sender in places and edge.receiver in places:
            inputs[edge.sender, edge.receiver].append(CHANNELS[edge.channel])
    if len(inputs) > _MOST_ARROWS:
        return
    for (sender, receiver), channels in inputs.items():
        start = places[sender] - height / 2 * 1j
        end = places[receiver] + (height / 2 + 1) * 1j
        sketch.arrow([start, end])
        if len(inputs) == 1:
            sketch.text((start + end) / 2 + 7, ", ".join(channels), "start", room=90)


def machine(matrices: Matrices) -> str:
    """The hidden states, and an arrow for each likely move, as thick as it is likely."""
    size = matrices.shape[1]
    sketch = Sketch(f"The machine that it believes in, with {size} hidden states")
    places, routes = lay_out(matrices, (WIDTH + HEIGHT * 1j) / 2, HEIGHT / 2 - 24, _NODE)
    points = np.concatenate([places, *routes.values()])
    shift = (HEIGHT - points.imag.min() - points.imag.max()) / 2 * 1j
    moves = matrices.sum(0)
    for move, route in routes.items():
        sketch.arrow(route + shift, GREY, stroke_width=0.6 + 2 * moves[move])
    for state, place in enumerate(places + shift):
        sketch.disc(place, _NODE, PATHS["attention"])
        sketch.text(place, str(state), colour="white")
    return sketch.svg

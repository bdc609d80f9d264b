"""A hidden machine as a diagram, what each further state adds, and when the states were learnt."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import altair as alt
import numpy as np
import pandas as pd
from jaxtyping import Complex, Float

from interp.figures.caps import MACHINE_ARROWS, MACHINE_FAINTEST, MACHINE_TOKENS
from interp.figures.marks import at_pixels, band_and_line, placeholder, rule_at, step_axis
from interp.figures.style import CATEGORIES, INK, PATHS, legend_above, series_scale
from probes.behaviour import TOLD_APART, MachineResult, SeparationResult
from probes.core import columns

Matrices: TypeAlias = Float[np.ndarray, "token hidden hidden"]
_Route: TypeAlias = Complex[np.ndarray, " point"]

# In pixels.
_LARGEST = 440
_NODE = 15
_MARGIN = 42
_LINE = 12
_ROOM = 44

_BEND = 0.13
_LOOP = 10 / 3
"""In radii of a node."""
_GREY = "#888888"
_LEAST_LEFT = 1e-8
_LONGEST_LABEL = 8
_ALONG = np.linspace(0, 1, 41)


def machine_plot(result: MachineResult, width: int) -> Any:
    """The machine, if there is one, beside what each size explains."""
    sizes = sizes_plot(result, width // 2 - 60)
    if result.matrices is None:
        return sizes
    return diagram(result.matrices, result.labels, width // 2 + 40) | sizes


def emissions_on_arrival(matrices: Matrices) -> Float[np.ndarray, "hidden token"] | None:
    """Each state's law of tokens, if a token depends only on the state that is moved to."""
    arrivals = matrices.sum(1)
    laws = arrivals / arrivals.sum(0).clip(min=np.finfo(float).tiny)
    if np.allclose(matrices, matrices.sum(0) * laws[:, None], atol=1e-4):
        return laws.T
    return None


def lay_out(
    matrices: Matrices, centre: complex, radius: float, node: float
) -> tuple[Complex[np.ndarray, " hidden"], dict[tuple[int, int], _Route]]:
    """The states' places on a circle, and a route for each likely move, between nodes' edges."""
    size = matrices.shape[1]
    moves = matrices.sum(0)
    outwards = np.empty(size, complex)
    turns = np.arange(size) / size - (0.25 if size > 2 else 0.5)
    outwards[_tour(moves)] = np.exp(2j * np.pi * turns)
    places = centre + radius * outwards
    pairs = [(i, j) for i in range(size) for j in range(size)]
    pairs.sort(key=lambda move: -moves[move])
    drawn = [move for move in pairs[:MACHINE_ARROWS] if moves[move] >= MACHINE_FAINTEST]
    routes = {}
    for i, j in drawn:
        bend = _BEND if (j, i) in drawn else 0
        route = _arc(places[i], places[j], bend)
        if i == j:
            route = _loop(places[i], _LOOP * node * outwards[i])
        is_clear = (abs(route - places[i]) > node) & (abs(route - places[j]) > 1.25 * node)
        # Neighbours in a small, crowded circle leave no room for an arrow.
        if is_clear.sum() > 1:
            routes[i, j] = route[is_clear]
    return places, routes


def diagram(matrices: Matrices, labels: Sequence[str], width: int) -> Any:
    """States on a circle, and an arrow for each likely move."""
    side = min(width + 40, _LARGEST)
    height = side if matrices.shape[1] > 2 else side // 2
    places, by_move = lay_out(matrices, (side + height * 1j) / 2, side / 2 - _MARGIN, _NODE)
    moves = matrices.sum(0)
    drawn = list(by_move)
    routes = list(by_move.values())
    paths = pd.DataFrame(
        {"arrow": arrow, "place": place, "x": point.real, "y": point.imag, "chance": moves[move]}
        for arrow, (move, route) in enumerate(zip(drawn, routes, strict=True))
        for place, point in enumerate(route)
    )
    if emissions_on_arrival(matrices) is None:
        texts = [_law(matrices[:, i, j], labels) for i, j in drawn]
    else:
        texts = [f"{moves[move]:.2f}" for move in drawn]
    layers = [*_arrows(paths, routes), *_labels(texts, routes), *_nodes(places)]
    return alt.layer(*layers).properties(width=side, height=height)


def _tour(moves: Float[np.ndarray, "hidden hidden"]) -> list[int]:
    """Each state next to the one that it trades most with, so that few arrows cross."""
    ties = moves + moves.T
    order = [0]
    while len(order) < len(moves):
        rest = [state for state in range(len(moves)) if state not in order]
        order.append(rest[ties[order[-1], rest].round(2).argmax()])
    return order


def _arc(start: complex, end: complex, bend: float) -> _Route:
    """Bent to one side, so that an arrow back has the other."""
    return start + (end - start) * (_ALONG - 4j * bend * _ALONG * (1 - _ALONG))


def _loop(place: complex, reach: complex) -> _Route:
    turn = (_ALONG - 0.5) * np.pi / 2
    return place + reach * np.cos(2 * turn) * np.exp(1j * turn)


def _law(chances: Float[np.ndarray, " token"], labels: Sequence[str]) -> str:
    shown = [s for s in np.argsort(-chances)[:MACHINE_TOKENS] if chances[s] >= chances.max() / 10]
    return "\n".join(f"{labels[s][:_LONGEST_LABEL]}: {chances[s]:.2f}" for s in sorted(shown))


def _arrows(paths: pd.DataFrame, routes: Sequence[_Route]) -> list[Any]:
    scale = alt.Scale(domain=[0, 1], range=[0.7, 3.5])
    thickness = alt.StrokeWidth("chance:Q", scale=scale, legend=None)
    lines = at_pixels(paths).mark_line(color=_GREY)
    tips = np.array([route[-1] for route in routes])
    angles = np.angle(tips - [route[-2] for route in routes], deg=True) + 90
    heads = at_pixels(pd.DataFrame({"x": tips.real, "y": tips.imag, "angle": angles % 360}))
    heads = heads.mark_point(shape="triangle", filled=True, opacity=1, color=_GREY, size=90)
    return [
        lines.encode(thickness, detail=alt.Detail("arrow:N"), order=alt.Order("place:Q")),
        heads.encode(alt.Angle("angle:Q", scale=None)),
    ]


def _labels(texts: Sequence[str], routes: Sequence[_Route]) -> list[Any]:
    """Each on its arrow, where that is furthest from the other arrows and the labels so far."""
    spots: list[complex] = []
    for route in routes:
        middle = route[len(route) // 4 : -len(route) // 4]
        arrows = np.concatenate([[np.inf], *(other for other in routes if other is not route)])
        from_arrows = abs(middle[:, None] - arrows).min(1).clip(max=_ROOM / 2)
        from_labels = abs(middle[:, None] - [np.inf, *spots]).min(1).clip(max=_ROOM)
        from_centre = abs(middle - route[len(route) // 2])
        spots.append(middle[(from_labels + from_arrows - from_centre / 10).argmax()])
    frame = pd.DataFrame({"x": np.real(spots), "y": np.imag(spots), "text": texts})
    frame["y"] -= _LINE / 2 * frame["text"].str.count("\n")
    words = at_pixels(frame).encode(text=alt.Text("text:N"))
    font: dict[str, Any] = {"fontSize": 12, "lineBreak": "\n", "lineHeight": _LINE}
    return [
        words.mark_text(**font, stroke="white", strokeWidth=5, strokeJoin="round"),
        words.mark_text(**font, color=INK),
    ]


def _nodes(places: Complex[np.ndarray, " hidden"]) -> list[Any]:
    nodes = at_pixels(
        pd.DataFrame({"x": places.real, "y": places.imag, "state": range(len(places))})
    )
    return [
        nodes.mark_circle(size=(2 * _NODE) ** 2, color=PATHS["attention"], opacity=1),
        nodes.mark_text(fontSize=14, fontWeight="bold", color="white").encode(
            text=alt.Text("state:N")
        ),
    ]


def sizes_plot(result: MachineResult, width: int) -> Any:
    """The share of the model that is left by the best machine of each size."""
    frame = result.to_frame()
    if frame.empty:
        return placeholder("The model ignores the tokens.", width)
    for name, end in (("left", ""), ("left_low", "_high"), ("left_high", "_low")):
        frame[name] = (1 - frame[f"explained{end}"]).clip(lower=_LEAST_LEFT)
    across = alt.X("states:O", title="hidden states", axis=alt.Axis(labelAngle=0))
    base = alt.Chart(frame).encode(across, color=alt.value(CATEGORIES[2]))
    axis = alt.Axis(format="~g", tickCount=4)
    options: dict[str, Any] = {
        "scale": alt.Scale(type="log", nice=False, padding=12),
        "axis": axis,
        "title": "share of the model left",
    }
    curve = band_and_line(base, "left", "left_", point=True, **options)
    ring = base.transform_filter("datum.chosen").mark_point(size=220, strokeWidth=2)
    return alt.layer(*curve, ring.encode(y=alt.Y("left:Q"))).properties(width=width, height=200)


def separations_frame(by_step: Mapping[int, SeparationResult]) -> pd.DataFrame:
    """Each state's least separation from another, at each step."""
    return pd.DataFrame(
        {"step": step, "state": f"state {state}", **columns(least, "separation")}
        for step, each in by_step.items()
        for state, least in each.by_state.items()
    )


def separations_plot(by_step: Mapping[int, SeparationResult], width: int) -> Any:
    """A curve over training for each hidden state."""
    frame = separations_frame(by_step)
    if frame.empty:
        return placeholder("The batch cannot tell any two states apart.", width)
    colour = alt.Color("state:N", scale=series_scale(frame["state"]), legend=legend_above(width))
    base = alt.Chart().encode(step_axis(list(by_step)), colour)
    scale = alt.Scale(domain=[-0.25, 1.25], clamp=True, nice=False)
    title = "separation from the nearest state"
    curves = band_and_line(base, "separation", "separation_", 0.15, True, scale=scale, title=title)
    return alt.layer(*curves, rule_at(y=TOLD_APART), data=frame).properties(width=width, height=220)

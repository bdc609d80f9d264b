"""Small pictures of numbers: bars, curves and grids."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from interp.figures.labels import short_labels
from interp.figures.phase_plot import phase_spans
from interp.figures.style import INK, PATHS, colour_of
from interp.figures.thumbnails.sketch import FAINT, GREY, HEIGHT, WIDTH, Sketch, fits
from probes.causal import SHARE_THRESHOLD, RelianceResult
from probes.heads import InductionResult
from probes.readouts import CountsResult
from probes.timelines import Timeline

_MOST_BARS = 6
_TOP = 18
_FOOT = HEIGHT - 16
_TITLE = WIDTH / 2 + 7j
_DASHED = {"stroke_dasharray": "3 3"}


@dataclass(frozen=True)
class Bar:
    """A named value. A bar is attention's purple unless it has a colour of its own."""

    name: str
    value: float
    colour: str = PATHS["attention"]


def bars(title: str, every: Sequence[Bar], full: float | None = 1, spec: str = "z.2f") -> str:
    """The first few bars, each with its value. A bar is longest at `full`, or at the largest."""
    shown = every[:_MOST_BARS]
    full = full or max(bar.value for bar in shown) or 1
    left = 100
    longest = WIDTH - left - 36
    height = min((HEIGHT - _TOP) / len(shown), 28)
    sketch = Sketch(title)
    sketch.text(_TITLE, title, colour=GREY)
    for row, bar in enumerate(shown):
        start = left + (_TOP + height * (row + 0.5)) * 1j
        length = longest * float(np.clip(bar.value / full, 0, 1))
        sketch.text(start - 4, bar.name, "end", room=left - 2)
        sketch.box(start - 0.35j * height, length + 0.7j * height, bar.colour)
        sketch.text(start + length + 3, format(bar.value, spec), "start")
    sketch.line([left + _TOP * 1j, left + (_TOP + height * len(shown)) * 1j], GREY)
    return sketch.svg


def counts(result: CountsResult) -> str:
    """How well the table of counts is read from the best site, and from its nulls."""
    best = result.best
    read = [Bar(best.site, best.r2.value), Bar("the nulls", best.together.value, FAINT)]
    return bars("R² of the counts, read from", read)


def reliance(result: RelianceResult) -> str:
    """For each layer, the share of the gain that is lost without attention and the skip path."""
    sketch = Sketch("The share of the gain that is lost without each path, by layer")
    sketch.text(2 + 7j, "lost without", "start", GREY)
    sketch.text(70 + 7j, "■ attention", "start", PATHS["attention"])
    sketch.text(136 + 7j, "■ skip path", "start", PATHS["skip"])
    left = 34
    tallest = _FOOT - _TOP - 6
    room = (WIDTH - left) / len(result.layers)
    width = min(room * 0.4, 26)
    for index, layer in enumerate(result.layers):
        middle = left + room * (index + 0.5) + _FOOT * 1j
        sides = {"attention": (-width, layer.attention_share), "skip": (0, layer.skip_share)}
        for path, (shift, share) in sides.items():
            height = tallest * float(np.clip(float(share or 0), 0.01, 1))
            sketch.box(middle + shift - height * 1j, width + height * 1j, PATHS[path])
        name = f"layer {layer.layer}"
        if fits(name, room):
            sketch.text(middle + 9j, name)
        elif index % int(np.ceil(16 / room)) == 0:
            sketch.text(middle + 9j, str(layer.layer))
    for level, name in {0: "none", SHARE_THRESHOLD: "half", 1: "all"}.items():
        start = left + (_FOOT - tallest * level) * 1j
        sketch.text(start - 4, name, "end", GREY)
        if level == SHARE_THRESHOLD:
            sketch.line([start, start + WIDTH - left], INK, **_DASHED)
    return sketch.svg


def _across(steps: Sequence[float], ends: Sequence[int]) -> list[float]:
    """Pixels, on the square-root scale that the large figures have."""
    return np.interp(np.sqrt(steps), np.sqrt([ends[0], ends[-1]]), [2, WIDTH - 2]).tolist()


def _curve(sketch: Sketch, steps: Sequence[int], values: Sequence[float], name: str) -> None:
    heights = np.interp(values, [min(values), max(values)], [_FOOT - 6, _TOP + 6])
    points = np.array(_across(steps, steps)) + 1j * heights
    sketch.line(points, stroke_width=2)
    sketch.text(2 + (_FOOT + 9) * 1j, f"step {steps[0]:,}", "start", GREY)
    sketch.text(WIDTH - 2 + (_FOOT + 9) * 1j, f"{steps[-1]:,}", "end", GREY)
    sketch.text(WIDTH / 2 + (_FOOT + 9) * 1j, name, room=WIDTH / 2)


def curve(name: str, by_step: Mapping[int, float]) -> str:
    """One number over training."""
    values = list(by_step.values())
    sketch = Sketch(f"{name} over training")
    sketch.text(_TITLE, f"between {min(values):.3g} and {max(values):.3g}", colour=GREY)
    _curve(sketch, list(by_step), values, name)
    return sketch.svg


def phases(timeline: Timeline, names: Sequence[str]) -> str:
    """The loss over training, on the phases. The last phase is always named."""
    sketch = Sketch(f"The loss over training, in the phases {', '.join(names)}")
    free_until = float(WIDTH)
    for span in phase_spans(timeline, names)[::-1].itertuples():
        start, end = _across([span.step, span.end], timeline.steps)
        colour = colour_of(span.strategy)
        size = max(end - start, 2) + (_FOOT - _TOP) * 1j
        sketch.box(start + _TOP * 1j, size, colour, opacity=0.3)
        half = 2.8 * len(span.name)
        middle = max(min((start + end) / 2, free_until - half), half)
        if middle + half <= free_until and middle + half > start and middle - half < end:
            sketch.text(middle + 7j, span.name)
            free_until = middle - half - 3
    _curve(sketch, timeline.steps, [loss.value for loss in timeline.loss], "loss")
    return sketch.svg


def _grid(
    title: str, cells: Mapping[tuple[int, int], float], rows: Sequence[str], columns: Sequence[str]
) -> str:
    """Values from 0 to 1 by (row, column), as shades. Words are written where they fit."""
    sketch = Sketch(title)
    sketch.text(_TITLE, title, colour=GREY)
    left = 56
    width = min((WIDTH - left) / len(columns), 54)
    height = min((_FOOT - _TOP) / len(rows), 36)
    corner = left + _TOP * 1j
    for (row, column), value in cells.items():
        start = corner + width * column + height * row * 1j
        size = width + height * 1j
        shade = float(np.clip(value, 0, 1))
        sketch.box(start, size, PATHS["attention"], fill_opacity=shade, stroke=FAINT)
        if width >= 26 and height >= 12:
            sketch.text(start + size / 2, f"{value:z.2f}", colour="white" if shade > 0.6 else INK)
    for row in range(0, len(rows), int(np.ceil(12 / height))):
        sketch.text(corner - 4 + height * (row + 0.5) * 1j, rows[row], "end", room=left)
    stride = int(np.ceil(16 / width))
    for column in range(0, len(columns), stride):
        place = corner + width * (column + 0.5) + (height * len(rows) + 9) * 1j
        sketch.text(place, columns[column], room=width * stride)
    return sketch.svg


def table(laws: Mapping[tuple[str, ...], Sequence[float]], labels: Sequence[str]) -> str:
    """A memorised table: the law after each context."""
    cells = {
        (row, state): chance
        for row, law in enumerate(laws.values())
        for state, chance in enumerate(law)
    }
    short = dict(zip(labels, short_labels(labels), strict=True))
    contexts = [" ".join(short[label] for label in context) for context in laws]
    if all(fits(f"after {context}", 56) for context in contexts):
        contexts = [f"after {context}" for context in contexts]
    return _grid("chance of each next token", cells, contexts, list(short.values()))


def match_gains(result: InductionResult) -> str:
    """Each head's match gain at lag 1, with the last layer on top."""
    last = max(head.layer for head in result)
    cells = {
        (last - head.layer, head.head): head.gains[0].value
        for head in result
        if head.gains[0] is not None
    }
    layers = [f"layer {layer}" for layer in range(last, -1, -1)]
    heads = [str(head) for head in range(max(each.head for each in result) + 1)]
    return _grid("match gain of each head", cells, layers, heads)

"""A small SVG, drawn shape by shape. A point is a complex number, in pixels from the top left."""

from collections.abc import Iterable
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

from interp.figures.style import FONT, INK

WIDTH = 220
HEIGHT = 130
FAINT = "#CCCCCC"
GREY = "#666666"

_FONT_SIZE = 11
_LETTER_WIDTH = 6


class Sketch:
    """`description` is what a screen reader says, and what shows on hovering."""

    def __init__(self, description: str) -> None:
        self._root = Element("svg", viewBox=f"0 0 {WIDTH} {HEIGHT}", role="img")
        self._root.attrib |= {"width": str(WIDTH), "height": str(HEIGHT)}
        self._root.attrib |= {"font-family": FONT, "font-size": str(_FONT_SIZE)}
        self._add("title").text = description

    def _add(self, tag: str, **attributes: Any) -> Element:
        written = {name.replace("_", "-"): _written(value) for name, value in attributes.items()}
        return SubElement(self._root, tag, written)

    def box(self, corner: complex, size: complex, fill: str, **style: Any) -> None:
        """A rectangle, from its top left corner."""
        self._add(
            "rect",
            x=corner.real,
            y=corner.imag,
            width=size.real,
            height=size.imag,
            fill=fill,
            **style,
        )

    def disc(self, centre: complex, radius: float, fill: str) -> None:
        self._add("circle", cx=centre.real, cy=centre.imag, r=radius, fill=fill)

    def line(self, points: Iterable[complex], colour: str = INK, **style: Any) -> None:
        self._add("polyline", points=_listed(points), fill="none", stroke=colour, **style)

    def arrow(self, points: Iterable[complex], colour: str = INK, **style: Any) -> None:
        """A line with a head at its last point."""
        *shaft, tip = points
        forwards = (tip - shaft[-1]) / abs(tip - shaft[-1])
        self.line([*shaft, tip - forwards], colour, **style)
        corners = [tip + forwards * each for each in (1, -6 + 3.5j, -6 - 3.5j)]
        self._add("polygon", points=_listed(corners), fill=colour)

    def text(
        self,
        place: complex,
        words: str,
        anchor: str = "middle",
        colour: str = INK,
        room: float = WIDTH,
    ) -> None:
        """Words at the height of `place`, cut short if they need more than `room` pixels."""
        if not fits(words, room):
            words = words[: max(int(room / _LETTER_WIDTH) - 1, 1)] + "…"
        baseline = place.imag + 0.35 * _FONT_SIZE
        self._add("text", x=place.real, y=baseline, text_anchor=anchor, fill=colour).text = words

    @property
    def svg(self) -> str:
        return tostring(self._root, "unicode")


def fits(words: str, room: float) -> bool:
    """Whether the words take at most `room` pixels."""
    return len(words) * _LETTER_WIDTH <= room


def _written(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _listed(points: Iterable[complex]) -> str:
    return " ".join(f"{point.real:.1f},{point.imag:.1f}" for point in points)

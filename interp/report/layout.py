"""What a page is made of, and turning that into HTML."""

import re
from base64 import b64encode
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from altair.utils.schemapi import debug_mode
from jinja2 import Environment, PackageLoader, StrictUndefined
from pandas.api.types import is_string_dtype

from interp.figures.images import UNDRAWN, drawing_script, start_markup
from interp.figures.rendering import CANNOT_DRAW
from interp.figures.style import NARROW, styled
from interp.support.console import say
from interp.support.files import csv_text

_TEMPLATES = Environment(
    loader=PackageLoader("interp.report"), autoescape=True, undefined=StrictUndefined
)
_FULL = 820

PAGE_MARKUP = ".answers, .items { display: grid;"
"""Every report and sweep page that has no stamp holds this."""


@dataclass(frozen=True)
class Figure:
    """A figure that is already drawn. `markup` is trusted; every other text is escaped.

    `downloads` are (file name, data URL). A phone shows `narrow`, and paper `printed`, if given.
    """

    markup: str
    caption: str
    title: str = ""
    downloads: Sequence[tuple[str, str]] = ()
    is_half: bool = False
    narrow: str = ""
    printed: str = ""


@dataclass(frozen=True)
class Chart:
    """A `Figure` that is still being drawn, while the later sections are made."""

    title: str
    caption: str
    data: pd.DataFrame
    small: Callable[[], str]
    wide: Callable[[], str] | None

    printed = ""

    @property
    def is_half(self) -> bool:
        return self.wide is None

    @property
    def markup(self) -> str:
        return (self.wide or self.small)()

    @property
    def narrow(self) -> str:
        return "" if self.is_half else self.small()

    @property
    def downloads(self) -> list[tuple[str, str]]:
        return downloads(self.title, self.markup, self.data)


@dataclass(frozen=True)
class Table:
    """A table, whose cells are shown as text."""

    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    caption: str = ""


@dataclass(frozen=True)
class Links:
    """A table's cell: each text and its address."""

    links: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Command:
    """A line for the shell."""

    line: str


@dataclass(frozen=True)
class Equation:
    """A formula, written as one line of text."""

    equation: str


@dataclass(frozen=True)
class Caution:
    """What is uncertain, or in conflict."""

    caution: str


Item = Figure | Chart | Table | Command | Equation | Caution | str


@dataclass(frozen=True)
class Section:
    """A heading, and the figures, tables and paragraphs under it."""

    id: str
    title: str
    items: Sequence[Item]

    @property
    def kept_with_heading(self) -> int:
        """How many items share the heading's printed page: the first, or a first pair of halves."""
        halves = [getattr(item, "is_half", False) for item in self.items[:2]]
        return 2 if halves == [True, True] else 1


def chart(
    title: str, draw: Callable[[int], Any], data: pd.DataFrame, caption: str, is_half: bool = True
) -> Chart:
    """The figure that `draw(width)` gives, with its SVG and its `data` to download."""
    # Otherwise Altair checks every piece against its schema, which doubles the time.
    with debug_mode(False):
        small = start_markup(styled(draw(NARROW)))
        wide = None if is_half else start_markup(styled(draw(_FULL)))
    return Chart(title, caption, data, small, wide)


def downloads(title: str, svg: str, data: pd.DataFrame) -> list[tuple[str, str]]:
    """A figure's SVG and its data as CSV: each as a file name and a data URL."""
    name = "-".join(re.findall(r"[^\W_]+", title.lower()))
    if "head" in data and is_string_dtype(data["head"]):
        # As a number, head 7.10 would be head 7.1.
        data = data.assign(head="head " + data["head"])
    drawn = "" if svg.startswith(UNDRAWN) else _data_url("image/svg+xml", svg)
    return [(f"{name}.svg", drawn), (f"{name}.csv", _data_url("text/csv", csv_text(data, "%.6g")))]


def _data_url(kind: str, text: str) -> str:
    return f"data:{kind};base64,{b64encode(text.encode(errors='replace')).decode()}"


def render(template: str, **values: Any) -> str:
    """A page from its template, with a script that draws the figures if we could not."""
    page = _TEMPLATES.get_template(template).render(**values)
    if UNDRAWN not in page:
        return page
    say(f"note: {CANNOT_DRAW} The page draws them itself, in the browser.")
    body, end, rest = page.rpartition("</body>")
    return body + drawing_script() + end + rest

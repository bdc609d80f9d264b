"""What a page is made of, and turning that into HTML."""

from base64 import b64encode
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from altair.utils.schemapi import debug_mode
from jinja2 import Environment, PackageLoader, StrictUndefined

from interp.files import csv_text
from interp.views.charts import to_svg
from interp.views.style import NARROW, styled

_TEMPLATES = Environment(
    loader=PackageLoader("interp.report"), autoescape=True, undefined=StrictUndefined
)
_FULL = 820


@dataclass(frozen=True)
class Figure:
    """`markup` is ours and trusted; every other text in a section is escaped.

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
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    caption: str = ""


@dataclass(frozen=True)
class Command:
    line: str


Item = Figure | Table | Command | str


@dataclass(frozen=True)
class Section:
    id: str
    title: str
    items: Sequence[Item]


def chart(
    title: str, draw: Callable[[int], Any], data: pd.DataFrame, caption: str, is_half: bool = True
) -> Figure:
    """The figure that `draw(width)` gives, with its SVG and its `data` to download."""
    # Otherwise Altair checks every piece against its schema, which doubles the time.
    with debug_mode(False):
        narrow = to_svg(styled(draw(NARROW)))
        svg = narrow if is_half else to_svg(styled(draw(_FULL)))
    files = downloads(title, svg, data)
    return Figure(svg, caption, title, files, is_half, narrow="" if is_half else narrow)


def downloads(title: str, svg: str, data: pd.DataFrame) -> list[tuple[str, str]]:
    name = "-".join("".join(c if c.isalnum() else " " for c in title.lower()).split())
    files = {"svg": ("image/svg+xml", svg), "csv": ("text/csv", csv_text(data, "%.6g"))}
    return [
        (
            f"{name}.{suffix}",
            f"data:{kind};base64,{b64encode(text.encode(errors='replace')).decode()}",
        )
        for suffix, (kind, text) in files.items()
    ]


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(**values)

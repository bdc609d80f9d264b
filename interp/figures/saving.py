"""Writing a figure to a file."""

from io import BytesIO, StringIO
from os import PathLike
from pathlib import Path
from typing import Any

from interp.figures.rendering import CANNOT_DRAW, SMALLEST, rendered
from interp.figures.style import FONT, GRID
from interp.support.outputs import PDF, PNG, Kind, check_output, stamped, write_output
from probes import InputError

_VEGA_SVG = (
    b'<svg xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink" '
    b'version="1.1" class="marks"'
)


def _has_our_style(content: bytes) -> bool:
    # A PNG or a PDF with no stamp fails here, and cannot be told from anyone else's.
    text = content.decode()
    if content.startswith(_VEGA_SVG):
        return f'font-family="{FONT}"' in text and text.endswith("</svg>")
    marks = (f'"font":"{FONT}"', f'"gridColor":"{GRID}"', "//vega.github.io/schema/")
    return all(mark in text.replace('": "', '":"') for mark in marks)


FIGURE = Kind("figure", (PNG, PDF, _VEGA_SVG, b"<!DOCTYPE html>", b"{"), _has_our_style)


def write_figure(path: Path, content: bytes) -> None:
    """Stamp a figure and write it, under the rule for outputs."""
    write_output(path, FIGURE, stamped(content, FIGURE))


def save(chart: Any, fp: Any, format: str | None = None, *more: Any, **options: Any) -> None:
    """Altair's `save`, under the rule for outputs."""

    def save_to(stream: Any, format: str | None) -> None:
        # Altair runs vl-convert in this process, and so would die with it.
        if format in ("pdf", "png", "svg") and rendered(SMALLEST).result() is None:
            raise InputError(f"{CANNOT_DRAW} Save the chart as .json, and draw it elsewhere.")
        type(chart).save(chart, stream, format, *more, **options)

    if not isinstance(fp, str | PathLike):
        save_to(fp, format)
        return
    path = Path(fp)
    check_output(path, FIGURE)
    format = format or path.suffix[1:]
    stream = BytesIO() if format in ("pdf", "png") else StringIO()
    save_to(stream, format)
    content = stream.getvalue()
    if isinstance(content, str):
        content = content.encode()
    if format in ("json", "vega"):
        write_output(path, FIGURE, content)
    else:
        write_figure(path, content)

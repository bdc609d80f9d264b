"""From a file to a grid of cells, and from a cell to a number or a state's label."""

import io
import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from math import isnan, nan
from pathlib import Path
from unicodedata import normalize

import pandas as pd

from interp.chain_files.options import FileOptions
from interp.support.files import read_sheet, read_text
from interp.support.limits import MAX_FILE_CELLS, check_limit
from interp.support.settings import first_few
from probes import InputError

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?")
SAMPLED_ROWS = 200
"""How many rows at the top of a file its layout is guessed from."""

_CODE_FENCE = re.compile(r"^```\w*$", re.MULTILINE)
_SPACED_DECIMAL_COMMAS = re.compile(r"\d,\d+ +\d+,\d")
_SPACED_THOUSANDS = re.compile(r"[1-9]\d{0,2}([ '\u2019]\d{3})+([.,]\d+)?")
_THOUSANDS_SPACE = re.compile(r"[ '\u2019]")
_DECIMAL = r"[+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?"
_NUMBER = re.compile(rf"(?P<value>{_DECIMAL}) *(?:(?P<percent>%)|/ *(?P<denominator>[1-9]\d*))?")
_INTEGER_AS_FLOAT = re.compile(r"-?\d+(\.0*|(\.\d+)?[eE]\+0\d)")


def read_content(
    options: FileOptions, limit: int, notes: list[str], check_top: Callable | None = None
) -> str:
    """The text of a file, or of a workbook's sheet. `check_top` may refuse a sheet early."""
    path = Path(options.path).expanduser()
    if options.sheet or path.suffix.lower() in (".xlsx", ".xlsm"):
        text = read_sheet(path, limit, options.sheet, check_top)
    else:
        text = read_text(path, limit, notes, options.encoding)
    # A table that was copied from a README may bring its code fence.
    if text.startswith("```"):
        text = _CODE_FENCE.sub("", text)
    if not text.strip(' \t\n",;|'):
        raise InputError(f"{path} is empty.")
    return normalize("NFC", text)


def guess_delimiter(lines: list[str]) -> str | None:
    """The mark between the cells, or None for spaces."""
    # csv.Sniffer takes a decimal comma for a delimiter, and is thrown by a title.
    sample = [line for line in lines[:SAMPLED_ROWS] if not _SPACED_DECIMAL_COMMAS.search(line)]
    uses = {mark: sum(mark in line for line in sample) for mark in "\t;|,"}
    return next((mark for mark in uses if 3 * uses[mark] > max(3, *uses.values())), None)


def read_cells(text: str, delimiter: str | None = None) -> pd.DataFrame:
    """The cells as text, without blank rows. The index counts lines from 1, as an editor does."""
    lines = text.split("\n")
    delimiter = delimiter or guess_delimiter(lines)
    width = max(len(line.split(delimiter)) for line in lines) or 1
    check_limit(width * len(lines), MAX_FILE_CELLS, "Its cells", "Use a smaller file.")
    try:
        cells = pd.read_csv(
            io.StringIO(text), sep=delimiter or r"\s+", names=range(width), dtype=object,
            na_filter=False, skip_blank_lines=False, skipinitialspace=delimiter != "\t",
        )  # fmt: skip
    except ValueError as error:
        raise InputError(f"It cannot be split into cells: {str(error).strip()}.") from None
    cells = cells.set_axis(range(1, len(cells) + 1)).map(str.strip).astype(object)
    return cells[(cells != "").any(axis=1)]


@lru_cache(maxsize=2**16)
def number(cell: str) -> float:
    """The value of a cell such as 0.25, 0,25, 25%, 1/4 or 1 400; otherwise NaN."""
    cell = normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-").removeprefix("'")
    if _SPACED_THOUSANDS.fullmatch(cell):
        cell = _THOUSANDS_SPACE.sub("", cell)
    match = _NUMBER.fullmatch(cell)
    if not match:
        return nan
    value = float(match["value"].replace(",", "."))
    if match["percent"]:
        return value / 100
    return value / float(match["denominator"] or 1)


def is_word(cell: str) -> bool:
    """Whether a cell is neither a number nor missing."""
    return isnan(number(cell)) and cell.lower() not in MISSING


@lru_cache(maxsize=2**16)
def label(cell: str) -> str:
    """The state that a cell names. pandas and NumPy write 1 as 1.0 or 1., even beside a 1."""
    if _INTEGER_AS_FLOAT.fullmatch(cell) and float(cell).is_integer():
        return f"{float(cell):.0f}"
    return normalize("NFC", cell)


def spelling_doubt(labels: Iterable[str]) -> str | None:
    """A sentence, if two labels may be spellings of one state. Aa and AA are too short to be."""
    seen: dict[str, str] = {}
    for each in labels:
        plain = normalize("NFKC", each).casefold().rstrip(".")
        if len(plain) > 2 and seen.setdefault(plain, each) != each:
            return f"The states {seen[plain]!r} and {each!r} may be one, spelt in two ways."
    return None


def is_numbering(labels: list[str]) -> bool:
    """Whether the labels run 0, 1, 2 or 1, 2, 3, as the names that programs give."""
    return any(labels == [str(start + i) for i in range(len(labels))] for start in (0, 1))


def column_index(header: list[str], name: str) -> int:
    """Find a column by its name, in any case; failing that, by its number from 1."""
    found = [i for i, cell in enumerate(header) if cell.casefold() == name.casefold()]
    if not found and name.isdecimal() and 1 <= int(name) <= len(header):
        return int(name) - 1
    if len(found) != 1:
        listed = first_few(repr(cell or place) for place, cell in enumerate(header, start=1))
        raise InputError(f"It has {len(found) or 'no'} columns called {name!r}, among {listed}.")
    return found[0]

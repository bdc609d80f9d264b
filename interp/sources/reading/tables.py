"""Telling a table's labels from its numbers."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from interp.limits import MAX_ORDER, MAX_STATES, MAX_TABLE_CELLS, check_limit
from interp.sources.reading.cells import Row, number
from probes import InputError

_MISSING = ("", "na", "n/a", "nan", "null", "none", "-", "?")


@dataclass(frozen=True)
class Table:
    """A matrix as it was written. `places` names each row for an error."""

    values: Float[np.ndarray, "row column"]
    places: list[str]
    columns: list[str] | None = None
    rows: list[list[str]] | None = None


def order_of(rows: int, columns: int) -> int | None:
    """The k for which there are columns^k rows."""
    return next((k for k in range(1, MAX_ORDER + 1) if columns > 1 and columns**k == rows), None)


def check_size(rows: int, columns: int) -> None:
    check_limit(rows * columns, MAX_TABLE_CELLS, "The matrix's entries", "Use a smaller chain.")
    check_limit(min(rows, columns), MAX_STATES, "The states", "Use a smaller chain.")


def check_shape(rows: int, columns: int) -> int:
    """The order of a matrix of this shape."""
    if (order := order_of(rows, columns)) is None:
        hint = " If its columns are the contexts, add transpose=true."
        raise InputError(
            f"It has {rows} row(s) of {columns} number(s). A chain on S states needs S columns, "
            f"and S rows at order 1 or S^k at order k.{hint if order_of(columns, rows) else ''}"
        )
    return order


def as_table(rows: list[Row], fits: Callable[[int, int], object]) -> Table:
    """Labels can be numbers, so the shape decides which cells are labels.

    The fewest are taken that leave a count of rows and columns that `fits`.
    """
    rows = _words_first(_rectangular(_without_r_indices(rows)))
    width = len(rows[0].cells)
    check_size(max(len(rows) - 1, 1), max(width - MAX_ORDER - 1, 1))
    readings = _readings(rows)
    shaped = [(top, left) for top, left in readings if fits(len(rows) - top, width - left)]
    top, left = (shaped or readings)[0]
    body = rows[top:]
    names = [row.cells[:left] for row in body]
    places = [
        f"Row {row.line}" + (f" ({' '.join(name)})" if left else "")
        for row, name in zip(body, names, strict=True)
    ]
    values = [_numbers(row, place, left) for row, place in zip(body, places, strict=True)]
    header = rows[0].cells[left:] if top else None
    return Table(np.array(values), places, header, names if left else None)


def _without_r_indices(rows: list[Row]) -> list[Row]:
    """R prints [1,] and [,1] for a row and a column that have no name."""
    is_index = re.compile(r"\[(\d+,|,\d+)\]").fullmatch
    kept = (Row(row.line, [cell for cell in row.cells if not is_index(cell)]) for row in rows)
    return [row for row in kept if row.cells] or rows


def _rectangular(rows: list[Row]) -> list[Row]:
    widths = Counter(len(row.cells) for row in rows[len(rows) > 2 :])
    width = max(widths, key=lambda each: (widths[each], each == len(rows[0].cells), each))
    # R leaves out the corner above the row names.
    if len(rows[0].cells) == width - 1 and _is_header(rows[0].cells):
        rows = [Row(rows[0].line, ["", *rows[0].cells]), *rows[1:]]
    for row in rows:
        if len(row.cells) != width:
            raise InputError(
                f"Row {row.line} is ragged: it has {len(row.cells)} cell(s), where other rows have "
                f"{width}. Between commas, a decimal comma needs quotes."
            )
    return rows


def _words_first(rows: list[Row]) -> list[Row]:
    """Columns of words among or after the numbers, such as remarks, go before all the others."""
    columns, body = range(len(rows[0].cells)), rows[1:]
    words = [i for i in columns if len(body) > 1 and all(_is_word(row.cells[i]) for row in body)]
    late = [index for place, index in enumerate(words) if index > place]
    # A counter, as pandas writes before the rows' names, stays in front of them.
    if not late or (all(row.cells[0].isdecimal() for row in body) and late[0] == 1):
        return rows
    order = late + [index for index in columns if index not in late]
    return [Row(row.line, [row.cells[index] for index in order]) for row in rows]


def _readings(rows: list[Row]) -> list[tuple[int, int]]:
    """Each possible count of header rows and label columns, the likeliest first."""
    first, width = rows[0].cells, len(rows[0].cells)
    words = 0
    for index in range(min(width - 1, MAX_ORDER + 1)):
        if 2 * sum(_is_word(row.cells[index]) for row in rows[1:]) > len(rows) - 1:
            words = index + 1
    found = []
    for left in range(words, min(max(width - 1, words + 1), MAX_ORDER + 2)):
        if left > words and not all(row.cells[left - 1].isdecimal() for row in rows[1:]):
            break
        named = {row.cells[left - 1] for row in rows[1:]} if left else set()
        if _is_header(first[left:]) or (left and {*first[left:]} == named):
            found.append((1, left))
        is_counted = left == words or first[left - 1].isdecimal()
        if is_counted and 2 * sum(map(_is_word, first[left:])) <= width - left:
            found.append((0, left))

    def oddness(reading: tuple[int, int]) -> tuple[bool, int, int]:
        """Words among a first row of numbers, or the reverse, are more likely a corner."""
        top, left = reading
        kinds = {number(cell) is None for cell in first[left:]}
        return len(kinds) > 1, top + left, left

    return sorted(found, key=oddness) or [(0, words)]


def _is_word(cell: str) -> bool:
    return number(cell) is None and cell.lower() not in _MISSING


def _is_header(cells: list[str]) -> bool:
    counts = [[str(start + index) for index in range(len(cells))] for start in (0, 1)]
    names = all(cell and (number(cell) is None or cell.isdecimal()) for cell in cells)
    return names and (any(map(_is_word, cells)) or cells in counts)


def _numbers(row: Row, place: str, left: int) -> list[float]:
    values = []
    for column, cell in enumerate(row.cells[left:], start=left + 1):
        if (value := number(cell)) is None:
            problem = f"has {cell[:40]!r}, which is not a number," if _is_word(cell) else None
            raise InputError(
                f"{place} {problem or 'has a missing entry'} in column {column}. "
                "Write 0 for a move that never happens."
            )
        values.append(value)
    return values

"""Finding a table in a text, and telling its labels and totals from its numbers.

Cells are a DataFrame of text. A table is one of numbers, with a `Heading` for each row and column.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from statistics import median_low
from typing import TypeAlias

import numpy as np
import pandas as pd

from interp.chain_files.cells import (
    SAMPLED_ROWS,
    guess_delimiter,
    is_numbering,
    is_word,
    label,
    number,
    read_cells,
)
from interp.support.limits import MAX_ORDER, MAX_STATES, MAX_TABLE_CELLS, check_limit
from probes import InputError

_COMMENT = re.compile(r"^[#%]+( .*|$)", re.MULTILINE)
_TOTAL = re.compile(r"(row |grand )?(totals?|sum)", re.IGNORECASE)
_SPARE_CELLS = 8
"""In a row or a column, for labels, totals and remarks."""

Fits: TypeAlias = Callable[[int, int], object]
"""Whether so many rows and columns of numbers make sense."""


@dataclass(frozen=True)
class Heading:
    """What an error calls a row or a column, and the labels that it has in the file."""

    place: str
    names: tuple[str, ...] = ()


def is_stochastic(table: pd.DataFrame) -> bool:
    """Whether the rows sum roughly to 1, or to 100 percent."""
    return any(np.allclose(table.sum(axis=1), whole, rtol=0.03) for whole in (1, 100))


def check_size(rows: int, columns: int) -> None:
    """Refuse a table that is plainly too large, before its entries are parsed."""
    side = min(rows, columns)
    if side > MAX_STATES + _SPARE_CELLS:
        check_limit(side, MAX_STATES, "Its states and labels", "Use a smaller chain.")
    check_limit(rows * columns, MAX_TABLE_CELLS, "The matrix's entries", "Use a smaller chain.")


def check_width(text: str) -> None:
    """Refuse too many states by the width of the first rows."""
    lines = list(filter(str.strip, text.split("\n", 20)[:20]))
    delimiter = guess_delimiter(lines)
    widths = [sum(1 for cell in line.split(delimiter) if cell.strip()) for line in lines]
    width = median_low(widths or [0])
    if width > MAX_STATES + _SPARE_CELLS:
        fix = "Use a smaller chain. If the columns are contexts, add transpose=true."
        check_limit(width, MAX_STATES, "The states and labels in a row", fix)


def find_table(text: str) -> pd.DataFrame:
    """The cells of its header and rows, without titles, comments, notes and empty columns."""
    cells = read_cells(_COMMENT.sub("", text))
    numbers = cells.map(number).count(axis=1)
    # pandas writes the first of a row's two names only where it changes.
    names = cells[0][numbers > 0]
    written = names[names != ""]
    is_sparse = written.is_unique and len(written) <= (len(names) + 1) / 2
    if is_sparse and written.map(is_word).sum() > 1:
        cells.loc[names.index, 0] = written.reindex(names.index).ffill().fillna("")
    cells = _without_titles(cells, numbers)
    cells = cells.loc[:, (cells != "").any()]
    cells = cells.set_axis(range(cells.shape[1]), axis=1)
    # R leaves out the corner above the row names.
    if cells.iat[0, -1] == "" and _is_header(list(cells.iloc[0, :-1])):
        cells.iloc[0] = ["", *cells.iloc[0, :-1]]
    # What is called a total need not add up.
    if _TOTAL.fullmatch(cells.iat[0, -1]):
        cells = cells.iloc[:, :-1]
    if _TOTAL.fullmatch(cells.iat[-1, 0]) and len(cells) > 2:
        cells = cells.iloc[:-1]
    return cells


def _without_titles(cells: pd.DataFrame, numbers: pd.Series) -> pd.DataFrame:
    """The lines that are like the middle one, and their header. `numbers` counts each line's."""
    filled = (cells != "").sum(axis=1)
    words = filled - numbers
    candidates = cells.index[(numbers > 0) & (filled > 1)]
    if candidates.empty:
        raise InputError("It has no row of two or more numbers. Sequences take text:, not file:.")
    middle = candidates[len(candidates) // 2]
    is_full = filled == filled[middle]
    # A row that has lost some of its numbers must stay, to be reported.
    name_recurs = cells[0].duplicated(keep=False) & (cells[0] != "") & (filled > 1)
    is_row = (name_recurs | (numbers > 0)) & (words <= words[middle] + 1)
    cells = cells.loc[: cells.index[is_row | is_full][-1]]
    above = filled[~is_row & (filled.index < (is_row & is_full).idxmax())]
    if above.empty:
        return cells
    # A header may have no cells above the names of the rows.
    has_names = words[middle] > 0 or label(cells.at[middle, 0]).isdecimal()
    narrowest_header = filled[middle] - 2 if has_names else filled[middle]
    if above.iloc[-1] < max(2, narrowest_header):
        return cells.loc[above.index[-1] + 1 :]
    return cells.loc[above.index[-1] :]


def _is_header(cells: list[str]) -> bool:
    labels = list(map(label, cells))
    are_names = all(each.isdecimal() or (each and np.isnan(number(each))) for each in labels)
    return are_names and (any(map(is_word, labels)) or is_numbering(labels))


def as_table(cells: pd.DataFrame, fits: Fits, doubts: list[str]) -> pd.DataFrame:
    """The table in these cells, with its header and its columns of names found.

    Labels can be numbers, so as few cells as leave a fitting shape are taken for labels.
    """
    # Columns of remarks go in front, so that a row's name comes just before its numbers.
    are_words = cells.iloc[:SAMPLED_ROWS].map(is_word).mean() > 0.5
    are_remarks = are_words & (~are_words & (cells.columns > 0)).cummax()
    cells = cells[[*cells.columns[are_remarks], *cells.columns[~are_remarks]]]
    least_left = max((i + 1 for i, column in enumerate(cells) if are_words[column]), default=0)
    flaws: dict[tuple[int, int], tuple[bool, bool, bool]] = {}
    for top, left, is_odd in _layouts(cells, least_left):
        rows, columns = cells.iloc[top:, left:].shape
        # The last row and the last column may hold totals.
        if not any(fits(*shape) for shape in product((rows, rows - 1), (columns, columns - 1))):
            continue
        table = _labelled(cells, top, left)
        trimmed = without_totals(table, fits, [])
        if not fits(*trimmed.shape):
            continue
        has_flawless_rival = (False, False, False) in flaws.values()
        if left and has_flawless_rival and _lists_contexts(table):
            doubts.append("Its first column may hold labels. Add a header of names.")
        flaws[top, left] = (table.isna().any(axis=None), is_odd, trimmed is not table)
    if flaws:
        return numbers_in(cells, *min(flaws, key=flaws.__getitem__))
    header_rows = 1 if _is_header(list(cells.iloc[0, least_left:])) else 0
    return numbers_in(cells, header_rows, least_left)


def _layouts(cells: pd.DataFrame, least_left: int) -> Iterator[tuple[int, int, bool]]:
    """Possible counts of header rows and of label columns, and whether the first row looks odd."""
    for left in range(least_left, min(cells.shape[1], MAX_ORDER + 2)):
        names = set(cells.iloc[1:, left - 1].map(label))
        first_row = list(cells.iloc[0, left:].map(label))
        names_rows = left > 0 and len(names & set(first_row)) == len(first_row) >= len(names) - 1
        are_labels = names_rows or all(name.isdecimal() or is_word(name) for name in names)
        if left > least_left and not are_labels:
            return
        words = sum(map(is_word, first_row))
        if 2 * words <= len(first_row):
            yield 0, left, words > 0 or names_rows
        if names_rows or _is_header(first_row):
            yield 1, left, 0 < words < len(first_row)


def _lists_contexts(table: pd.DataFrame) -> bool:
    names = [row.names for row in table.index]
    states = [name for column in table.columns for name in column.names] or ["0", "1"]
    return set(names) == set(product(states, repeat=min(len(names[0]), 2)))


def _labelled(cells: pd.DataFrame, top: int, left: int) -> pd.DataFrame:
    rows = []
    for line, names in zip(cells.index[top:], cells.to_numpy()[top:, :left], strict=True):
        place = f"Row {line}"
        if any(names):
            place += f" ({' '.join(names)})"
        rows.append(Heading(place, tuple(map(label, names))))
    columns = [
        Heading(f"Column {i + 1}", tuple(map(label, names)))
        for i, names in zip(cells.columns[left:], cells.iloc[:top, left:].to_numpy().T, strict=True)
    ]
    return pd.DataFrame(cells.iloc[top:, left:].map(number).to_numpy(float), rows, columns)


def numbers_in(cells: pd.DataFrame, top: int, left: int) -> pd.DataFrame:
    """The table under `top` header rows, and right of `left` columns of names."""
    table = _labelled(cells, top, left)
    is_short = cells.iloc[top:, -1] == ""
    if is_short.any():
        most_are_short = is_short.mean() > 0.5
        line = (is_short != most_are_short).idxmax()
        raise InputError(f"Row {line} is ragged: it is longer or shorter than the other rows.")
    unreadable = np.argwhere(table.isna())
    if len(unreadable):
        row, column = unreadable[0]
        cell = cells.iat[top + row, left + column]
        what = "a missing entry"
        if is_word(cell):
            what = f"{cell[:40]!r}, which is not a number,"
        raise InputError(
            f"{table.index[row].place} has {what} in {table.columns[column].place.lower()}. "
            "Write 0 for a move that never happens."
        )
    return table


def without_totals(table: pd.DataFrame, fits: Fits, notes: list[str]) -> pd.DataFrame:
    """Drop a row and a column of totals, if the rest `fits`. Sums show them, in any language."""
    if fits(*table.shape) and (is_stochastic(table) or is_stochastic(table.T)):
        return table
    # In a bare table, one total could as well be chance, or a row that was lost.
    has_names = any(heading.names for heading in (*table.index, *table.columns))
    for columns in (_total_row(table.T), []):
        for rows in (_total_row(table.drop(columns=columns)), []):
            trimmed = table.drop(index=rows, columns=columns)
            if fits(*trimmed.shape) and (has_names or (rows and columns)):
                left_out = "holds totals, and was left out (totals=false keeps it)."
                notes += [f"{heading.place} {left_out}" for heading in (*rows, *columns)]
                return trimmed
    return table


def _total_row(table: pd.DataFrame) -> list[Heading]:
    """The last row that is the sum of the others, as a list of one or none."""
    if len(table) < 3:
        return []
    # Entries may be rounded, and one may be mistyped.
    is_total = np.isclose(table, table.sum() - table, rtol=0.02, atol=0).mean(1) > 0.7
    # Under rows that sum to 1, a crosstab's margin is their average, and is named as no state is.
    name = table.index[-1].names[-1:]
    others = table.iloc[:-1]
    states = {heading.names[-1:] for heading in (*table.columns, *others.index)}
    if any(map(is_word, name)) and name not in states and is_stochastic(table):
        is_total[-1] |= table.iloc[-1].between(others.min(), others.max()).all()
    return list(table.index[is_total][-1:])

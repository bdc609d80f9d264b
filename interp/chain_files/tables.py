"""Finding a table in a text, and telling its labels and totals from its numbers.

A table is a DataFrame of numbers, with a `Line` for each row and each column.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from statistics import median_low
from typing import TypeAlias

import numpy as np
import pandas as pd

from interp.chain_files.cells import delimiter, is_count, is_word, label, number, read_cells
from interp.support.limits import MAX_ORDER, MAX_STATES, MAX_TABLE_CELLS, check_limit
from probes import InputError

_TOTAL = re.compile(r"(row |grand )?(totals?|sum)", re.IGNORECASE)
_TITLE_WORDS = re.compile(
    r"\b(matri|transit|chain|markov|probab|kernel|(counts|seed|data|my|the|of|for|from|by)\b)",
    re.IGNORECASE,
)
_SPARE_CELLS = 8
"""In a row or a column, for labels, totals and remarks."""

Fits: TypeAlias = Callable[[int, int], object]
"""Whether so many rows and columns of numbers make sense."""


@dataclass(frozen=True)
class Line:
    """A row or a column: what an error calls it, and the labels that it has in the file."""

    place: str
    names: tuple[str, ...] = ()


def rows_are_laws(table: pd.DataFrame) -> bool:
    """Roughly, in probabilities or in percent."""
    return any(np.allclose(table.sum(axis=1), whole, rtol=0.03) for whole in (1, 100))


def check_size(rows: int, columns: int) -> None:
    """Roughly, before the entries are parsed."""
    if (side := min(rows, columns)) > MAX_STATES + _SPARE_CELLS:
        check_limit(side, MAX_STATES, "Its states and labels", "Use a smaller chain.")
    check_limit(rows * columns, MAX_TABLE_CELLS, "The matrix's entries", "Use a smaller chain.")


def check_top(text: str) -> None:
    """Refuse too many states by the width of the first rows."""
    lines = [*filter(str.strip, text.split("\n", 20)[:20])]
    mark = delimiter(lines)
    widths = [len([*filter(str.strip, line.split(mark))]) for line in lines]
    if (width := median_low(widths or [0])) > MAX_STATES + _SPARE_CELLS:
        fix = "Use a smaller chain. If the columns are contexts, add transpose=true."
        check_limit(width, MAX_STATES, "The states and labels in a row", fix)


def with_commented_header(text: str, header: bool | None, notes: list[str]) -> str:
    """numpy.savetxt writes its header as a comment, which could as well be a title."""
    found = re.match(r"(?:#.*\n)*(#[ \xa0]?(.*))\n([^#].*)", text)
    if header is False or not found:
        return text
    comment, row = found[2], found[3]
    if not re.match(r"[^\W\d]\w*[,;\t]\S", comment):
        mark = delimiter([row] * 2)
        names = comment.replace(",", " ").split()
        cells = row.split(mark)
        are_names = all(map(is_word, names)) and not _TITLE_WORDS.search(comment)
        if not (
            header or (are_names and len(names) == len(cells) and not any(map(is_word, cells)))
        ):
            return text
        notes.append(f"The comment {comment!r} was taken for labels (header=false drops it).")
        comment = (mark or " ").join(names)
    return text[: found.start(1)] + comment + text[found.end(1) :]


def find_table(text: str) -> pd.DataFrame:
    """The cells of its header and rows, without titles, comments, notes and empty columns."""
    cells = read_cells(re.sub(r"(?m)^[#%]+( .*|$)", "", text))
    numbers = cells.map(number).count(axis=1)
    # pandas writes the first of a row's two names only where it changes.
    names = cells[0][numbers > 0]
    written = names[names != ""]
    is_sparse = written.is_unique and len(written) <= (len(names) + 1) / 2
    if is_sparse and written.map(is_word).sum() > 1:
        cells.loc[names.index, 0] = written.reindex(names.index).ffill().fillna("")
    filled = (cells != "").sum(axis=1)
    words = filled - numbers
    if not len(candidates := cells.index[(numbers > 0) & (filled > 1)]):
        raise InputError("It has no row of two or more numbers. Sequences take text:, not file:.")
    middle = candidates[len(candidates) // 2]
    is_full = filled == filled[middle]
    # A row that has lost some of its numbers must stay, to be reported.
    recurs = cells[0].duplicated(keep=False) & (cells[0] != "") & (filled > 1)
    is_row = (recurs | (numbers > 0)) & (words <= words[middle] + 1)
    start = 1
    for line, size in filled[~is_row & (cells.index < (is_row & is_full).idxmax())].tail(1).items():
        # A header may have no cells above the names of the rows.
        has_names = words[middle] > 0 or label(cells.at[middle, 0]).isdecimal()
        is_title = size < max(2, filled[middle] - 2 * has_names)
        start = line + is_title
    cells = cells.loc[start : cells.index[is_row | is_full][-1]]
    cells = cells.loc[:, (cells != "").any()]
    cells = cells.set_axis(range(cells.shape[1]), axis=1)
    # R leaves out the corner above the row names.
    if cells.iat[0, -1] == "" and _is_header([*cells.iloc[0, :-1]]):
        cells.iloc[0] = ["", *cells.iloc[0, :-1]]
    # What is called a total need not add up.
    cells = cells.iloc[:, :-1] if _TOTAL.fullmatch(cells.iat[0, -1]) else cells
    return cells.iloc[:-1] if _TOTAL.fullmatch(cells.iat[-1, 0]) and len(cells) > 2 else cells


def _is_header(cells: list[str]) -> bool:
    labels = [*map(label, cells)]
    are_names = all(each.isdecimal() or (each and np.isnan(number(each))) for each in labels)
    return are_names and (any(map(is_word, labels)) or is_count(labels))


def as_table(cells: pd.DataFrame, fits: Fits, doubts: list[str]) -> pd.DataFrame:
    """Labels can be numbers, so as few cells as leave a fitting shape are taken for labels."""
    # Columns of remarks go in front, so that a row's name comes just before its numbers.
    are_words = cells.iloc[:200].map(is_word).mean() > 0.5
    late = are_words & (~are_words & (cells.columns > 0)).cummax()
    cells = cells[[*cells.columns[late], *cells.columns[~late]]]
    fewest = max((i + 1 for i, column in enumerate(cells) if are_words[column]), default=0)
    flaws: dict[tuple[int, int], tuple[bool, ...]] = {}
    for top, left, is_odd in _layouts(cells, fewest):
        rows, columns = len(cells) - top, cells.shape[1] - left
        if any(fits(rows - a, columns - b) for a, b in product((0, 1), repeat=2)):
            table = _labelled(cells, top, left)
            if fits(*(smaller := without_totals(table, fits, [])).shape):
                if left and flaws and not any(min(flaws.values())) and _lists_contexts(table):
                    doubts.append("Its first column may hold labels. Add a header of names.")
                flaws[top, left] = table.isna().any(axis=None), is_odd, smaller is not table
    plainest = int(_is_header([*cells.iloc[0, fewest:]])), fewest
    return numbers_in(cells, *min(flaws, key=flaws.__getitem__, default=plainest))


def _layouts(cells: pd.DataFrame, fewest: int) -> Iterator[tuple[int, int, bool]]:
    """Possible counts of header rows and of label columns, and whether the first row looks odd."""
    for left in range(fewest, min(cells.shape[1], MAX_ORDER + 2)):
        names, first = {*cells.iloc[1:, left - 1].map(label)}, [*cells.iloc[0, left:].map(label)]
        are_states = left > 0 and len(names & {*first}) == len(first) >= len(names) - 1
        if left > fewest and not (are_states or all(n.isdecimal() or is_word(n) for n in names)):
            return
        words = sum(map(is_word, first))
        if 2 * words <= len(first):
            yield 0, left, words > 0 or are_states
        if are_states or _is_header(first):
            yield 1, left, 0 < words < len(first)


def _lists_contexts(table: pd.DataFrame) -> bool:
    names = [line.names for line in table.index]
    states = [name for line in table.columns for name in line.names] or ["0", "1"]
    return {*names} == {*product(states, repeat=min(len(names[0]), 2))}


def _labelled(cells: pd.DataFrame, top: int, left: int) -> pd.DataFrame:
    rows = [
        Line(f"Row {line}" + f" ({' '.join(names)})" * any(names), (*map(label, names),))
        for line, names in zip(cells.index[top:], cells.to_numpy()[top:, :left], strict=True)
    ]
    columns = [
        Line(f"Column {i + 1}", (label(name),) * top) for i, name in cells.iloc[0, left:].items()
    ]
    return pd.DataFrame(cells.iloc[top:, left:].map(number).to_numpy(float), rows, columns)


def numbers_in(cells: pd.DataFrame, top: int, left: int) -> pd.DataFrame:
    """The table under `top` header rows, and right of `left` columns of names."""
    table = _labelled(cells, top, left)
    if (ends := cells.iloc[top:, -1] == "").any():
        line = ends.idxmax() if ends.mean() <= 0.5 else ends.idxmin()
        raise InputError(f"Row {line} is ragged: it is longer or shorter than the other rows.")
    for row, column in np.argwhere(table.isna())[:1]:
        cell = cells.iat[top + row, left + column]
        what = f"{cell[:40]!r}, which is not a number," if is_word(cell) else "a missing entry"
        raise InputError(
            f"{table.index[row].place} has {what} in {table.columns[column].place.lower()}. "
            "Write 0 for a move that never happens."
        )
    return table


def without_totals(table: pd.DataFrame, fits: Fits, notes: list[str]) -> pd.DataFrame:
    """A total is known by its sums, and so in any language. It goes if the rest `fits`."""
    if fits(*table.shape) and (rows_are_laws(table) or rows_are_laws(table.T)):
        return table
    # In a bare table, one total could as well be chance, or a row that was lost.
    is_bare = not any(line.names for line in (*table.index, *table.columns))
    for columns in (_total_row(table.T), []):
        for rows in (_total_row(table.drop(columns=columns)), []):
            smaller = table.drop(rows).drop(columns=columns)
            if fits(*smaller.shape) and ((rows and columns) or not is_bare):
                kept = "holds totals, and was left out (totals=false keeps it)."
                notes += [f"{line.place} {kept}" for line in (*rows, *columns)]
                return smaller
    return table


def _total_row(table: pd.DataFrame) -> list[Line]:
    if len(table) < 3:
        return []
    # Entries may be rounded, and one may be mistyped.
    is_total = np.isclose(table, table.sum() - table, rtol=0.02, atol=0).mean(1) > 0.7
    # Under rows that are laws, a crosstab's margin is their average, and is named as no state is.
    name, others = table.index[-1].names[-1:], table.iloc[:-1]
    states = {line.names[-1:] for line in (*table.columns, *others.index)}
    if any(map(is_word, name)) and name not in states and rows_are_laws(table):
        is_total[-1] |= table.iloc[-1].between(others.min(), others.max()).all()
    return [*table.index[is_total][-1:]]

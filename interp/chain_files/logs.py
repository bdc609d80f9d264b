"""Sequences in tables: event logs, with a row for each step, and lists in JSON."""

import re
from collections import Counter
from string import digits
from typing import Any

import numpy as np
import pandas as pd

from interp.chain_files.cells import (
    SAMPLED_ROWS,
    column_index,
    is_numbering,
    is_word,
    label,
    number,
    read_cells,
)
from interp.chain_files.options import TextOptions
from interp.chain_files.times import check_order, is_about_time, sorted_rows
from interp.support.settings import first_few
from probes import InputError

_INDEX = "index"
"""What a first column without a name is called."""

_ID_NAME = re.compile(r"(?i:(.*[\W_])?id)|.*[a-z]I[dD]")
_MEASURES = r"duration|amount|price|count|score|value|temp\w*|note|remark|comment"
_MEASURE_NAME = re.compile(rf"(.*[\W_])?({_MEASURES})s?([\W_].*)?", re.IGNORECASE)


def nested_rows(content: Any) -> list[list[str]] | str:
    """The lists of states in parsed JSON; or, for records, the table that a CSV would hold."""
    if isinstance(content, dict) and len(content) == 1:
        (content,) = content.values()
    rows = content if isinstance(content, list) else [[content]]
    if rows and all(isinstance(row, dict) for row in rows):
        return pd.DataFrame(rows, dtype=object).to_csv(sep="\t", index=False, lineterminator="\n")
    if not all(isinstance(row, list) for row in rows):
        rows = [rows]
    if any(isinstance(each, list | dict) for row in rows for each in row):
        raise InputError("It must hold a list of states, a list of such lists, or of records.")
    return [["" if each is None else str(each).strip() for each in row] for row in rows]


def refuse_table(rows: list[list[str]], header: bool | None) -> None:
    """Refuse rows that may not be sequences: under an unclear header, or with ids or times."""
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda each: (widths[each], each), default=0)
    if width < 2 or widths[width] < 2 or 2 * widths[width] < len(rows):
        return
    # Between spaces, a header has no cell above an index.
    padded = [[""] * (width - len(row)) + row for row in rows if len(row) in (width - 1, width)]
    first, *body = [list(map(label, row)) for row in padded]
    are_words = all(is_word(cell) for cell in first if cell)
    is_named = are_words and all(map(set(first).isdisjoint, body))
    # t1, t2, t3 is plainly a header over sequences; 0, 1, 2 may be one.
    stems = {cell.rstrip(digits) for cell in first}
    is_unclear = is_numbering(first) or (is_named and len(stems) > 1)
    if not (is_named or header):
        body.insert(0, first)
    if (is_unclear and header is None) or _has_ids_or_times(body):
        names = first_few(repr(name or _INDEX) for name in first)
        raise InputError(
            f"It is a table, whose header or first row is {names}. If a row is a step, name the "
            "columns of states and of sequence ids, as in column=state,group=id. If a row is a "
            "sequence, name its id with group=; or, if all cells are states, add split=symbols and "
            "header=true or header=false. A transition matrix takes file:, not text:."
        )


def _has_ids_or_times(rows: list[list[str]]) -> bool:
    """Whether an outer column stands out. Over sequences, all columns hold the same states."""
    columns = list(zip(*rows, strict=True))
    columns_with = Counter(cell for column in columns for cell in set(column))
    for column in columns[:3] + columns[-1:]:
        only_here = [cell for cell in set(column) if columns_with[cell] == 1]
        steps = np.diff(list(map(number, column)))
        counts_up = len(steps) > 8 and np.mean(steps == 1) > 0.6
        if counts_up or 2 * len(only_here) > max(2, len(set(column))):
            return True
    return False


def _header_and_cells(text: str, options: TextOptions) -> tuple[list[str], pd.DataFrame]:
    asked = [name.casefold() for name in (options.column, options.group) if name and is_word(name)]
    is_one_column = len(asked) == 1 and asked[0] in text[: 2**12].casefold().split("\n")
    cells = read_cells(text, "\t" if is_one_column else None)
    # Above the header there may be a title, which has fewer cells and not the asked names.
    top = cells.head(SAMPLED_ROWS)
    may_be_header = top.map(str.casefold).isin(asked).any(axis=1)
    if not may_be_header.any():
        filled = (top != "").sum(axis=1)
        may_be_header = 2 * filled > filled.median()
    cells = cells.loc[may_be_header.idxmax() :]
    cells = cells.loc[:, (cells != "").any()]
    header = list(cells.iloc[0])
    body = cells.iloc[1:]
    # R leaves out the corner above its row names.
    if header[-1] == "" and (body.iloc[:, -1] != "").all():
        header = ["", *header[:-1]]
    has_header = options.header
    if has_header is None:
        is_numbered = is_numbering(list(filter(None, header)))
        has_header = bool(asked) or is_numbered or not (body == header).any(axis=None)
    if has_header:
        return [header[0] or _INDEX, *header[1:]], body
    return [""] * len(header), cells


def logged_rows(text: str, options: TextOptions, notes: list[str]) -> list[list[str]]:
    """The states in `column`, for each `group`; without a column, the rest of each row."""
    header, cells = _header_and_cells(text, options)
    # A column with no name of its own goes by its number.
    cells.columns = [
        name if name and header.count(name) == 1 else str(place)
        for place, name in enumerate(header, start=1)
    ]

    def column(name: str) -> pd.Series:
        return cells.iloc[:, column_index(header, name)]

    ids = pd.Series("", cells.index, name="")
    if options.group:
        ids = column(options.group)
    others = cells.drop(columns=ids.name, errors="ignore")
    if options.column is None:
        if ids.duplicated().any():
            raise InputError(f"Its ids repeat, so add column=, from {first_few(header)}.")
        check_header_order(list(others.columns), options)
        return others.to_numpy().tolist()
    states = column(options.column)
    others = others.drop(columns=states.name, errors="ignore")
    lacks_id = (ids == "") & (states != "")
    if options.group and lacks_id.any():
        raise InputError(f"Row {lacks_id.idxmax()} has no {options.group!r}. Give every row one.")
    ids = ids.map(label)
    if options.time:
        times = column(options.time)
        states = states[sorted_rows(times, ids, options.dates)]
        others = others.drop(columns=times.name, errors="ignore")
    elif options.time is None:
        check_order(others, ids, options.dates)
    if options.group is None and len(header) - header.count(_INDEX) > 1:
        _refuse_ids(others, states)
        notes.append("All rows were read as one sequence. If they hold several, add group=.")
    return [sequence.tolist() for _, sequence in states.groupby(ids, sort=False)]


def check_header_order(names: list[str], options: TextOptions) -> None:
    """Refuse sequences in rows whose header holds times that go back."""
    if options.time is None:
        times = pd.DataFrame({"header": names}, range(1, len(names) + 1), dtype=object)
        check_order(times, pd.Series("all", times.index), options.dates, line="column")


def _refuse_ids(columns: pd.DataFrame, states: pd.Series) -> None:
    """Refuse labels that recur, unless they are times, measures or the state's other name."""
    for name, column in columns.items():
        values = column[column != ""]
        distinct = values.drop_duplicates()
        if _ID_NAME.fullmatch(name):
            are_ids = 1 < len(distinct) < len(values)
        else:
            are_fractions = (distinct.map(number) % 1 > 0).mean() > 0.5
            is_other = are_fractions or _MEASURE_NAME.fullmatch(name) or is_about_time(column)
            are_ids = 1 < len(distinct) <= 2 * len(values) / 3 and not is_other
        if are_ids and column.groupby(states).nunique().max() > 1:
            raise InputError(
                f"Its {name!r} may hold the ids of several sequences. If so, add group={name}. If "
                "all rows are one sequence, add group=false."
            )

"""Sequences in tables: event logs, with a row for each step, and lists in JSON."""

import re
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from interp.chain_files.cells import column_index, is_count, is_word, label, number, read_cells
from interp.chain_files.options import TextOptions
from interp.chain_files.times import check_order, is_about_time, sorted_rows
from interp.support.settings import first_few
from probes import InputError

_INDEX = "index"
"""What a first column without a name is called."""

_ID_NAME = re.compile(r"(?i:(.*[\W_])?id)|.*[a-z]I[dD]")
_MEASURE_NAME = re.compile(
    r"(?i)(.*[\W_])?(duration|amount|price|count|score|value|temp\w*|note|remark|comment)s?([\W_].*)?"
)


def nested_rows(content: Any) -> list[list[str]] | str:
    """Its lists of states; or, for records, the table that a CSV would hold."""
    if isinstance(content, dict) and len(content) == 1:
        (content,) = content.values()
    items = content if isinstance(content, list) else [[content]]
    if items and all(isinstance(each, dict) for each in items):
        return pd.DataFrame(items, dtype=object).to_csv(sep="\t", index=False, lineterminator="\n")
    rows = items if all(isinstance(each, list) for each in items) else [items]
    if any(isinstance(each, list | dict) for row in rows for each in row):
        raise InputError("It must hold a list of states, a list of such lists, or of records.")
    return [["" if each is None else str(each).strip() for each in row] for row in rows]


def refuse_table(rows: list[list[str]], header: bool | None) -> None:
    """Where each row is a sequence, all columns hold the same states. Ids and times stand out."""
    width, count = max(Counter(map(len, rows)).items(), key=lambda pair: pair[::-1], default=(0, 0))
    # Between spaces, a header has no cell above an index.
    padded = [[""] * (width - len(row)) + row for row in rows if 0 <= width - len(row) <= 1]
    if width < 2 or count < 2 or 2 * count < len(rows):
        return
    first, *body = [[*map(label, row)] for row in padded]
    is_named = all(is_word(c) or not c for c in first) and all(map({*first}.isdisjoint, body))
    # t1, t2, t3 is plainly a header over sequences; 0, 1, 2 may be one.
    is_unclear = is_count(first) or (is_named and len({c.rstrip("0123456789") for c in first}) > 1)
    columns = [*zip(*body if is_named or header else (first, *body), strict=True)]
    uses = Counter(cell for cells in columns for cell in {*cells})

    def is_odd(cells: tuple[str, ...]) -> bool:
        own, steps = sum(uses[cell] == 1 for cell in {*cells}), np.diff([*map(number, cells)])
        return 2 * own > max(2, len({*cells})) or (len(steps) > 8 and np.mean(steps == 1) > 0.6)

    if (is_unclear and header is None) or any(map(is_odd, columns[:3] + columns[-1:])):
        names = first_few(repr(name or _INDEX) for name in first)
        raise InputError(
            f"It is a table, whose header or first row is {names}. If a row is a step, name the "
            "columns of states and of sequence ids, as in column=state,group=id. If a row is a "
            "sequence, name its id with group=; or, if all cells are states, add split=symbols and "
            "header=true or header=false. A transition matrix takes file:, not text:."
        )


def _header_and_cells(text: str, options: TextOptions) -> tuple[list[str], pd.DataFrame]:
    asked = [name.casefold() for name in (options.column, options.group) if name and is_word(name)]
    lines = text[: 2**12].casefold().split("\n")
    cells = read_cells(text, "\t" if len(asked) == 1 and asked[0] in lines else None)
    # Above the header there may be a title, which has fewer cells and not the asked names.
    top = cells.head(200)
    filled, is_named = (top != "").sum(axis=1), top.map(str.casefold).isin(asked).any(axis=1)
    cells = cells.loc[(is_named if is_named.any() else 2 * filled > filled.median()).idxmax() :]
    cells = cells.loc[:, (cells != "").any()]
    header, body = [*cells.iloc[0]], cells.iloc[1:]
    # R leaves out the corner above its row names.
    header = ["", *header[:-1]] if header[-1] == "" and (body.iloc[:, -1] != "").all() else header
    has_header = asked or is_count([*filter(None, header)]) or not (body == header).any(axis=None)
    if has_header if options.header is None else options.header:
        return [header[0] or _INDEX, *header[1:]], body
    return [""] * len(header), cells


def logged_rows(text: str, options: TextOptions, notes: list[str]) -> list[list[str]]:
    """The states in `column`, for each `group`; without a column, the rest of each row."""
    header, cells = _header_and_cells(text, options)
    # A column with no name of its own goes by its number.
    cells.columns = [n if header.count(n) == 1 and n else str(i + 1) for i, n in enumerate(header)]

    def column(name: str) -> pd.Series:
        return cells.iloc[:, column_index(header, name)]

    ids = column(options.group) if options.group else pd.Series("", cells.index, name="")
    others = cells.drop(columns=ids.name, errors="ignore")
    if options.column is None:
        if ids.duplicated().any():
            raise InputError(f"Its ids repeat, so add column=, from {first_few(header)}.")
        check_header_order([*others.columns], options)
        return others.to_numpy().tolist()
    states = column(options.column)
    others = others.drop(columns=states.name, errors="ignore")
    if options.group and (lost := (ids == "") & (states != "")).any():
        raise InputError(f"Row {lost.idxmax()} has no {options.group!r}. Give every row one.")
    ids = ids.map(label)
    if options.time:
        states = states[sorted_rows(column(options.time), ids, options.dates)]
        others = others.drop(columns=column(options.time).name, errors="ignore")
    elif options.time is None:
        check_order(others, ids, options.dates)
    if options.group is None and len(header) - header.count(_INDEX) > 1:
        _refuse_ids(others, states)
        notes.append("All rows were read as one sequence. If they hold several, add group=.")
    return [each.tolist() for _, each in states.groupby(ids, sort=False)]


def check_header_order(names: list[str], options: TextOptions) -> None:
    """Over sequences in rows, the header holds the times."""
    if options.time is None:
        times = pd.DataFrame({"header": names}, range(1, len(names) + 1), dtype=object)
        check_order(times, pd.Series("all", times.index), options.dates, line="column")


def _refuse_ids(columns: pd.DataFrame, states: pd.Series) -> None:
    """Labels that recur may be ids, unless they are times, measures or the state's other name."""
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

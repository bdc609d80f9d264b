"""Recognising the times in an event log, and checking that its rows follow them."""

import re
import warnings

import numpy as np
import pandas as pd

from interp.chain_files.cells import MISSING, SAMPLED_ROWS, number
from probes import InputError

_MOST = 0.8
"""The share of a column's cells, or of its steps, that decides what it holds."""

_TIME_NAME = re.compile(r"t|time|date|datetime|timestamp|step", re.IGNORECASE)
_WORD_START = r"(^|[\W_]|[a-z](?=[A-Z]))"
_TIME_WORD = re.compile(
    rf"{_WORD_START}(?i:time|date|step|tick|elapsed|second|minute|hour|day|week|month|year)"
)
_AMBIGUOUS_DATE = r"\b(?<![:./-])(\d\d?)[./-]\s?(\d\d?)[./-]\s?(\d{4}|\d\d)(?!\.?\d)"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(\w*(ary|ber)|ch|il|e|y|ust)?"
_DATE = re.compile(
    rf"""{_AMBIGUOUS_DATE}                              # 03/04/24
    | \b\d{{4}}[./-]\s?\d\d?[./-]\s?\d                  # 2024-03-23
    | \b\d{{8}}[T\ _]\d                                 # 20240323T10
    | \b{_MONTH}\W+\d                                   # March 23
    | \b\d\d?\W?{_MONTH}(\b|\d)                         # 23 Mar
    | \b\d\d?\W+(de\ )?[^\W\d]{{3,}}\W+(de\ )?\d\d      # 23 de marzo de 2024, in any language
    """,
    re.VERBOSE | re.IGNORECASE,
)
_DOTTED_DATE = r"\d\. ?\d\d?\."
_LARGEST_UNIT_FIRST = re.compile(r"^((19|20)\d\d[^\d,.]{1,2}\d|\d+:\d\d|\d+ days? \d)")
"""As in 2024-W9 or 9:05."""
_CLOCK = re.compile(r"^\d\d?:\d\d")
_TWELVE_HOUR_CLOCK = re.compile(r"^\d\d?:[\d:.]+ ?[AP]M", re.IGNORECASE)
_ZONE_NAME = r" \(?((?![AP]M)[A-Z]{2,5})\b\)?"
_COLON_AFTER_YEAR = r"(?<=/\d{4}):"
_UP_TO_THREE_NUMBERS = r"(\d+)\D*(\d+)?\D*(\d+)?"
_WHOLE_PART = r"(?<![.,\d])\d+"
_WORD_BEFORE_NUMBER = r"^[^\W\d]\D*(?=\d+$)"

_AS_MONTH_FIRST = {"mdy": r"\1/\2/\3", "dmy": r"\2/\1/\3", "ymd": r"\2/\3/\1"}
_ASK_DATES = "Its dates can be read in two ways, and it matters. Add dates={} or dates={}."
_ASK_TIME = "Sort it, oldest first; or add time=COLUMN to sort by that, or time=false to keep it."


def sorted_rows(column: pd.Series, ids: pd.Series, dates: str | None) -> pd.Index:
    """The rows in the order of one column's times."""
    found = {}
    for order in _date_orders(column.to_frame(), dates):
        times = _times(column, order)
        if times.isna().any():
            row = times.isna().idxmax()
            raise InputError(f"Row {row} has {column[row]!r} for its time. Write 2024-03-23 10:05.")
        has_ties = pd.concat([ids, times], axis=1).duplicated().any()
        if (has_ties or _holds(column, _CLOCK)) and (_steps(times, ids) < 0).any():
            raise InputError(
                f"Its {column.name!r} goes back, and has equal times or no dates, so the order is "
                "unknown. Sort the rows; or, if it holds several sequences, add group=."
            )
        found[order] = times.sort_values(kind="stable").index
    if len({tuple(rows) for rows in found.values()}) > 1:
        raise InputError(_ASK_DATES.format(*found))
    return found[order]


def check_order(
    columns: pd.DataFrame, ids: pd.Series, dates: str | None, line: str = "row"
) -> None:
    """Refuse a log in which anything that may be its time goes back."""
    orders = _date_orders(columns, dates)
    problems = {order: _going_back(columns, ids, order, line) for order in orders}
    if all(problems.values()):
        problem = problems[orders[0]]
        if (ids == "").all():
            problem = f"{problem} If it holds several sequences, name their ids with group=."
        raise InputError(f"{problem} {_ASK_TIME}")
    if any(problems.values()):
        raise InputError(_ASK_DATES.format(*problems))


def is_about_time(column: pd.Series) -> bool:
    """Whether a column's name, or what it holds, suggests times."""
    is_named = bool(_TIME_WORD.search(str(column.name)))
    return is_named or _holds(column, _LARGEST_UNIT_FIRST) or _is_surely_time(column)


def _is_surely_time(column: pd.Series) -> bool:
    """Dates, numbers such as 1711152000 and 20240323, or any numbers under a plain name."""
    numbers = _filled(column).head(SAMPLED_ROWS).map(number).dropna()
    is_named = len(numbers) > 0 and _TIME_NAME.fullmatch(str(column.name))
    return bool(is_named) or _are_large_and_close(numbers, 1e7) or _holds(column, _DATE)


def _going_back(columns: pd.DataFrame, ids: pd.Series, order: str, line: str) -> str | None:
    """A sentence on the first column that may hold times, and goes back or cannot be read."""
    sure = []
    possible = []
    steps = {}
    for name, column in columns.items():
        parts = _times(column, order).to_frame(0)
        if parts[0].count() < _MOST * len(_filled(column)):
            if _holds(column, _DATE):
                return f"Its {name!r} may hold times, which cannot be read. Write 2024-03-23 10:05."
            # Each number in 23.03. or Q1 2024 counts as a column of its own.
            parts = column.str.extract(_UP_TO_THREE_NUMBERS).astype(float)
        for part, times in parts.items():
            steps[name, part] = _steps(times, ids)
            if _is_surely_time(column):
                sure.append((name, part))
            elif is_about_time(column) or _look_like_times(times, ids):
                possible.append((name, part))
    changes = {key: np.count_nonzero(each) for key, each in steps.items()}
    for key in (*sure, *possible):
        # The hour may go back where the day goes on, and so may what only looks like a time.
        coarser = {other for other in steps if 2 * changes[other] <= changes[key]}
        overruling = coarser.intersection(sure) if key in sure else coarser.union(sure)
        is_back = steps[key] < 0
        for other in overruling:
            is_back &= steps[other] <= 0
        if is_back.any():
            return f"Its {key[0]!r} goes back at {line} {is_back.idxmax()}."
    return None


def _look_like_times(times: pd.Series, ids: pd.Series) -> bool:
    """Years, a spreadsheet's day numbers, counters, and whatever mostly runs one way."""
    steps = _steps(times, ids)
    rises = steps[steps != 0] > 0
    runs_one_way = max(rises.mean(), 1 - rises.mean()) >= _MOST
    gaps = times.sort_values().groupby(ids).diff().dropna()
    is_counter = gaps.median() > 0 and (gaps == gaps.median()).mean() > _MOST
    has_pattern = len(rises) > 2 and (is_counter or runs_one_way)
    return has_pattern or _are_large_and_close(times.dropna(), 1900)


def _are_large_and_close(numbers: pd.Series, least: float) -> bool:
    return numbers.min() >= least and numbers.max() < 2 * numbers.min()


def _steps(times: pd.Series, ids: pd.Series) -> pd.Series:
    """How far each row's time is from the last one of its sequence, or 0."""
    return times.groupby(ids).ffill().groupby(ids).diff().fillna(0)


def _filled(column: pd.Series) -> pd.Series:
    return column[~column.str.lower().isin(MISSING)]


def _holds(column: pd.Series, pattern: re.Pattern) -> bool:
    """Whether most cells at the top of a column have this pattern."""
    top = _filled(column).head(SAMPLED_ROWS)
    return top.map(lambda cell: bool(pattern.search(cell))).mean() > _MOST


def _date_orders(columns: pd.DataFrame, asked: str | None) -> list[str]:
    """The orders of day, month and year in which dates such as 03/04/24 can all be read."""
    dated = [column for _, column in columns.items() if _holds(column, _DATE)]
    if not dated:
        return ["mdy"]
    written = pd.concat(dated).drop_duplicates()
    first, second, third = written.str.extract(_AMBIGUOUS_DATE).astype(float).max()
    if np.isnan(first):
        return ["mdy"]
    fits = {
        "mdy": first <= 12 and second <= 31,
        "dmy": first <= 31 and second <= 12,
        "ymd": second <= 12 and third <= 31 and not written.str.contains(_DOTTED_DATE).any(),
    }
    orders = [order for order in fits if fits[order] and asked in (None, order)]
    if not orders:
        wanted = asked or "one order of day and month"
        raise InputError(f"Its dates do not all fit {wanted}. Correct that, or add time=false.")
    return orders


def _times(column: pd.Series, order: str) -> pd.Series:
    """Numbers that rise with the time, and NaN where there is none."""
    cells = _filled(column)
    if _holds(cells, _DATE) or _holds(cells, _TWELVE_HOUR_CLOCK):
        times = _microseconds(
            cells.str.replace(_AMBIGUOUS_DATE, _AS_MONTH_FIRST[order], n=1, regex=True)
        )
    elif _holds(cells, _LARGEST_UNIT_FIRST):
        padded = cells.str.replace(_WHOLE_PART, lambda part: part[0].zfill(9), regex=True)
        times = padded.rank(method="dense")
    else:
        times = cells.str.replace(_WORD_BEFORE_NUMBER, "", regex=True).map(number)
    return times.astype(float).reindex(column.index)


def _microseconds(cells: pd.Series) -> pd.Series:
    # pandas knows zones by their offsets. One that is named throughout changes no order.
    if cells.str.extract(_ZONE_NAME)[0].nunique() == 1:
        cells = cells.str.replace(_ZONE_NAME, "", regex=True)
    # Web servers put a colon before the hour.
    cells = cells.str.replace(_COLON_AFTER_YEAR, " ", regex=True)
    with warnings.catch_warnings(action="ignore"):
        dates = pd.to_datetime(cells, errors="coerce", utc=True)
        rest = pd.to_datetime(cells[dates.isna()], errors="coerce", utc=True, format="mixed")
    return pd.concat(each.dropna().dt.as_unit("us").astype("int64") for each in (dates, rest))

"""Knowing the times in an event log by what they hold, and whether its rows follow them."""

import re
import warnings

import numpy as np
import pandas as pd

from interp.chain_files.cells import MISSING, number
from probes import InputError

_MOST = 0.8
_NAME = re.compile(r"t|time|date|datetime|timestamp|step", re.IGNORECASE)
_HINT = re.compile(
    r"(^|[\W_]|[a-z](?=[A-Z]))(?i:time|date|step|tick|elapsed|second|minute|hour|day|week|month|year)"
)
_THREE_NUMBERS = r"\b(?<![:./-])(\d\d?)[./-]\s?(\d\d?)[./-]\s?(\d{4}|\d\d)(?!\.?\d)"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(\w*(ary|ber)|ch|il|e|y|ust)?"
_DATE = re.compile(
    rf"""{_THREE_NUMBERS} | \b\d{{4}}[./-]\s?\d\d?[./-]\s?\d | \b\d{{8}}[T\ _]\d
    | \b{_MONTH}\W+\d | \b\d\d?\W?{_MONTH}(\b|\d)
    # Between a day and a year, a month's name may be in any language.
    | \b\d\d?\W+(de\ )?[^\W\d]{{3,}}\W+(de\ )?\d\d""",
    re.VERBOSE | re.IGNORECASE,
)
_LARGEST_UNIT_FIRST = re.compile(r"^((19|20)\d\d[^\d,.]{1,2}\d|\d+:\d\d|\d+ days? \d)")
"""As in 2024-W9 or 9:05."""
_CLOCK = re.compile(r"^\d\d?:\d\d")
_HALF_DAY = re.compile(r"^\d\d?:[\d:.]+ ?[AP]M", re.IGNORECASE)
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
        several = "If it holds several sequences, name their ids with group=. " * bool(
            (ids == "").all()
        )
        raise InputError(f"{next(iter(problems.values()))} {several}{_ASK_TIME}")
    if any(problems.values()):
        raise InputError(_ASK_DATES.format(*problems))


def is_about_time(column: pd.Series) -> bool:
    """By its name, or by what it holds."""
    is_named = bool(_HINT.search(str(column.name)))
    return is_named or _holds(column, _LARGEST_UNIT_FIRST) or _is_surely_time(column)


def _is_surely_time(column: pd.Series) -> bool:
    """Dates, numbers such as 1711152000 and 20240323, or any numbers under a plain name."""
    numbers = _filled(column).head(200).map(number).dropna()
    is_named = len(numbers) > 0 and _NAME.fullmatch(str(column.name))
    return bool(is_named) or _are_large_and_close(numbers, 1e7) or _holds(column, _DATE)


def _going_back(columns: pd.DataFrame, ids: pd.Series, order: str, line: str) -> str | None:
    sure, possible, steps = [], [], {}
    for name, column in columns.items():
        parts = _times(column, order).to_frame(0)
        if parts[0].count() < _MOST * len(_filled(column)):
            if _holds(column, _DATE):
                return f"Its {name!r} may hold times, which cannot be read. Write 2024-03-23 10:05."
            # Each number in 23.03. or Q1 2024 counts as a column of its own.
            parts = column.str.extract(r"(\d+)\D*(\d+)?\D*(\d+)?").astype(float)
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
        stronger = coarser.intersection(sure) if key in sure else coarser.union(sure)
        is_back = steps[key] < 0
        for other in stronger:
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
    return _filled(column).head(200).map(lambda cell: bool(pattern.search(cell))).mean() > _MOST


def _date_orders(columns: pd.DataFrame, asked: str | None) -> list[str]:
    """The orders of day, month and year in which dates such as 03/04/24 can all be read."""
    dated = [column for _, column in columns.items() if _holds(column, _DATE)]
    if not dated:
        return ["mdy"]
    written = pd.concat(dated).drop_duplicates()
    first, second, third = written.str.extract(_THREE_NUMBERS).astype(float).max()
    is_dotted = written.str.contains(r"\d\. ?\d\d?\.").any()
    possible = {"mdy": first <= 12 and second <= 31, "dmy": first <= 31 and second <= 12}
    possible["ymd"] = second <= 12 and third <= 31 and not is_dotted
    if np.isnan(first):
        return ["mdy"]
    if not (orders := [order for order in possible if possible[order] and asked in (None, order)]):
        wanted = asked or "one order of day and month"
        raise InputError(f"Its dates do not all fit {wanted}. Correct that, or add time=false.")
    return orders


def _times(column: pd.Series, order: str) -> pd.Series:
    """Numbers that rise with the time, and NaN where there is none."""
    cells = _filled(column)
    if _holds(cells, _DATE) or _holds(cells, _HALF_DAY):
        times = _dates(cells.str.replace(_THREE_NUMBERS, _AS_MONTH_FIRST[order], n=1, regex=True))
    elif _holds(cells, _LARGEST_UNIT_FIRST):
        padded = cells.str.replace(r"(?<![.,\d])\d+", lambda part: part[0].zfill(9), regex=True)
        times = padded.rank(method="dense")
    else:
        times = cells.str.replace(r"^[^\W\d]\D*(?=\d+$)", "", regex=True).map(number)
    return times.astype(float).reindex(column.index)


def _dates(cells: pd.Series) -> pd.Series:
    # pandas knows zones by their offsets. One that is named throughout changes no order.
    zone = r" \(?((?![AP]M)[A-Z]{2,5})\b\)?"
    if cells.str.extract(zone)[0].nunique() == 1:
        cells = cells.str.replace(zone, "", regex=True)
    # Web servers put a colon before the hour.
    cells = cells.str.replace(r"(?<=/\d{4}):", " ", regex=True)
    with warnings.catch_warnings(action="ignore"):
        dates = pd.to_datetime(cells, errors="coerce", utc=True)
        rest = pd.to_datetime(cells[dates.isna()], errors="coerce", utc=True, format="mixed")
    return pd.concat(each.dropna().dt.as_unit("us").astype("int64") for each in (dates, rest))

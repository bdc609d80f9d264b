"""From a file to a checked transition matrix."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Float

from interp.chain_files import arrays, edges, printed, tables
from interp.chain_files.cells import read_content
from interp.chain_files.contexts import names_of, row_order, state_labels
from interp.chain_files.options import MatrixOptions
from interp.chain_files.tables import Fits, is_stochastic
from interp.support.fields import ROUNDING
from interp.support.files import check_decoded, check_file, errors_about
from interp.support.limits import MAX_MATRIX_BYTES, MAX_ORDER, check_table
from probes import InputError

_MOST_ROUNDING = 0.1
_TURN = "If moves start from the columns, add transpose=true; if from the rows, transpose=false."
_CORNER_SLASH = re.compile(r"\s*[\\/]")
_FROM_PREFIX = re.compile(r"from[\s_:]", re.IGNORECASE)


@dataclass(frozen=True)
class Reading:
    """What a file held. `notes` say what had to be guessed or mended."""

    table: Float[np.ndarray, "context state"]
    labels: list[str]
    order: int
    notes: list[str]


def read_matrix(options: MatrixOptions) -> Reading:
    """Read a transition matrix of any order, and normalise its rows."""

    def fits(rows: int, columns: int) -> int | None:
        if options.transpose:
            return _order_of(columns, rows)
        return _order_of(rows, columns)

    notes: list[str] = []
    table = read_table(options, fits, notes)
    with errors_about(Path(options.path)):
        rows, columns = table.shape
        order = _order_of(rows, columns)
        if order is None:
            raise _wrong_shape(rows, columns, options)
        check_table(columns, order)
        labels = state_labels(table, order)
        context_rows = row_order(table, labels, order)
        values = table.to_numpy()
        zero_rows = table.index[values.sum(1) == 0]
        if len(zero_rows):
            raise InputError(f"{zero_rows[0].place} is all zeros, so nothing can follow it.")
        _check_sums(table, options, notes)
    kernel = values / values.sum(1, keepdims=True)
    return Reading(kernel[context_rows], labels, order, notes)


def read_table(options: MatrixOptions, fits: Fits, notes: list[str]) -> pd.DataFrame:
    """Read a table of finite numbers, none of them negative.

    Rows that sum to 1 show that it was read rightly. Without them, any doubt is an error.
    """
    path = Path(options.path).expanduser()
    check_file(path, MAX_MATRIX_BYTES)
    text = None
    if path.suffix.lower() != ".npy":
        check_top = None if options.transpose else tables.check_width
        text = read_content(options, MAX_MATRIX_BYTES, notes, check_top)
    doubts: list[str] = []
    with errors_about(path):
        if text is None:
            table = arrays.read_npy(path)
        else:
            table = _from_text(text, fits, options, doubts, notes)
        check_decoded(names_of(table.columns) or names_of(table.index), notes)
        table = table.mask((table < 0) & (table >= -ROUNDING), 0)
        if options.totals:
            table = tables.without_totals(table, fits, notes)
        if options.transpose:
            table = table.T
        are_counts = options.normalise and table.max(axis=None) > 1
        if doubts and (are_counts or not is_stochastic(table)):
            raise InputError(doubts[0])
        _check_entries(table)
    return table


def _from_text(
    text: str, fits: Fits, options: MatrixOptions, doubts: list[str], notes: list[str]
) -> pd.DataFrame:
    named = options.edges if isinstance(options.edges, tuple) else None
    content = printed.parse_literal(text, options.path, lines_are_rows=True)
    if content is not None:
        cells, is_by_state = arrays.nested_cells(content)
    else:
        if not options.transpose:
            tables.check_width(text)
        if options.edges:
            edges.check_first_moves(text, named)
        text = printed.with_commented_header(printed.plain_table(text), options.header, notes)
        cells = tables.find_table(text)
        is_by_state = False
    cells = _without_thousands(cells, options.decimal, doubts)
    if options.edges and (columns := edges.edge_columns(cells, named, doubts)):
        return edges.pivoted(cells[columns])
    table = tables.as_table(cells, fits, doubts)
    if options.transpose is None:
        # A corner such as "to \ from" names the rows, and then the columns.
        rows_name = _CORNER_SLASH.split(cells.iat[0, 0])[0]
        if edges.TO_NAME.fullmatch(rows_name) or _FROM_PREFIX.match(cells.iat[0, -1]):
            doubts.append(f"Its header puts the next state on the rows. {_TURN}")
        # Only its spacing tells DataFrame.to_json from a table that was written row by row.
        if is_by_state and '":{' in text:
            doubts.append(f"It may be transposed, since pandas writes columns first. {_TURN}")
        if is_by_state and is_stochastic(table) == is_stochastic(table.T):
            notes.append("Moves were read from the outer keys; transpose=true turns that.")
    return table


def _without_thousands(cells: pd.DataFrame, decimal: str | None, doubts: list[str]) -> pd.DataFrame:
    """Drop the marks between thousands if `decimal` tells which they are; else doubt them."""
    distinct = pd.unique(cells.to_numpy().ravel())
    for mark, other_mark in ((",", "point"), (".", "comma")):
        mark_between_digits = re.compile(rf"\d[{mark}]\d")
        grouped_thousands = re.compile(rf"[1-9]\d{{0,2}}([{mark}]\d{{3}})+([^\d{mark}]\d+)?")
        marked = list(filter(mark_between_digits.search, distinct))
        grouped = filter(grouped_thousands.fullmatch, marked)
        if decimal == other_mark:
            plain = {cell: cell.replace(mark, "") for cell in grouped}
            cells = cells.map(lambda cell, plain=plain: plain.get(cell, cell))
        elif marked and not decimal and all(map(grouped_thousands.fullmatch, marked)):
            doubts.append(
                f"In the cell {marked[0]!r}, the {mark!r} may mark thousands or decimals. Say "
                "which mark is the decimal one, with decimal=point or decimal=comma."
            )
    return cells


def _order_of(rows: int, columns: int) -> int | None:
    """The k for which there are columns^k rows."""
    return next((k for k in range(1, MAX_ORDER + 1) if columns > 1 and columns**k == rows), None)


def _wrong_shape(rows: int, columns: int, options: MatrixOptions) -> InputError:
    message = (
        f"It has {rows} row(s) of {columns} number(s). A chain on S states needs S "
        "columns, and S rows at order 1 or S^k at order k."
    )
    if _order_of(columns, rows) and not options.transpose:
        message += " If its columns are the contexts, add transpose=true."
    if columns == 1:
        message += " If it is an edge list, name its columns, as in edges=[1,2,3]."
    return InputError(message)


def _check_entries(table: pd.DataFrame) -> None:
    wrong = np.argwhere(~np.isfinite(table) | (table < 0))
    if len(wrong):
        row, column = wrong[0]
        value = table.iat[row, column]
        cause = "negative" if value < 0 else "missing or infinite"
        place = table.index[row].place
        raise InputError(f"{place} has a {cause} entry, {value:g}, as its number {column + 1}.")


def _check_sums(table: pd.DataFrame, options: MatrixOptions, notes: list[str]) -> None:
    """Refuse rows that are further from summing to 1, or to 100, than rounding explains."""
    values = table.to_numpy()
    rows_in_percent = np.isclose(values.sum(1), 100, rtol=_MOST_ROUNDING).mean() >= 0.5
    columns_in_percent = np.abs(values.sum(0) - 100).max() <= 1
    whole = 100 if rows_in_percent or columns_in_percent else 1
    errors = np.abs(values.sum(1) / whole - 1)
    if errors.max() <= ROUNDING:
        return
    slack = _rounding_slack(values / whole)
    is_wrong = errors > slack
    if is_wrong.any():
        row = is_wrong.argmax()
        column_slack = slack
    else:
        row = errors.argmax()
        column_slack = ROUNDING
    sums = f"{table.index[row].place} sums to {values[row].sum():.6g}"
    columns_add_up = np.abs(values.sum(0) / whole - 1).max() <= column_slack
    if columns_add_up and options.transpose is None and len(table) == len(table.columns):
        raise InputError(f"{sums}: its columns sum to {whole}, and its rows do not. {_TURN}")
    if options.normalise:
        return
    if is_wrong.any():
        # Rescaling would only hide a mistyped probability.
        are_counts = np.array_equal(values, values.round()) and is_wrong.mean() > 0.5
        is_joint = abs(values.sum() - 1) <= slack
        fix = "For counts, add normalise=true." if are_counts or is_joint else "Correct the row."
        raise InputError(f"{sums}, not {whole}, which rounding cannot explain. {fix}")
    off = errors.max()
    notes.append(f"The matrix's rows were up to {off:.2g} from summing to 1, and were rescaled.")


def _rounding_slack(values: Float[np.ndarray, "context state"]) -> float:
    """How far a row's sum can be off if its entries were rounded to the places that they show."""
    for places in range(2, 7):
        if np.allclose(values, values.round(places), rtol=0, atol=1e-7):
            return min(values.shape[1] * 0.5 * 10.0**-places, _MOST_ROUNDING) + ROUNDING
    return 1e-3

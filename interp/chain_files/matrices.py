"""From a file to a checked transition matrix."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Float

from interp.chain_files.arrays import nested_cells, read_npy
from interp.chain_files.cells import content_of
from interp.chain_files.contexts import names_of, row_order, state_labels
from interp.chain_files.edges import TO, check_first_moves, edge_columns, pivoted
from interp.chain_files.options import MatrixOptions
from interp.chain_files.printed import parse_literal, plain_table
from interp.chain_files.tables import (
    Fits,
    as_table,
    check_top,
    find_table,
    rows_are_laws,
    with_commented_header,
    without_totals,
)
from interp.support.fields import ROUNDING
from interp.support.files import check_decoded, check_file, naming
from interp.support.limits import MAX_MATRIX_BYTES, MAX_ORDER, check_table
from probes import InputError

_MOST_ROUNDING = 0.1
_TURN = "If moves start from the columns, add transpose=true; if from the rows, transpose=false."

Kernel = Float[np.ndarray, "context state"]


@dataclass(frozen=True)
class Reading:
    """What a file held. `notes` say what had to be guessed or mended."""

    table: Kernel
    labels: list[str]
    order: int
    notes: list[str]


def read_table(options: MatrixOptions, fits: Fits, notes: list[str]) -> pd.DataFrame:
    """Rows that sum to 1 show that it was read rightly. Without them, any doubt is an error."""
    path, doubts = Path(options.path).expanduser(), list[str]()
    check_file(path, MAX_MATRIX_BYTES)
    is_npy = path.suffix.lower() == ".npy"
    top_check = None if options.transpose else check_top
    text = None if is_npy else content_of(options, MAX_MATRIX_BYTES, notes, top_check)
    with naming(path):
        table = read_npy(path) if text is None else _from_text(text, fits, options, doubts, notes)
        check_decoded(names_of(table.columns) or names_of(table.index), notes)
        table = table.mask((table < 0) & (table >= -ROUNDING), 0)
        table = without_totals(table, fits, notes) if options.totals else table
        table = table.T if options.transpose else table
        are_counts = options.normalise and table.max(axis=None) > 1
        if doubts and (are_counts or not rows_are_laws(table)):
            raise InputError(doubts[0])
        for row, column in np.argwhere(~np.isfinite(table) | (table < 0))[:1]:
            value, place = table.iat[row, column], table.index[row].place
            cause = "negative" if value < 0 else "missing or infinite"
            raise InputError(f"{place} has a {cause} entry, {value:g}, as its number {column + 1}.")
    return table


def _from_text(
    text: str, fits: Fits, options: MatrixOptions, doubts: list[str], notes: list[str]
) -> pd.DataFrame:
    named = options.edges if isinstance(options.edges, tuple) else None
    if (content := parse_literal(text, options.path, lines_are_rows=True)) is not None:
        cells, is_by_state = nested_cells(content)
    else:
        if not options.transpose:
            check_top(text)
        if options.edges:
            check_first_moves(text, named)
        text = with_commented_header(plain_table(text), options.header, notes)
        cells, is_by_state = find_table(text), False
    cells = _without_thousands(cells, options.decimal, doubts)
    if options.edges and (columns := edge_columns(cells, named, doubts)):
        return pivoted(cells[columns])
    table, corner, last = as_table(cells, fits, doubts), cells.iat[0, 0], cells.iat[0, -1]
    if options.transpose is None:
        if TO.fullmatch(re.split(r"\s*[\\/]", corner)[0]) or re.match(r"(?i)from[\s_:]", last):
            doubts.append(f"Its header puts the next state on the rows. {_TURN}")
        # Only its spacing tells DataFrame.to_json from a table that was written row by row.
        if is_by_state and '":{' in text:
            doubts.append(f"It may be transposed, since pandas writes columns first. {_TURN}")
        if is_by_state and rows_are_laws(table) == rows_are_laws(table.T):
            notes.append("Moves were read from the outer keys; transpose=true turns that.")
    return table


def _without_thousands(cells: pd.DataFrame, decimal: str | None, doubts: list[str]) -> pd.DataFrame:
    distinct = pd.unique(cells.to_numpy().ravel())
    for mark, decimal_then in ((",", "point"), (".", "comma")):
        grouped = re.compile(rf"[1-9]\d{{0,2}}([{mark}]\d{{3}})+([^\d{mark}]\d+)?")
        marked = [*filter(re.compile(rf"\d[{mark}]\d").search, distinct)]
        if decimal == decimal_then:
            plain = {cell: cell.replace(mark, "") for cell in filter(grouped.fullmatch, marked)}
            cells = cells.map(lambda cell, plain=plain: plain.get(cell, cell))
        elif marked and not decimal and all(map(grouped.fullmatch, marked)):
            doubts.append(
                f"In the cell {marked[0]!r}, the {mark!r} may mark thousands or decimals. Say "
                "which mark is the decimal one, with decimal=point or decimal=comma."
            )
    return cells


def order_of(rows: int, columns: int) -> int | None:
    """The k for which there are columns^k rows."""
    return next((k for k in range(1, MAX_ORDER + 1) if columns > 1 and columns**k == rows), None)


def read_matrix(options: MatrixOptions) -> Reading:
    notes: list[str] = []
    fits = (lambda rows, columns: order_of(columns, rows)) if options.transpose else order_of
    table = read_table(options, fits, notes)
    with naming(Path(options.path)):
        rows, columns = table.shape
        if (order := order_of(rows, columns)) is None:
            hint = " If its columns are the contexts, add transpose=true."
            raise InputError(
                f"It has {rows} row(s) of {columns} number(s). A chain on S states needs S "
                "columns, and S rows at order 1 or S^k at order k."
                + (hint if order_of(columns, rows) and not options.transpose else "")
                + " If it is an edge list, name its columns, as in edges=[1,2,3]." * (columns == 1)
            )
        check_table(columns, order)
        labels = state_labels(table, order)
        contexts, values = row_order(table, labels, order), table.to_numpy()
        for line in table.index[values.sum(1) == 0][:1]:
            raise InputError(f"{line.place} is all zeros, so nothing can follow it.")
        notes += _check_sums(table, options)
    return Reading((values / values.sum(1, keepdims=True))[contexts], labels, order, notes)


def _check_sums(table: pd.DataFrame, options: MatrixOptions) -> list[str]:
    values = table.to_numpy()
    in_percent = np.isclose(values.sum(1), 100, rtol=_MOST_ROUNDING).mean() >= 0.5
    whole = 100 if in_percent or np.abs(values.sum(0) - 100).max() <= 1 else 1
    rows, columns = np.abs(values.sum(1) / whole - 1), np.abs(values.sum(0) / whole - 1)
    slack = _rounding(values / whole)
    wrong = np.flatnonzero(rows > slack)
    row = wrong[0] if len(wrong) else rows.argmax()
    sums = f"{table.index[row].place} sums to {values[row].sum():.6g}"
    by_columns = columns.max() <= (slack if len(wrong) else ROUNDING) and rows.max() > ROUNDING
    if by_columns and options.transpose is None and len(rows) == len(columns):
        raise InputError(f"{sums}: its columns sum to {whole}, and its rows do not. {_TURN}")
    if options.normalise or rows.max() <= ROUNDING:
        return []
    if len(wrong):
        # Rescaling would only hide a mistyped probability.
        are_counts = np.array_equal(values, values.round()) and 2 * len(wrong) > len(rows)
        is_joint = abs(values.sum() - 1) <= slack
        fix = "For counts, add normalise=true." if are_counts or is_joint else "Correct the row."
        raise InputError(f"{sums}, not {whole}, which rounding cannot explain. {fix}")
    return [f"The matrix's rows were up to {rows.max():.2g} from summing to 1, and were rescaled."]


def _rounding(values: Kernel) -> float:
    """How far a row's sum can be off if its entries were rounded to the places that they show."""
    for places in range(2, 7):
        if np.allclose(values, values.round(places), rtol=0, atol=1e-7):
            return min(values.shape[1] * 0.5 * 10.0**-places, _MOST_ROUNDING) + ROUNDING
    return 1e-3

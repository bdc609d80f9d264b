"""From a file to a checked transition matrix."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float

from interp.files import check_file, read_text
from interp.limits import MAX_MATRIX_BYTES
from interp.sources.reading.arrays import read_json, read_npy
from interp.sources.reading.cells import read_rows
from interp.sources.reading.contexts import row_order, state_labels
from interp.sources.reading.tables import Table, as_table, check_shape, check_size, order_of
from probes import InputError

_EXACT = 1e-6
_MOST_ROUNDING = 0.1

Kernel = Float[np.ndarray, "context state"]


@dataclass(frozen=True)
class Reading:
    """What a file held. `notes` say what had to be guessed or mended."""

    table: Kernel
    labels: list[str]
    order: int
    notes: list[str]


def read_table(path: Path, fits: Callable[[int, int], object]) -> Table:
    """`fits` says whether so many rows and columns of numbers make sense."""
    check_file(path, MAX_MATRIX_BYTES)
    text = None if path.suffix.lower() == ".npy" else read_text(path, MAX_MATRIX_BYTES)
    try:
        if text is None:
            return read_npy(path)
        if path.suffix.lower() == ".json" or text.lstrip().startswith(("{", "[[", "[\n")):
            return read_json(text)
        return as_table(read_rows(text), fits)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def read_matrix(path: Path, transpose: bool | None, normalise: bool) -> Reading:
    table = read_table(path, order_of)
    try:
        return _checked(_transposed(table) if transpose else table, transpose, normalise)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _transposed(table: Table) -> Table:
    return Table(
        table.values.T,
        [f"Column {column + 1} of the numbers" for column in range(table.values.shape[1])],
        None if table.rows is None else [row[-1] for row in table.rows],
        None if table.columns is None else [[name] for name in table.columns],
    )


def check_entries(table: Table) -> None:
    values = table.values
    check_size(*values.shape)
    for wrong, cause in ((~np.isfinite(values), "missing or infinite"), (values < 0, "negative")):
        if wrong.any():
            row, column = np.argwhere(wrong)[0]
            raise InputError(
                f"{table.places[row]} has a {cause} entry, {values[row, column]:g}, as its "
                f"number {column + 1}. Entries must be probabilities."
            )


def _checked(table: Table, transpose: bool | None, normalise: bool) -> Reading:
    check_entries(table)
    values = table.values
    order = check_shape(*values.shape)
    labels = state_labels(table, order)
    if len(empty := np.flatnonzero(values.sum(1) == 0)):
        raise InputError(f"{table.places[empty[0]]} is all zeros, so nothing can follow it.")
    notes = [] if normalise else _check_sums(table, may_be_transposed=transpose is None)
    kernel = values / values.sum(1, keepdims=True)
    return Reading(kernel[row_order(table, labels, order)], labels, order, notes)


def _check_sums(table: Table, may_be_transposed: bool) -> list[str]:
    values = table.values
    whole = 100 if abs(np.median(values.sum(1)) - 100) <= 100 * _MOST_ROUNDING else 1
    if whole == 1 and np.abs(values.sum(0) - 100).max() <= 1:
        whole = 100
    values = values / whole
    rows, columns = np.abs(values.sum(1) - 1), np.abs(values.sum(0) - 1)
    slack = _rounding(values)
    wrong = np.flatnonzero(rows > slack)
    row = wrong[0] if len(wrong) else rows.argmax()
    sums = f"{table.places[row]} sums to {whole * values[row].sum():.6g}"
    by_columns = columns.max() <= (slack if len(wrong) else _EXACT) and rows.max() > _EXACT
    if by_columns and may_be_transposed:
        raise InputError(
            f"{sums}: its columns sum to {whole}, and its rows do not. If each column is the law "
            "of the next state, add transpose=true; if each row is, transpose=false."
        )
    if len(wrong):
        raise InputError(
            f"{sums}, not {whole}, which rounding cannot explain. For counts, add normalise=true."
        )
    if rows.max() <= _EXACT:
        return []
    return [f"The matrix's rows were up to {rows.max():.2g} from summing to 1, and were rescaled."]


def _rounding(values: Kernel) -> float:
    """How far a row's sum can be off if its entries were rounded to the places that they show."""
    for places in range(2, 7):
        if np.allclose(values, values.round(places), rtol=0, atol=1e-7):
            return min(values.shape[1] * 0.5 * 10.0**-places, _MOST_ROUNDING) + _EXACT
    return 1e-3

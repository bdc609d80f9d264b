"""A hidden chain's matrices in files. Named rows and columns are matched by name."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Float

from interp.sources.reading.contexts import row_order, state_labels
from interp.sources.reading.matrices import check_entries, read_table
from interp.sources.reading.tables import Table
from probes import InputError

FILE_KEYS = ("transition", "emission", "matrices")

Matrix: TypeAlias = Float[np.ndarray, "row column"]
Names: TypeAlias = list[str] | None


def with_files_read(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options of an `hmm`, with numbers where they named files."""
    found, names = dict(options), None
    transition, emission, matrices = map(options.get, FILE_KEYS)
    if is_path(transition):
        found["transition"], names = _square(transition, None)
    if is_path(emission):
        rows = found.get("transition")
        hidden = len(rows) if isinstance(rows, list | tuple | np.ndarray) else None
        found["emission"], symbols = _emission(emission, hidden, names)
        found["symbols"] = options.get("symbols") or symbols
    if is_path(matrices):
        found["matrices"] = _stacked(matrices)
    elif isinstance(matrices, list | tuple) and matrices and all(map(is_path, matrices)):
        names = _square(matrices[0], None)[1]
        found["matrices"] = [_square(path, names)[0] for path in matrices]
    return found


def is_path(value: Any) -> bool:
    return isinstance(value, str | PathLike)


@contextmanager
def _table_in(path: Any, fits: Callable[[int, int], bool]) -> Iterator[Table]:
    table = read_table(Path(path).expanduser(), fits)
    try:
        check_entries(table)
        yield table
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _square(path: Any, wanted: Names) -> tuple[Matrix, Names]:
    """The matrix and its states' names, if it has any; in the order `wanted`, if that is given."""
    with _table_in(path, lambda rows, columns: rows == columns) as table:
        rows, columns = table.values.shape
        if rows != columns:
            raise InputError(f"It must be square, but has {rows} row(s) of {columns} number(s).")
        if table.rows is None and table.columns is None:
            return table.values, None
        own = state_labels(table, 1)
        names = wanted or own
        if sorted(names) != sorted(own):
            raise InputError("Its hidden states are not named as those of the first matrix are.")
        return table.values[row_order(table, names, 1)][:, [*map(own.index, names)]], names


def _emission(path: Any, hidden: int | None, names: Names) -> tuple[Matrix, Names]:
    with _table_in(path, lambda rows, _: rows == hidden) as table:
        is_named = names is not None and len(names) == len(table.values)
        rows = row_order(table, names, 1) if names and is_named else slice(None)
        return table.values[rows], table.columns


def _stacked(path: Any) -> Float[np.ndarray, "state hidden hidden"]:
    with _table_in(path, lambda rows, columns: rows % columns == 0) as table:
        rows, hidden = table.values.shape
        if rows % hidden or table.rows is not None:
            raise InputError(
                "It must hold a square matrix for each symbol, as [symbol, from, to], with no row "
                "names. Or give a file for each, as in matrices=[zero.csv,one.csv]."
            )
        return table.values.reshape(-1, hidden, hidden)

"""A hidden chain's matrices in files. Named rows and columns are matched by name."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Float

from interp.files import naming
from interp.sources.reading.contexts import names_of, row_order, state_labels
from interp.sources.reading.matrices import read_table
from interp.sources.reading.options import MatrixOptions
from interp.sources.reading.tables import Fits
from probes import InputError

FILE_KEYS = ("transition", "emission", "matrices")

Names: TypeAlias = list[str] | None


@dataclass(frozen=True)
class _Read:
    """`names` are those of its hidden states, if any. `is_moved` says that they reordered it."""

    values: Any
    names: Names = None
    is_moved: bool = False


def with_files_read(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options of an `hmm`, with numbers where they named files."""
    found = dict(options)
    transition, emission, matrices = map(options.get, FILE_KEYS)
    if is_path(transition) or is_path(emission):
        moves = _square(transition, None, True) if is_path(transition) else _Read(transition)
        emits, symbols = (
            _emission(emission, moves) if is_path(emission) else (_Read(emission), None)
        )
        _check_one_order([moves, emits])
        found |= {"transition": moves.values, "emission": emits.values}
        found["symbols"] = options.get("symbols") or symbols
    if is_path(matrices):
        found["matrices"] = _stacked(matrices)
    elif isinstance(matrices, list | tuple) and matrices and all(map(is_path, matrices)):
        found["matrices"] = _one_for_each_symbol(matrices)
    return found


def _one_for_each_symbol(paths: Iterable[Any]) -> list[Float[np.ndarray, "hidden hidden"]]:
    """The first file that names its hidden states sets their order."""
    matrices, names = [], None
    for path in paths:
        matrices.append(_square(path, names, False))
        names = names or matrices[-1].names
    _check_one_order(matrices)
    return [each.values for each in matrices]


def _check_one_order(matrices: list[_Read]) -> None:
    if any(each.is_moved for each in matrices) and not all(each.names for each in matrices):
        raise InputError(
            "The hidden states are listed in two orders, and one matrix does not name them. Name "
            "its rows, or use one order throughout."
        )


def is_path(value: Any) -> bool:
    return isinstance(value, str | PathLike)


@contextmanager
def _table_in(path: Any, fits: Fits, are_laws: bool) -> Iterator[pd.DataFrame]:
    # One symbol's rows do not sum to 1, so nothing would confirm an edge list or a total.
    options = MatrixOptions(path=str(path), edges=are_laws, totals=are_laws)
    table = read_table(options, fits, [])
    with naming(path):
        yield table


def _square(path: Any, wanted: Names, are_laws: bool) -> _Read:
    """In the order of `wanted`, if that is given and the file has names."""
    with _table_in(path, lambda rows, columns: rows == columns, are_laws) as table:
        rows, columns = table.shape
        if rows != columns:
            raise InputError(f"It must be square, but has {rows} row(s) of {columns} number(s).")
        if not (names_of(table.index) or names_of(table.columns)):
            return _Read(table.values)
        own = state_labels(table, 1)
        names = wanted or own
        if sorted(names) != sorted(own):
            raise InputError("Its hidden states are not named as those of the first matrix are.")
        order = [*map(own.index, names)]
        values = table.values[row_order(table, own, 1)][np.ix_(order, order)]
        return _Read(values, names, is_moved=not np.array_equal(values, table.values))


def _emission(path: Any, transition: _Read) -> tuple[_Read, Names]:
    """The matrix, and the names of the symbols."""
    moves, names = transition.values, transition.names
    hidden = len(moves) if isinstance(moves, list | tuple | np.ndarray) else None
    with _table_in(path, lambda rows, _: rows == hidden, True) as table:
        if names is None or not names_of(table.index) or len(names) != len(table.values):
            return _Read(table.values), names_of(table.columns) or None
        return _Read(table.values[row_order(table, names, 1)], names), names_of(
            table.columns
        ) or None


def _stacked(path: Any) -> Float[np.ndarray, "state hidden hidden"]:
    with _table_in(path, lambda rows, columns: columns and rows % columns == 0, False) as table:
        rows, hidden = table.shape
        if rows % hidden or names_of(table.index):
            raise InputError(
                "It must hold a square matrix for each symbol, as [symbol, from, to], with no row "
                "names. Or give a file for each, as in matrices=[zero.csv,one.csv]."
            )
        return table.values.reshape(-1, hidden, hidden)

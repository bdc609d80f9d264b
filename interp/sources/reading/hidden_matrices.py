"""A hidden chain's matrices in files. Named rows and columns are matched by name."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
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
        moves = _square(transition, None) if is_path(transition) else _Read(transition)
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
        matrices.append(_square(path, names))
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
def _table_in(path: Any, fits: Callable[[int, int], bool]) -> Iterator[Table]:
    table = read_table(Path(path).expanduser(), fits)
    try:
        check_entries(table)
        yield table
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _square(path: Any, wanted: Names) -> _Read:
    """In the order of `wanted`, if that is given and the file has names."""
    with _table_in(path, lambda rows, columns: rows == columns) as table:
        rows, columns = table.values.shape
        if rows != columns:
            raise InputError(f"It must be square, but has {rows} row(s) of {columns} number(s).")
        if table.rows is None and table.columns is None:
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
    with _table_in(path, lambda rows, _: rows == hidden) as table:
        if names is None or table.rows is None or len(names) != len(table.values):
            return _Read(table.values), table.columns
        return _Read(table.values[row_order(table, names, 1)], names), table.columns


def _stacked(path: Any) -> Float[np.ndarray, "state hidden hidden"]:
    with _table_in(path, lambda rows, columns: rows % columns == 0) as table:
        rows, hidden = table.values.shape
        if rows % hidden or table.rows is not None:
            raise InputError(
                "It must hold a square matrix for each symbol, as [symbol, from, to], with no row "
                "names. Or give a file for each, as in matrices=[zero.csv,one.csv]."
            )
        return table.values.reshape(-1, hidden, hidden)

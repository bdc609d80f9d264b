"""A hidden chain's matrices in files. Named rows and columns are matched by name."""

import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
import pandas as pd
from jaxtyping import Float

from interp.chain_files.arrays import read_npy
from interp.chain_files.cells import number
from interp.chain_files.contexts import names_of, row_order, state_labels
from interp.chain_files.matrices import read_table
from interp.chain_files.options import MatrixOptions
from interp.chain_files.tables import Fits
from interp.support.files import errors_about, read_text
from interp.support.limits import MAX_MATRIX_BYTES
from probes import InputError

FILE_KEYS = ("transition", "emission", "matrices", "start")

_LIST_ENTRY = re.compile(r"[^\s,;\[\]]+")


def with_files_read(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options of an `hmm`, with numbers where they named files."""
    found = dict(options)
    reader = _Reader(found.pop("encoding", None))
    transition, emission, matrices, start = map(options.get, FILE_KEYS)
    if _is_path(transition):
        found["transition"] = reader.square(transition, is_stochastic=True)
    if _is_path(emission):
        found["emission"], symbols = reader.emission(emission, found.get("transition"))
        found["symbols"] = options.get("symbols") or symbols or None
    elif emission is not None:
        reader.has_unnamed = True
    if _is_path(matrices):
        found["matrices"] = reader.stacked(matrices)
    elif isinstance(matrices, list | tuple) and matrices and all(map(_is_path, matrices)):
        found["matrices"] = [reader.square(path, is_stochastic=False) for path in matrices]
    if _is_path(start) and Path(start).suffix:
        found["start"] = reader.start(Path(start).expanduser())
    has_start = not isinstance(found.get("start", ""), str)
    if (reader.reordered_any and reader.has_unnamed) or (reader.reordered_first and has_start):
        raise InputError(
            "The hidden states are listed in two orders, and one matrix or the start does not name "
            "them. Use one order throughout."
        )
    return found


def _is_path(value: Any) -> TypeGuard[str | PathLike]:
    return isinstance(value, str | PathLike)


@dataclass
class _Reader:
    """Reads the files of one chain. The first that names the hidden states sets their order."""

    encoding: str | None
    names: list[str] = field(default_factory=list)
    reordered_any: bool = False
    reordered_first: bool = False
    has_unnamed: bool = False

    def _table(self, path: Any, fits: Fits, is_stochastic: bool) -> pd.DataFrame:
        keys: dict[str, Any] = {"path": str(path), "encoding": self.encoding}
        if not is_stochastic:
            # One symbol's rows do not sum to 1, so nothing would confirm an edge list or a total.
            keys |= {"edges": False, "totals": False}
        return read_table(MatrixOptions.parse(keys, "in its options"), fits, [])

    def square(self, path: Any, is_stochastic: bool) -> Float[np.ndarray, "hidden hidden"]:
        table = self._table(path, operator.eq, is_stochastic)
        with errors_about(path):
            rows, columns = table.shape
            if rows != columns:
                raise InputError(f"It must be square, but has {rows} row(s) of {columns}.")
            if not (names_of(table.index) or names_of(table.columns)):
                self.has_unnamed = True
                return table.values
            labels = state_labels(table, 1)
            if sorted(self.names or labels) != sorted(labels):
                raise InputError("Its hidden states are not named as those of the first file are.")
            order = [labels.index(name) for name in self.names or labels]
            values = table.values[row_order(table, labels, 1)][np.ix_(order, order)]
        self.reordered_any |= not np.array_equal(values, table.values)
        if not self.names:
            self.names = labels
            self.reordered_first = self.reordered_any
        return values

    def emission(self, path: Any, moves: Any) -> tuple[Float[np.ndarray, "hidden state"], list]:
        """The matrix, and the names of the symbols."""
        hidden = len(moves) if isinstance(moves, list | tuple | np.ndarray) else None
        table = self._table(path, lambda rows, _: rows == hidden, is_stochastic=True)
        if len(names_of(table.index)) == len(self.names) == len(table):
            with errors_about(path):
                table = table.iloc[row_order(table, self.names, 1)]
        else:
            self.has_unnamed = True
        return table.values, names_of(table.columns)

    def stacked(self, path: Any) -> Float[np.ndarray, "state hidden hidden"]:
        table = self._table(path, _is_stack_of_squares, is_stochastic=False)
        rows, hidden = table.shape
        if not _is_stack_of_squares(rows, hidden) or names_of(table.index):
            raise InputError(
                f"{path}: It must hold a square matrix for each symbol, as [symbol, from, to], "
                "with no row names. Or give a file for each, as in matrices=[zero.csv,one.csv]."
            )
        return table.values.reshape(-1, hidden, hidden)

    def start(self, path: Path) -> Float[np.ndarray, " hidden"]:
        if path.suffix.lower() == ".npy":
            with errors_about(path):
                return read_npy(path).values.ravel()
        text = read_text(path, MAX_MATRIX_BYTES, encoding=self.encoding)
        law = np.array([number(entry) for entry in _LIST_ENTRY.findall(text)])
        if np.isnan(law).any():
            raise InputError(f"{path} must hold only a number for each hidden state, in order.")
        return law


def _is_stack_of_squares(rows: int, columns: int) -> bool:
    return columns != 0 and rows % columns == 0

"""A hidden chain's matrices in files. Named rows and columns are matched by name."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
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
from interp.support.files import naming, read_text
from interp.support.limits import MAX_MATRIX_BYTES
from probes import InputError

FILE_KEYS = ("transition", "emission", "matrices", "start")


def with_files_read(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options of an `hmm`, with numbers where they named files."""
    found = dict(options)
    files = _Files(found.pop("encoding", None))
    transition, emission, matrices, start = map(options.get, FILE_KEYS)
    if _is_path(transition):
        found["transition"] = files.square(transition, are_laws=True)
    if _is_path(emission):
        found["emission"], symbols = files.emission(emission, found.get("transition"))
        found["symbols"] = options.get("symbols") or symbols or None
    if _is_path(matrices):
        found["matrices"] = files.stacked(matrices)
    elif isinstance(matrices, list | tuple) and matrices and all(map(_is_path, matrices)):
        found["matrices"] = [files.square(path, are_laws=False) for path in matrices]
    if _is_path(start) and Path(start).suffix:
        found["start"] = files.start(Path(start).expanduser())
    has_unnamed = files.has_unnamed or (emission is not None and not _is_path(emission))
    has_start = not isinstance(found.get("start", ""), str)
    if (files.is_moved and has_unnamed) or (files.is_first_moved and has_start):
        raise InputError(
            "The hidden states are listed in two orders, and one matrix or the start does not name "
            "them. Use one order throughout."
        )
    return found


def _is_path(value: Any) -> TypeGuard[str | PathLike]:
    return isinstance(value, str | PathLike)


@dataclass
class _Files:
    """The first file that names the hidden states sets their order."""

    encoding: str | None
    names: list[str] = field(default_factory=list)
    is_moved: bool = False
    is_first_moved: bool = False
    has_unnamed: bool = False

    @contextmanager
    def _table(self, path: Any, fits: Fits, are_laws: bool) -> Iterator[pd.DataFrame]:
        # One symbol's rows do not sum to 1, so nothing would confirm an edge list or a total.
        keys = {"path": str(path), "encoding": self.encoding, "edges": are_laws, "totals": are_laws}
        table = read_table(MatrixOptions.parse(keys, "in its options"), fits, [])
        with naming(path):
            yield table

    def square(self, path: Any, are_laws: bool) -> Float[np.ndarray, "hidden hidden"]:
        with self._table(path, lambda rows, columns: rows == columns, are_laws) as table:
            rows, columns = table.shape
            if rows != columns:
                raise InputError(f"It must be square, but has {rows} row(s) of {columns}.")
            if not (names_of(table.index) or names_of(table.columns)):
                self.has_unnamed = True
                return table.values
            own = state_labels(table, 1)
            if sorted(self.names or own) != sorted(own):
                raise InputError("Its hidden states are not named as those of the first file are.")
            order = [*map(own.index, self.names or own)]
            values = table.values[row_order(table, own, 1)][np.ix_(order, order)]
        self.is_moved |= not np.array_equal(values, table.values)
        if not self.names:
            self.names = own
            self.is_first_moved = self.is_moved
        return values

    def emission(self, path: Any, moves: Any) -> tuple[Float[np.ndarray, "hidden state"], list]:
        """The matrix, and the names of the symbols."""
        hidden = len(moves) if isinstance(moves, list | tuple | np.ndarray) else None
        with self._table(path, lambda rows, _: rows == hidden, are_laws=True) as table:
            if len(names_of(table.index)) == len(self.names) == len(table):
                table = table.iloc[row_order(table, self.names, 1)]
            else:
                self.has_unnamed = True
        return table.values, names_of(table.columns)

    def stacked(self, path: Any) -> Float[np.ndarray, "state hidden hidden"]:
        with self._table(path, lambda rows, width: width and rows % width == 0, False) as table:
            rows, hidden = table.shape
            if rows % hidden or names_of(table.index):
                raise InputError(
                    "It must hold a square matrix for each symbol, as [symbol, from, to], with no "
                    "row names. Or give a file for each, as in matrices=[zero.csv,one.csv]."
                )
        return table.values.reshape(-1, hidden, hidden)

    def start(self, path: Path) -> Float[np.ndarray, " hidden"]:
        if path.suffix.lower() == ".npy":
            with naming(path):
                return read_npy(path).values.ravel()
        text = read_text(path, MAX_MATRIX_BYTES, encoding=self.encoding)
        law = np.array([*map(number, re.findall(r"[^\s,;\[\]]+", text))])
        if np.isnan(law).any():
            raise InputError(f"{path} must hold only a number for each hidden state, in order.")
        return law

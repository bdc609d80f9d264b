"""Transition matrices in .npy files, and in JSON or other nested lists."""

from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from interp.chain_files.cells import is_word
from interp.chain_files.tables import Heading, check_size
from probes import InputError

_MATRIX_KEYS = ("matrix", "transition_matrix", "transitions", "kernel", "p", "data")
_LABEL_KEYS = ("labels", "states", "columns")
_NO_ROWS = 'It must hold rows, alone or as {"matrix": ..., "labels": ...}.'


def read_npy(path: Path) -> pd.DataFrame:
    """The table in a .npy file, with the array's last axis as its columns."""
    try:
        array = np.lib.format.open_memmap(path, "r")
    # NumPy parses the header as Python, so a damaged one can raise nearly anything.
    except Exception as error:
        cause = type(error).__name__
        raise InputError(f"It is damaged, or not a .npy file of numbers ({cause}).") from None
    if array.dtype.kind not in "biuf" or not array.ndim or not array.size:
        raise InputError("It must hold one matrix of real numbers, saved by numpy.save.")
    width = array.shape[-1]
    check_size(array.size // width, width)
    if array.offset + array.nbytes != path.stat().st_size:
        raise InputError("It is damaged, or holds several arrays: its header leaves bytes over.")
    values = np.array(array, dtype=float).reshape(-1, width)
    rows = [Heading(f"Row {i + 1}") for i in range(len(values))]
    return pd.DataFrame(values, rows, [Heading(f"Column {i + 1}") for i in range(width)])


def nested_cells(content: Any) -> tuple[pd.DataFrame, bool]:
    """The cells that a CSV would have, and whether it was a full dict of dicts by state."""
    rows, names, labels = _matrix_and_names(content)
    if not _is_nested(rows):
        raise InputError(_NO_ROWS)
    is_by_state = isinstance(rows, dict)
    if is_by_state:
        names = list(rows)
        rows = list(rows.values())
    # An order-k kernel may be nested k + 1 deep.
    while all(isinstance(row, list) and _is_nested(row) for row in rows):
        rows = [inner for row in rows for inner in row]
    check_size(len(rows), max(len(row) for row in rows if isinstance(row, list | dict)))
    if all(isinstance(row, dict) for row in rows):
        keys = dict.fromkeys(key for row in rows for key in row)
        is_by_state &= all(len(row) == len(keys) for row in rows)
        if not labels and set(keys) <= set(names):
            labels = names
        labels = list(dict.fromkeys([*labels, *keys]))
        check_size(len(rows), len(labels))
        rows = [[row.get(label, 0) for label in labels] for row in rows]
    return _as_cells(rows, names, labels), is_by_state


def _matrix_and_names(content: Any) -> tuple[Any, list[str], list[str]]:
    """The matrix, the names of its rows and those of its columns, as in {"matrix": ...}."""
    if isinstance(content, dict):
        fields = {key.lower(): value for key, value in content.items()}
        label_lists = (_texts(fields.get(key)) for key in _LABEL_KEYS)
        for key in _MATRIX_KEYS:
            if _is_nested(fields.get(key)):
                return fields[key], _texts(fields.get("index")), next(filter(None, label_lists), [])
    return content, [], []


def _as_cells(rows: list[Any], names: list[str], labels: list[str]) -> pd.DataFrame:
    if names and len(names) != len(rows):
        raise InputError(f"It names {len(names)} rows, but has {len(rows)}.")
    lines = {i + 1: names[i : i + 1] + _texts(row) for i, row in enumerate(rows)}
    if labels:
        if not any(map(is_word, labels)):
            # "to 10" is plainly a label, and loses its "to" later.
            labels = [f"to {label}" for label in labels]
        corner = [""] if names else []
        lines = {0: corner + labels} | lines
    if not any(lines.values()):
        raise InputError(_NO_ROWS)
    padded_columns = zip_longest(*lines.values(), fillvalue="")
    return pd.DataFrame(list(padded_columns), columns=list(lines)).T


def _is_nested(value: Any) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    return isinstance(value, list) and any(row and isinstance(row, list | dict) for row in value)


def _texts(value: Any) -> list[str]:
    if not isinstance(value, list):
        return []
    return [str(each).strip() for each in value]

"""Transition matrices in .npy files, and in JSON or other nested lists."""

from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from interp.chain_files.cells import is_word
from interp.chain_files.tables import Line, check_size
from probes import InputError

_MATRIX_KEYS = ("matrix", "transition_matrix", "transitions", "kernel", "p", "data")
_LABEL_KEYS = ("labels", "states", "columns")


def read_npy(path: Path) -> pd.DataFrame:
    try:
        array = np.lib.format.open_memmap(path, "r")
    # NumPy parses the header as Python, so a damaged one can raise nearly anything.
    except Exception as error:
        raise InputError(
            f"It is damaged, or not a .npy file of numbers ({type(error).__name__})."
        ) from None
    if array.dtype.kind not in "biuf" or not array.ndim or not array.size:
        raise InputError("It must hold one matrix of real numbers, saved by numpy.save.")
    check_size(array.size // array.shape[-1], array.shape[-1])
    if array.offset + array.nbytes != path.stat().st_size:
        raise InputError("It is damaged, or holds several arrays: its header leaves bytes over.")
    table = pd.DataFrame(np.array(array, dtype=float).reshape(-1, array.shape[-1]))
    return table.rename(
        index=lambda i: Line(f"Row {i + 1}"), columns=lambda i: Line(f"Column {i + 1}")
    )


def nested_cells(content: Any) -> tuple[pd.DataFrame, bool]:
    """The cells that a CSV would have, and whether it was a full table of tables by state."""
    labels, names = [], []
    if isinstance(content, dict):
        fields = {key.lower(): value for key, value in content.items()}
        if held := [fields[key] for key in _MATRIX_KEYS if _is_nested(fields.get(key))]:
            content = held[0]
            names = _texts(fields.get("index"))
            labels = next(filter(None, (_texts(fields.get(key)) for key in _LABEL_KEYS)), [])
    if not _is_nested(content):
        raise InputError('It must hold rows, alone or as {"matrix": ..., "labels": ...}.')
    if is_by_state := isinstance(content, dict):
        names, content = [*content], [*content.values()]
    # An order-k kernel may be nested k + 1 deep.
    while all(isinstance(row, list) and _is_nested(row) for row in content):
        content = [inner for row in content for inner in row]
    check_size(len(content), max(len(row) for row in content if isinstance(row, list | dict)))
    if all(isinstance(row, dict) for row in content):
        keys = dict.fromkeys(key for row in content for key in row)
        is_by_state &= all(len(row) == len(keys) for row in content)
        if not labels and {*keys} <= {*names}:
            labels = names
        labels = [*dict.fromkeys([*labels, *keys])]
        check_size(len(content), len(labels))
        content = [[row.get(label, 0) for label in labels] for row in content]
    if names and len(names) != len(content):
        raise InputError(f"It names {len(names)} rows, but has {len(content)}.")
    rows = {i + 1: names[i : i + 1] + _texts(row) for i, row in enumerate(content)}
    if labels:
        # "to 10" is plainly a label, and loses its "to" later.
        header = labels if any(map(is_word, labels)) else [f"to {label}" for label in labels]
        rows = {0: [""] * bool(names) + header} | rows
    return pd.DataFrame(
        [*zip_longest(*rows.values(), fillvalue="")], columns=[*rows]
    ).T, is_by_state


def _is_nested(value: Any) -> bool:
    rows = list(value.values()) if isinstance(value, dict) else value
    return isinstance(rows, list) and any(row and isinstance(row, list | dict) for row in rows)


def _texts(value: Any) -> list[str]:
    return [str(each).strip() for each in value] if isinstance(value, list) else []

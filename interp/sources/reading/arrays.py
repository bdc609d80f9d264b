"""Transition matrices in JSON and .npy files."""

from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from interp.files import parse_json
from interp.limits import MAX_TABLE_CELLS, check_limit
from interp.sources.reading.cells import is_word
from interp.sources.reading.tables import Line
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
    if array.dtype.kind not in "biuf" or array.ndim < 2 or not array.size:
        raise InputError("It must hold one matrix of real numbers, saved by numpy.save.")
    check_limit(array.size, MAX_TABLE_CELLS, "The matrix's entries", "Use a smaller chain.")
    if array.offset + array.nbytes != path.stat().st_size:
        raise InputError("It is damaged, or holds several arrays: its header leaves bytes over.")
    table = pd.DataFrame(np.array(array, dtype=float).reshape(-1, array.shape[-1]))
    return table.rename(
        index=lambda i: Line(f"Row {i + 1}"), columns=lambda i: Line(f"Column {i + 1}")
    )


def json_cells(text: str) -> tuple[pd.DataFrame, bool]:
    """The cells that a CSV would have, and whether it was a full table of tables by state."""
    content, labels, names = parse_json(text), None, None
    if isinstance(content, dict):
        fields = {key.lower(): value for key, value in content.items()}
        if held := [fields[key] for key in _MATRIX_KEYS if _is_nested(fields.get(key))]:
            content, names = held[0], _texts(fields.get("index"))
            labels = next(filter(None, (_texts(fields.get(key)) for key in _LABEL_KEYS)), None)
    if not _is_nested(content):
        raise InputError('It must hold rows, alone or as {"matrix": ..., "labels": ...}.')
    if is_by_state := isinstance(content, dict):
        names, content = [*content], [*content.values()]
    # An order-k kernel may be nested k + 1 deep.
    while all(isinstance(row, list) and _is_nested(row) for row in content):
        content = [inner for row in content for inner in row]
    if all(isinstance(row, dict) for row in content):
        keys = [*dict.fromkeys(key for row in content for key in row)]
        is_by_state &= all(len(row) == len(keys) for row in content)
        labels = [
            *dict.fromkeys(
                [*(labels or (names if {*keys} <= {*(names or ())} else ()) or ()), *keys]
            )
        ]
        check_limit(
            len(content) * len(labels), MAX_TABLE_CELLS, "Its entries", "Use a smaller chain."
        )
        content = [[row.get(label, 0) for label in labels] for row in content]
    if names and len(names) != len(content):
        raise InputError(f"It names {len(names)} rows, but has {len(content)}.")
    rows = {i + 1: (names or [])[i : i + 1] + (_texts(row) or []) for i, row in enumerate(content)}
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


def _texts(value: Any) -> list[str] | None:
    return [str(each).strip() for each in value] if isinstance(value, list) else None

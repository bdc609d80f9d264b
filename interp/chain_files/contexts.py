"""Which state each column of a table stands for, and which context each row."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np
import pandas as pd
from jaxtyping import Int

from interp.chain_files.cells import is_numbering
from interp.chain_files.tables import Heading, is_stochastic
from interp.support.settings import first_few
from probes import InputError

_LIST_PUNCTUATION = re.compile(r"""[\s,;|>/()\[\]'"→]+""")
_JOINING_MARKS = re.compile(r"[-_.:]+|>")
_DIRECTION_PREFIX = re.compile(r"^(from|to|next|prev|previous)[\s_:]+", re.IGNORECASE)


def names_of(headings: Iterable[Heading]) -> list[str]:
    """The names of the rows or columns, if any. "to A" and "from A" both give "A"."""
    names = [heading.names[-1] for heading in headings if heading.names]
    if all(map(_DIRECTION_PREFIX.match, names)):
        return [_DIRECTION_PREFIX.sub("", name) for name in names]
    return names


def state_labels(table: pd.DataFrame, order: int) -> list[str]:
    """The states' labels: from the header, else from the rows' names, else their numbers."""
    states = table.shape[1]
    numbers = [str(state) for state in range(states)]
    labels = names_of(table.columns) or _labels_from_rows(table, order) or numbers
    label, uses = Counter(labels).most_common(1)[0]
    if uses > 1:
        raise InputError(f"Two states have the label {label!r}. Give each its own.")
    if len(labels) != states:
        raise InputError(f"It has {len(labels)} labels for {states} states. Name them in a header.")
    return labels


def _labels_from_rows(table: pd.DataFrame, order: int) -> list[str]:
    labels = names_of(table.index)
    if not labels or (order > 1 and is_numbering(labels)):
        return []
    if order > 1:
        contexts = (_readings(row.names, order)[0] for row in table.index)
        labels = list(dict.fromkeys(context[-1] for context in contexts))
    ascending = sorted(labels, key=lambda label: (len(label), label))
    if "".join(labels).isdecimal() and not (is_numbering(ascending) or is_stochastic(table)):
        raise InputError("Its first column may be labels, or a row may be lost. Add a header.")
    return labels


def row_order(table: pd.DataFrame, labels: list[str], order: int) -> Int[np.ndarray, " context"]:
    """The row of each context. Unnamed rows count in base S, with the oldest token first."""
    names = names_of(table.index)
    row_names = [row.names for row in table.index if row.names]
    if order == 1:
        row_names = [(name,) for name in names]
    case_matters = len(set(map(str.casefold, labels))) < len(labels)
    fold = str if case_matters else str.casefold
    states = {fold(label): state for state, label in enumerate(labels)}
    contexts = [_context_index(tuple(map(fold, cells)), states, order) for cells in row_names]
    if not names or (None in contexts and is_numbering(names)):
        return np.arange(len(table))
    row_of: dict[int, int] = {}
    for row, (context, heading) in enumerate(zip(contexts, table.index, strict=True)):
        if context is None:
            wanted = "one" if order == 1 else f"{order}, oldest first,"
            known = first_few(map(repr, labels))
            raise InputError(f"{heading.place} must be named by {wanted} of the states {known}.")
        if context in row_of:
            raise InputError(f"{heading.place} has the same name as an earlier row.")
        row_of[context] = row
    return np.array([row_of[context] for context in range(len(contexts))])


def _readings(cells: tuple[str, ...], order: int) -> list[list[str]]:
    """The ways to read a row's name as `order` labels; failing any, the name alone."""
    name = cells[-1]
    # A spreadsheet turns 001 into 1.
    letters = name.zfill(order) if name.isdecimal() else name
    splits = (cells[-order:], _LIST_PUNCTUATION.split(name), _JOINING_MARKS.split(name), letters)
    readings = [list(filter(None, parts)) for parts in splits]
    return [reading for reading in readings if len(reading) == order] or [[name]]


def _context_index(cells: tuple[str, ...], states: dict[str, int], order: int) -> int | None:
    for reading in _readings(cells, order):
        if len(reading) == order and all(label in states for label in reading):
            return sum(states[label] * len(states) ** i for i, label in enumerate(reading[::-1]))
    return None

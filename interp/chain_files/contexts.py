"""Which state each column of a table stands for, and which context each row."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np
import pandas as pd
from jaxtyping import Int

from interp.chain_files.cells import is_count
from interp.chain_files.tables import Line, rows_are_laws
from interp.support.settings import first_few
from probes import InputError

_BETWEEN = re.compile(r"""[\s,;|>/()\[\]'"→]+""")
_JOINED = re.compile(r"[-_.:]+|>")
_DIRECTION = re.compile(r"^(from|to|next|prev|previous)[\s_:]+", re.IGNORECASE)


def names_of(lines: Iterable[Line]) -> list[str]:
    """Empty if they have none. Headers such as "to A" go with rows such as "from A"."""
    names = [line.names[-1] for line in lines if line.names]
    return [_DIRECTION.sub("", n) for n in names] if all(map(_DIRECTION.match, names)) else names


def state_labels(table: pd.DataFrame, order: int) -> list[str]:
    """From the header; without one, from the names of the rows; else the states' numbers."""
    labels, rows, states = names_of(table.columns), names_of(table.index), table.shape[1]
    if not labels and rows and (order == 1 or not is_count(rows)):
        labels = [*dict.fromkeys(_splits(line.names, order)[0][-1] for line in table.index)]
        labels = rows if order == 1 else labels
        if "".join(labels).isdecimal() and not (
            is_count(sorted(labels, key=int)) or rows_are_laws(table)
        ):
            raise InputError("Its first column may be labels, or a row may be lost. Add a header.")
    labels = labels or [*map(str, range(states))]
    label, uses = Counter(labels).most_common(1)[0]
    if uses > 1:
        raise InputError(f"Two states have the label {label!r}. Give each its own.")
    if len(labels) != states:
        raise InputError(f"It has {len(labels)} labels for {states} states. Name them in a header.")
    return labels


def row_order(table: pd.DataFrame, labels: list[str], order: int) -> Int[np.ndarray, " context"]:
    """The row of each context. Unnamed rows count in base S, with the oldest token first."""
    names = names_of(table.index)
    rows = (
        [(name,) for name in names]
        if order == 1
        else [line.names for line in table.index if line.names]
    )
    fold = str.casefold if len({*map(str.casefold, labels)}) == len(labels) else str
    states = {fold(label): state for state, label in enumerate(labels)}
    contexts = [_context((*map(fold, row),), states, order) for row in rows]
    if not rows or (None in contexts and is_count(names)):
        return np.arange(len(table))
    seen: dict[int, int] = {}
    for row, (context, line) in enumerate(zip(contexts, table.index, strict=True)):
        if context is None:
            wanted = "one" if order == 1 else f"{order}, oldest first,"
            known = first_few(map(repr, labels))
            raise InputError(f"{line.place} must be named by {wanted} of the states {known}.")
        if seen.setdefault(context, row) != row:
            raise InputError(f"{line.place} has the same name as an earlier row.")
    return np.array([seen[context] for context in range(len(rows))])


def _splits(cells: tuple[str, ...], order: int) -> list[list[str]]:
    """The ways to read a row's name as `order` labels."""
    name = cells[-1]
    # A spreadsheet turns 001 into 1.
    letters = name.zfill(order) if name.isdecimal() else name
    ways = (cells[-order:], _BETWEEN.split(name), _JOINED.split(name), letters)
    return [way for each in ways if len(way := [*filter(None, each)]) == order] or [[name]]


def _context(cells: tuple[str, ...], states: dict[str, int], order: int) -> int | None:
    for way in _splits(cells, order):
        if len(way) == order and all(label in states for label in way):
            return sum(states[label] * len(states) ** i for i, label in enumerate(way[::-1]))
    return None

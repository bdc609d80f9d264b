"""Edge lists: a row for each move, with where it starts, where it ends and its weight."""

import re

import pandas as pd

from interp.chain_files.cells import column_index, is_word, label, spelling_doubt
from interp.chain_files.tables import Heading, check_size, find_table, numbers_in
from probes import InputError

_OPTIONAL_NOUN = r"([\W_]*(state|node|id))?"
_FROM_NAME = re.compile(rf"(?i)(from|source|src|origin|current|prev|previous){_OPTIONAL_NOUN}")
TO_NAME = re.compile(rf"(?i)(to|target|dst|dest|destination|next){_OPTIONAL_NOUN}")

_FIRST_MOVES = 4096
_ASK = "Name its columns, as in edges=[from,to,count] or edges=[1,2,3]. For a matrix, edges=false."
_NO_DIRECTION = f"Its header does not say which way the moves go. {_ASK}"


def edge_columns(
    cells: pd.DataFrame, named: tuple[str, ...] | None, doubts: list[str]
) -> list[int]:
    """The columns of the context, the next state and the weight; none if it is no edge list."""
    header = list(cells.iloc[0])
    if named:
        titles = [cell if is_word(cell) else "" for cell in header]
        return [column_index(titles, name) for name in named]
    if len(header) > 2 and not any(header[:-1]):
        # So pandas writes a stack whose levels have no names.
        doubts.append(_NO_DIRECTION)
        return list(range(len(header)))
    # pandas and R write an index under a blank name.
    columns = [i for i, name in enumerate(header) if name or i > 0]
    return _columns_by_name(cells, columns, doubts) or _columns_by_content(cells, columns, doubts)


def _columns_by_name(cells: pd.DataFrame, columns: list[int], doubts: list[str]) -> list[int]:
    header = list(cells.iloc[0])
    body = cells.iloc[1:]
    froms = [i for i in columns if _FROM_NAME.fullmatch(header[i])]
    tos = [i for i in columns if TO_NAME.fullmatch(header[i])]
    # A matrix may have states called "source" and "target", but then they name rows too.
    if len(froms) != 1 or len(tos) != 1 or body.isin(list(filter(is_word, header))).any(axis=None):
        return []
    weights = [i for i in columns if i not in froms + tos and not is_word(cells.iat[-1, i])]
    if len(weights) != 1:
        raise InputError(f"It has from, to and {len(weights)} columns of numbers. {_ASK}")
    starts = body[froms[0]].map(label)
    targets = body[tos[0]].map(label)
    unreached = starts[~starts.isin(targets)]
    if doubt := spelling_doubt([*starts.unique(), *targets.unique()]):
        doubts.append(f"{doubt} Correct that or, if they differ, name the columns with edges.")
    elif 0 < len(unreached) < len(starts):
        doubts.append(
            f"No move leads to {unreached.iloc[0]!r}, in row {unreached.index[0]}. Correct it "
            "or, if it is a state, name the columns, as in edges=[from,to,count]."
        )
    return froms + tos + weights


def _columns_by_content(cells: pd.DataFrame, columns: list[int], doubts: list[str]) -> list[int]:
    body = cells.iloc[1:]
    if len(columns) != 3 or len(body) < 2:
        return []
    targets = body[columns[1]].map(label)
    never_left = set(targets) - set(body[columns[0]].map(label))
    # One absorbing state is allowed, given more than two moves.
    if len(never_left) > min(1, len(body) - 2) or body.duplicated(columns[:2]).any():
        return []
    if not targets.map(is_word).all():
        doubts.append(f"It may be an edge list. {_ASK}")
        return []
    # Words cannot be a matrix's numbers. If the rows do not sum to 1, the direction is open.
    if _has_header(cells[columns]):
        doubts.append(_NO_DIRECTION)
    return columns


def check_first_moves(text: str, named: tuple[str, ...] | None) -> None:
    """Refuse too many states by the top of a long edge list."""
    lines = text.split("\n", _FIRST_MOVES)
    if len(lines) <= _FIRST_MOVES:
        return
    top = find_table("\n".join(lines[:-1]))
    if columns := edge_columns(top, named, []):
        starts = set(top[columns[-3]])
        states = set(top[columns[-2]])
        # At a higher order, a move starts from a context, which is no state.
        if not states.isdisjoint(starts):
            states |= starts
        check_size(len(states), len(states))


def _has_header(cells: pd.DataFrame) -> bool:
    *_, target, weight = cells.iloc[0]
    # pandas calls a column of weights 0 if it has no name.
    return (is_word(weight) or weight == "0") and target not in cells.iloc[1:, :-1].to_numpy()


def pivoted(cells: pd.DataFrame) -> pd.DataFrame:
    """The table of an edge list. A move that is not listed has weight 0."""
    header_rows = 1 if _has_header(cells) else 0
    listed = numbers_in(cells, header_rows, cells.shape[1] - 1).iloc[:, 0]
    weights: dict[tuple[str, ...], float] = {}
    for row, weight in listed.items():
        if "" in row.names or row.names in weights:
            raise InputError(f"{row.place} lacks a state, or repeats a move. List each move once.")
        weights[row.names] = weight
    contexts = dict.fromkeys(move[:-1] for move in weights)
    targets = dict.fromkeys(move[-1:] for move in weights)
    if contexts.keys() & targets.keys():
        contexts = targets = contexts | targets
    states = [state for (state,) in targets]
    states.sort(key=lambda state: int(state) if state.isdecimal() else -1)
    check_size(len(contexts), len(states))
    values = [[weights.get((*context, state), 0.0) for state in states] for context in contexts]
    rows = [Heading(f"The row of {' '.join(context)!r}", context) for context in contexts]
    columns = [Heading(f"The column of {state!r}", (state,)) for state in states]
    return pd.DataFrame(values, rows, columns)

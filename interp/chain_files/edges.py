"""Edge lists: a row for each move, with where it starts, where it ends and its weight."""

import re

import pandas as pd

from interp.chain_files.cells import column_index, is_word, label, lookalikes
from interp.chain_files.tables import Line, check_size, find_table, numbers_in
from probes import InputError

FROM = re.compile(r"(from|source|src|origin|current|prev|previous)([\W_]*(state|node|id))?", re.I)
TO = re.compile(r"(to|target|dst|dest|destination|next)([\W_]*(state|node|id))?", re.I)

_FIRST_MOVES = 4096
_ASK = "Name its columns, as in edges=[from,to,count] or edges=[1,2,3]. For a matrix, edges=false."
_NO_DIRECTION = f"Its header does not say which way the moves go. {_ASK}"


def edge_columns(
    cells: pd.DataFrame, named: tuple[str, ...] | None, doubts: list[str]
) -> list[int]:
    """Those of the context, the next state and the weight; none if it is no edge list."""
    header, body = [*cells.iloc[0]], cells.iloc[1:]
    if named:
        titles = [cell if is_word(cell) else "" for cell in header]
        return [column_index(titles, name) for name in named]
    if len(header) > 2 and not any(header[:-1]):
        # So pandas writes a stack whose levels have no names.
        doubts.append(_NO_DIRECTION)
        return [*range(len(header))]
    # pandas and R write an index under a blank name.
    columns = [i for i, name in enumerate(header) if name or i]
    ends = [[i for i in columns if end.fullmatch(header[i])] for end in (FROM, TO)]
    if [*map(len, ends)] == [1, 1] and not body.isin([*filter(is_word, header)]).any(axis=None):
        rest = [i for i in columns if [i] not in ends and not is_word(cells.iat[-1, i])]
        if len(rest) != 1:
            raise InputError(f"It has from, to and {len(rest)} columns of numbers. {_ASK}")
        starts, targets = body[ends[0][0]].map(label), body[ends[1][0]].map(label)
        unreached = starts[~starts.isin(targets)]
        if alike := lookalikes([*starts.unique(), *targets.unique()]):
            doubts.append(f"{alike} Correct that or, if they differ, name the columns with edges.")
        elif 0 < len(unreached) < len(starts):
            doubts.append(
                f"No move leads to {unreached.iloc[0]!r}, in row {unreached.index[0]}. Correct it "
                "or, if it is a state, name the columns, as in edges=[from,to,count]."
            )
        return [*ends[0], *ends[1], *rest]
    if len(columns) == 3 and len(body) > 1:
        start, end = body[columns[0]].map(label), body[columns[1]].map(label)
        are_moves = (
            len({*end} - {*start}) <= (len(body) > 2) and not body.duplicated(columns[:2]).any()
        )
        if are_moves and end.map(is_word).all():
            # Words cannot be a matrix's numbers. If the rows are not laws, the direction is open.
            if _has_header(cells[columns]):
                doubts.append(_NO_DIRECTION)
            return columns
        if are_moves:
            doubts.append(f"It may be an edge list. {_ASK}")
    return []


def check_first_moves(text: str, named: tuple[str, ...] | None) -> None:
    """Refuse too many states by the top of a long edge list."""
    lines = text.split("\n", _FIRST_MOVES)
    if len(lines) > _FIRST_MOVES:
        top = find_table("\n".join(lines[:-1]))
        if columns := edge_columns(top, named, []):
            starts, targets = ({*top[column]} for column in columns[-3:-1])
            # At a higher order, a move starts from a context, which is no state.
            states = targets if targets.isdisjoint(starts) else targets | starts
            check_size(len(states), len(states))


def _has_header(cells: pd.DataFrame) -> bool:
    """pandas calls a column of weights 0 if it has no name."""
    *_, target, weight = cells.iloc[0]
    return (is_word(weight) or weight == "0") and target not in cells.iloc[1:, :-1].to_numpy()


def pivoted(cells: pd.DataFrame) -> pd.DataFrame:
    """A move that is not listed has weight 0."""
    listed = numbers_in(cells, int(_has_header(cells)), cells.shape[1] - 1).iloc[:, 0]
    weights: dict[tuple[str, ...], float] = {}
    for line, weight in listed.items():
        if "" in line.names or line.names in weights:
            raise InputError(f"{line.place} lacks a state, or repeats a move. List each move once.")
        weights[line.names] = weight
    contexts = dict.fromkeys(move[:-1] for move in weights)
    states = dict.fromkeys(move[-1:] for move in weights)
    if contexts.keys() & states.keys():
        contexts = states = contexts | states
    labels = sorted(states, key=lambda state: int(state[0]) if state[0].isdecimal() else -1)
    check_size(len(contexts), len(labels))
    values = [[weights.get(context + state, 0.0) for state in labels] for context in contexts]
    rows = [Line(f"The row of {' '.join(context)!r}", context) for context in contexts]
    return pd.DataFrame(values, rows, [Line(f"The column of {s[0]!r}", s) for s in labels])

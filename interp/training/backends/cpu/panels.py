"""Attention's workspace, and the softmax. A panel holds the scores of a block of queries.

A panel starts with a square margin of zeros for `by_lag`; the scores on all the keys follow.
"""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from interp.training.backends.cpu.compiling import Matrix, helper, view
from interp.training.backends.cpu.matmul import transpose
from interp.training.backends.cpu.vectors import (
    exp,
    first_lanes,
    fma,
    full,
    lanes,
    largest,
    load,
    load_whole,
    maximum,
    store,
    store_whole,
    total,
)

_LINE = 16
"""A whole number of vectors, of any kind."""

_SLOTS = 9


def workspace_shapes(length: int, d_head: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """Room for a pair of panels, and for some transposed matrices."""
    block = block_size(length, d_head)
    # An odd number of lines, or long rows would all fall into the same sets of the cache.
    columns = _LINE * ((length + block) // _LINE + 1 | 1)
    return (2 * block, columns), (_SLOTS * d_head, columns)


def block_size(length: int, d_head: int) -> int:
    """Queries in a panel. More of them read the keys less often, but compute more of the future."""
    return _LINE if length * d_head <= 2**14 else 2 * _LINE


@view
def halves(pair: Matrix) -> tuple[Matrix, Matrix]:
    """A panel for scores, and one for their gradient."""
    return pair[: len(pair) // 2], pair[len(pair) // 2 :]


@view
def slot(space: Matrix, index: int, like: Matrix) -> Matrix:
    """A place in the workspace with the shape of like.T."""
    start = index * (len(space) // _SLOTS)
    return space[start : start + like.shape[1], : len(like)]


@view
def transposed(space: Matrix, index: int, matrix: Matrix) -> Matrix:
    """matrix.T, copied into a slot."""
    out = slot(space, index, matrix)
    transpose(out, matrix)
    return out


@view
def of_head(matrix: Matrix, index: int, width: int) -> Matrix:
    """One head's columns."""
    return matrix[:, index * width : (index + 1) * width]


@helper
def key_range(first: int, block: int, length: int, window: int) -> tuple[int, int]:
    """The keys that the block of queries from `first` may see. The end is that of the block too."""
    return max(0, first - window + 1) // _LINE * _LINE, min(first + block, length)


@view
def by_key(panel: Matrix, queries: int, keys: int) -> Matrix:
    """A panel's scores, with a row for each query and a column for each key."""
    return panel[:queries, len(panel) : len(panel) + keys]


@view
def by_lag(panel: Matrix, queries: int, keys: int) -> Matrix:
    """The same cells, each row shifted by one, so that a column is one lag: keys - 1 down to 0."""
    down, across = panel.strides
    corner = panel[0, len(panel) - queries + 1 :]
    return as_strided(corner, (queries, keys), (down + across, across))


@view
def whole_vectors(panel: Matrix, queries: int, keys: int) -> Matrix:
    """`by_key`, with each row lengthened to a whole number of vectors."""
    return by_key(panel, queries, -(-keys // _LINE) * _LINE)


@view
def _clear_margin(panel: Matrix, queries: int, keys: int) -> Matrix:
    """Undo what lags from before the first key wrote, and give the scores in whole vectors."""
    for c in range(0, len(panel), lanes(panel)):
        for row in range(queries):
            store_whole(panel, row, c, full(panel, 0))
    return whole_vectors(panel, queries, keys)


@view
def mask(panel: Matrix, queries: int, keys: int, window: int) -> Matrix:
    """Hide the future and whatever is past the window, and give the scores in whole vectors."""
    scores, past = _clear_margin(panel, queries, keys), keys - queries
    for row in range(max(0, window - past), queries):
        for column in range(past + row - window + 1):
            scores[row, column] = -np.inf
    for c in range(past, scores.shape[1], lanes(scores)):
        for row in range(queries):
            seen = first_lanes(load_whole(scores, row, c), past + row + 1 - c, -np.inf)
            store_whole(scores, row, c, seen + 0)
    return scores


@helper
def exponentiate(scores: Matrix, totals: Matrix) -> None:
    """Softmax, but for the division. `totals` gets each row's largest score and 1 / its sum."""
    last = len(scores) - 1
    # Two rows at a time, since each comparison waits on the last.
    for row in range(0, len(scores), 2):
        other = min(row + 1, last)
        top, next_top = load_whole(scores, row, 0), load_whole(scores, other, 0)
        for c in range(lanes(scores), scores.shape[1], lanes(scores)):
            top = maximum(top, load_whole(scores, row, c))
            next_top = maximum(next_top, load_whole(scores, other, c))
        totals[row, 0], totals[other, 0] = largest(top), largest(next_top)
    for row in range(len(scores)):
        peak, sums = totals[row, 0], full(scores, 0)
        for c in range(0, scores.shape[1], lanes(scores)):
            weights = exp(load_whole(scores, row, c) - peak)
            store_whole(scores, row, c, weights)
            sums = sums + weights
        totals[row, 1] = scores.dtype.type(1) / total(sums)


@helper
def normalise(rows: Matrix, totals: Matrix) -> None:
    """The softmax's division, made on a head's outputs or their gradients, which are fewer."""
    for c in range(0, rows.shape[1], lanes(rows)):
        for row in range(len(rows)):
            store(rows, row, c, load(rows, row, c) * totals[row, 1])


@helper
def softmax_backward(
    panel: Matrix, d_panel: Matrix, keys: int, totals: Matrix, are_raw: bool
) -> None:
    """The exponentials' gradient becomes that of the scores. Raw scores become exponentials."""
    scores = whole_vectors(panel, len(totals), keys)
    d_scores = _clear_margin(d_panel, len(totals), keys)
    for row in range(len(scores)):
        peak, sums = totals[row, 0], full(scores, 0)
        if are_raw:
            for c in range(0, scores.shape[1], lanes(scores)):
                weights = exp(load_whole(scores, row, c) - peak)
                store_whole(scores, row, c, weights)
                sums = fma(weights, load_whole(d_scores, row, c), sums)
        else:
            for c in range(0, scores.shape[1], lanes(scores)):
                sums = sums + load_whole(scores, row, c) * load_whole(d_scores, row, c)
        mean = total(sums) * totals[row, 1]
        for c in range(0, scores.shape[1], lanes(scores)):
            change = load_whole(scores, row, c) * (load_whole(d_scores, row, c) - mean)
            store_whole(d_scores, row, c, change)

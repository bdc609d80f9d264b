"""A panel holds the scores of a few queries on all their keys.

Its first BLOCK columns are a margin of zeros for `by_lag`; the scores follow.
"""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from interp.training.backends.cpu.compiling import Matrix, helper, view
from interp.training.backends.cpu.vectors import (
    exp,
    first_lanes,
    full,
    lanes,
    largest,
    load,
    maximum,
    store,
    total,
)

BLOCK = 16
"""Queries in a panel. Also a whole number of vectors, of any kind."""


def workspace_shape(length: int, d_head: int) -> tuple[int, int]:
    """Room for two panels and six transposed matrices."""
    # An odd number of blocks, or long rows would all fall into the same sets of the cache.
    return 2 * BLOCK + 6 * d_head, BLOCK * ((length // BLOCK + 2) | 1)


@helper
def key_range(first: int, length: int, window: int) -> tuple[int, int]:
    """The keys that the block of queries from `first` may see. The end is that of the block too."""
    return max(0, first - window + 1) // BLOCK * BLOCK, min(first + BLOCK, length)


@view
def by_key(panel: Matrix, queries: int, keys: int) -> Matrix:
    """A panel's scores, with a row for each query and a column for each key."""
    return panel[:queries, BLOCK : BLOCK + keys]


@view
def by_lag(panel: Matrix, queries: int, keys: int) -> Matrix:
    """The same cells, each row shifted by one, so that a column is one lag: keys - 1 down to 0."""
    down, across = panel.strides
    return as_strided(panel[0, BLOCK - queries + 1 :], (queries, keys), (down + across, across))


@view
def whole_vectors(panel: Matrix, queries: int, keys: int) -> Matrix:
    """`by_key`, with each row lengthened to a whole number of vectors."""
    return by_key(panel, queries, -(-keys // BLOCK) * BLOCK)


@view
def clear_margin(panel: Matrix, queries: int, keys: int) -> Matrix:
    """Undo what lags from before the first key wrote, and give the scores in whole vectors."""
    for row in range(queries):
        for c in range(0, BLOCK, lanes(panel)):
            store(panel, row, c, full(panel, 0))
    return whole_vectors(panel, queries, keys)


@view
def mask(panel: Matrix, queries: int, keys: int, window: int) -> Matrix:
    """`clear_margin`, and hide the future and whatever is past the window."""
    scores = clear_margin(panel, queries, keys)
    for row in range(queries):
        own = keys - queries + row
        for column in range(own - window + 1):
            scores[row, column] = -np.inf
        for c in range(scores.shape[1] - BLOCK, scores.shape[1], lanes(scores)):
            store(scores, row, c, first_lanes(load(scores, row, c), own + 1 - c, -np.inf) + 0)
    return scores


@helper
def exponentiate(scores: Matrix, totals: Matrix) -> None:
    """Softmax, but for the division. `totals` gets each row's largest score and 1 / its sum."""
    for row in range(len(scores)):
        top = load(scores, row, 0)
        for c in range(lanes(scores), scores.shape[1], lanes(scores)):
            top = maximum(top, load(scores, row, c))
        totals[row, 0] = largest(top)
    for row in range(len(scores)):
        peak, sums = totals[row, 0], full(scores, 0)
        for c in range(0, scores.shape[1], lanes(scores)):
            weights = exp(load(scores, row, c) - peak)
            store(scores, row, c, weights)
            sums = sums + weights
        totals[row, 1] = 1 / total(sums)

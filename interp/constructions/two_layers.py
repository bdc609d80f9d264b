"""Two attention layers count at any order (Ekbote et al., 2025, arXiv 2508.07208).

As in `constant-depth`, contexts are sums in powers of 3, compared as unit vectors. But here the
query and the key are at one position, and each needs a norm of its own: an MLP's normalises the
query, and the matching layer's the key. That last norm also divides the values. So each sum is
shrunk and put beside a 1, which keeps its length within 0.5% of 1 and its direction distinct.
"""

from math import log
from typing import Any

import numpy as np

from interp.constructions.constant_depth import geometric_sum
from interp.constructions.counters import log_estimate, smoothed_value
from interp.constructions.layer_norms import HUGE, LARGE, with_layer_norm
from interp.constructions.workbench import Features, Workbench

MAX_ORDER = 11
"""The shrinking costs a factor of 100 in precision, against `constant-depth`."""

_SHRINK = 0.1


def two_head(states: int, order: int, length: int) -> Any:
    """Their Theorem 2: one head sums the last k tokens, and the other the k before this one."""
    bench = Workbench(states, length)
    query = geometric_sum(bench, LARGE * _lifted(bench, bench.token), range(order))
    key = geometric_sum(bench, bench.token, range(1, order + 1))
    plain = bench.finish(_count(bench, 0, query, key, order))
    return with_layer_norm(plain, bench.embedding_norm, {(0, "mlp"): LARGE})


def one_head(states: int, order: int, length: int) -> Any:
    """Their Theorem 3: the head gives the key, and an MLP turns that into the query.

    The MLP that normalises the query is then a layer of its own, with no head.
    """
    bench = Workbench(states, length)
    # Written small, so that it leaves the first MLP's norm as it was.
    key = 100 * geometric_sum(bench, bench.token / 100, range(1, order + 1))
    # The oldest token has at least 2/3 of the key, and the others at most 1/3 together.
    inputs = [bench.one, bench.token, key, key - 0.4 * bench.one, key - 0.6 * bench.one]
    neurons = np.eye(1 + 4 * states)
    one, token, copy, low, high = np.hsplit(neurons, np.arange(1, 4 * states, states))
    total = (3**order - 1) / 2
    oldest = (low - high) / 0.2
    shifted = (token - 3**order * oldest) / total + 3 * copy
    query = bench.relu(0, np.hstack(inputs), LARGE * np.hstack([one, _SHRINK * shifted]))
    plain = bench.finish(_count(bench, 1, query, key, order))
    lengths = {(0, "mlp"): bench.embedding_norm, (1, "mlp"): LARGE}
    return with_layer_norm(plain, bench.embedding_norm, lengths)


def _lifted(bench: Workbench, context: Features) -> Features:
    return np.hstack([bench.one, _SHRINK * context])


def _count(bench: Workbench, layer: int, query: Features, key: Features, order: int) -> Features:
    """`query` is lifted and LARGE. The MLP of `layer` prepares the next layer's match."""
    unit = bench.relu(layer, query / LARGE)
    # Position 0, and the others with no whole context, each get a direction of their own.
    early = bench.flag(np.arange(bench.length) < order)
    directions = np.hstack([_lifted(bench, key) - 2 * early, bench.first, early - bench.first])
    keys = bench.relu(layer, directions, HUGE * np.eye(directions.shape[1])) / HUGE
    temperature = 8 * 9**order / _SHRINK**2
    smoothing = (temperature + log(bench.states)) * bench.one
    queries = np.hstack([temperature * unit, smoothing])
    estimate = bench.head(layer + 1, smoothed_value(bench, layer), query=queries, key=keys[:, :-1])
    return log_estimate(bench, layer + 1, estimate)

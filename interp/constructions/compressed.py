"""A counter for many states, each a short random code instead of a dimension of its own.

Rajaraman et al. (2024) state that codes of width log(S) / epsilon^2 give the frequencies to within
epsilon. The match stays exact at any width; it is reading the counts out that blurs them.
"""

from math import ceil, log
from typing import Any

import numpy as np

from interp.constructions.counters import SHARPNESS, log_estimate
from interp.constructions.workbench import Codes, Workbench
from probes import InputError

_ROUNDS = 100


def random_codes(states: int, width: int) -> Codes:
    """Unit vectors that sum to 0 and are spread evenly. With S - 1 dimensions they lose nothing."""
    codes = np.random.default_rng(0).normal(size=(states, width))
    for _ in range(_ROUNDS):
        codes = np.linalg.svd(codes - codes.mean(0), full_matrices=False)[0]
        codes /= np.linalg.norm(codes, axis=1, keepdims=True)
    return codes


def compressed(states: int, order: int, length: int, width: int | None = None) -> Any:
    """A counter of this order whose states are codes of this width, by default 8 ln(states)."""
    if width is None:
        width = min(states - 1, ceil(8 * log(states)))
    if not min(2, states - 1) <= width < states:
        raise InputError(
            f"Codes for {states} states need a width from {min(2, states - 1)} to {states - 1}, "
            f"not {width}."
        )
    codes = random_codes(states, width)
    bench = Workbench(states, length, codes)
    sharpness = SHARPNESS / (1 - (codes @ codes.T - 2 * np.eye(states)).max())
    past = [bench.token]
    past += [bench.head(0, bench.token, by_lag=bench.at_lags({k + 1: 0})) for k in range(order)]
    # At position 0 every lag holds the first token. Taking it away leaves the uniform law's code.
    both_signs = np.hstack([bench.token, -bench.token]) + bench.first - bench.one
    at_first = bench.relu(0, both_signs, np.vstack([np.eye(width), -np.eye(width)]))
    incomplete = bench.flag(np.arange(length) < order) - bench.first
    full_score = sharpness * order
    offsets = (full_score + log(states)) * bench.first - full_score * incomplete
    average = bench.head(
        1,
        bench.token - at_first,
        query=np.hstack([*(sharpness * each for each in past[:-1]), bench.one]),
        key=np.hstack([*(each - at_first for each in past[1:]), offsets]),
    )
    decode = codes.T * width / states
    estimate = average @ decode + bench.one / states
    return bench.finish(log_estimate(bench, 1, estimate, codes) @ decode)

"""Three layers and one head count at any order (Rajaraman et al., 2024).

Attention with weights 3^lag sums the last k tokens into a vector whose direction identifies them.
Layer norm makes it a unit vector, and two unit vectors agree most when they are the same.
"""

from collections.abc import Sequence
from math import log
from typing import Any

import numpy as np
import torch

from interp.constructions.counters import log_estimate, matcher
from interp.constructions.layer_norms import HUGE, LARGE, with_layer_norm
from interp.constructions.workbench import Features, Workbench

MAX_LAGS = 13
"""Different contexts differ by as little as 2 / 9^k in cosine; past this, float64 blurs that."""


def geometric_sum(bench: Workbench, value: Features, lags: Sequence[int]) -> Features:
    """Sum `value` over the lags in a head of layer 0, each with three times the last's weight."""
    scores = {lag: rank * log(3) for rank, lag in enumerate(sorted(lags))}
    return bench.head(0, value, by_lag=bench.at_lags(scores))


def constant_depth(states: int, lags: Sequence[int], length: int) -> Any:
    """The counter of three layers, with one head each, that matches these lags."""
    bench = Workbench(states, length)
    temperature = 15.0 * 9 ** len(lags)
    # First the sum decides the norm, and is normalised; then a constant does.
    unit = bench.relu(0, geometric_sum(bench, LARGE * bench.token, [lag - 1 for lag in lags]))
    constant = bench.allocate(1)
    before = bench.head(1, unit, by_lag=bench.at_lags({1: 0}))
    match = matcher(bench, 1, temperature * unit, before, max(lags), temperature)
    plain = bench.finish(log_estimate(bench, 2, match.attend(bench, 2)))
    with torch.no_grad():
        plain.blocks[0].mlp.b_out[int(np.argmax(constant))] = HUGE
    return with_layer_norm(plain, bench.embedding_norm, {(0, "mlp"): 1})

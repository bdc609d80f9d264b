"""Chains that no model has seen, on which memory is of no use."""

from collections import defaultdict
from functools import lru_cache

import numpy as np
import torch

from probes.core import Tokens

Lags = tuple[int, ...]


def first_lags(order: int) -> Lags:
    """The lags that a full chain of this order reads: 1 to `order`."""
    return tuple(range(1, order + 1))


@lru_cache(maxsize=32)
def fresh_chains(
    states: int, lags: Lags, count: int, length: int, alpha: float, seed: int
) -> Tokens:
    """Draw sequences that each follow their own Dirichlet(alpha) kernel over the tokens at `lags`.

    They come from a Polya urn for each context, which needs no table of states^order rows.
    """
    rng = np.random.default_rng([seed, len(lags), *lags])
    rows = rng.integers(states, size=(count, length)).tolist()
    for row, uniforms in zip(rows, rng.random((count, length)).tolist(), strict=True):
        urns: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for position in range(max(lags, default=0), length):
            urn = urns[tuple([row[position - lag] for lag in lags])]
            ball = int(uniforms[position] * (len(urn) + states * alpha))
            if ball < len(urn):
                row[position] = urn[ball]
            urn.append(row[position])
    return torch.tensor(rows)

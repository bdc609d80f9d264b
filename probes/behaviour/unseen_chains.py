"""Chains that no model has seen, on which memory is of no use."""

from collections import defaultdict
from functools import lru_cache

import numpy as np
import torch

from probes.core import Tokens

Lags = tuple[int, ...]

_JUMP_CHANCE = 0.05
_CHANGE_CHANCE = 0.1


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


@lru_cache(maxsize=8)
def repeats(states: int, count: int, length: int, seed: int) -> Tokens:
    """Draw sequences that copy stretches of their own past, with a few changes.

    Long matches and near misses are common in them, however many states there are.
    """
    rng = np.random.default_rng([seed, length])
    tokens = rng.integers(states, size=(count, length))
    rows = np.arange(count)
    first_copy = rng.integers(2, max(length // 3, 3), size=count)
    distance = first_copy
    for position in range(2, length):
        jumps = rng.random(count) < _JUMP_CHANCE
        distance = np.where(jumps, rng.integers(1, position + 1, size=count), distance)
        copies = (position >= first_copy) & (rng.random(count) > _CHANGE_CHANCE)
        tokens[copies, position] = tokens[rows[copies], position - distance[copies]]
    return torch.from_numpy(tokens)

"""The control for retrieval: does a model follow its own pool more than pools that it never saw?"""

from functools import lru_cache
from typing import TypeAlias

import numpy as np
from jaxtyping import Float
from scipy.optimize import nnls

from probes import core
from probes.behaviour.unseen_chains import first_lags
from probes.core import FREQUENCY_INFERENCE, POOL, UNIGRAM_RETRIEVAL, Batch, Law

RETRIEVALS = (UNIGRAM_RETRIEVAL, POOL)
UNSEEN_POOLS = 19

_SEQUENCES = 64
_POSITIONS = 48
_ALPHAS = (0.1, 0.3, 1, 3, 10, 30)
_LEAST_SHARE = 0.01
"""Of the error. Most pools gain nothing at all, so twice their best gain may still be chance."""

_ROUNDING = 1e-7
"""A squared error this small comes from the precision of a model, or of the fit."""

_Laws: TypeAlias = Float[np.ndarray, "law cell"]


def remembered(predicted: Law, fresh: Batch) -> tuple[str, ...]:
    """The kinds of retrieval that predictions on fresh chains show.

    Fresh chains favour no pool, so to a model with no memory its own pool is one more unseen one.
    """
    memoryless, by_kind = _laws(fresh)
    some = predicted[:_SEQUENCES, :_POSITIONS]
    target = some.numpy().ravel()
    scale = np.sqrt(some[..., 0].numel())
    found = []
    for kind, pools in by_kind.items():
        rest = [laws[:1] for other, laws in by_kind.items() if other != kind]
        residuals = (np.concatenate([memoryless, *rest, pools]) - target) / scale
        if _own_pool_stands_out(residuals, len(pools)):
            found.append(kind)
    return tuple(found)


def _own_pool_stands_out(residuals: _Laws, pools: int) -> bool:
    """The last rows are the pools, with the model's own first. Each in turn joins the others."""
    # Rows with the same inner products give the same errors, and these are short.
    values, vectors = np.linalg.eigh(residuals @ residuals.T)
    short = vectors * np.sqrt(values.clip(min=0))
    others = short[:-pools]
    without = _least_error(others)
    own, *unseen = (_least_error(np.vstack([others, pool])) for pool in short[-pools:])
    best = min(unseen)
    # One pool in 20 comes first by chance. So it must gain twice as much, or leave half as much.
    margin = min(without - best, own)
    return best - own > max(margin, _LEAST_SHARE * without, _ROUNDING)


def _least_error(residuals: _Laws) -> float:
    """The best blend's squared error. Asking softly for a sum of 1 changes only the scale."""
    system = np.vstack([residuals.T, np.ones(len(residuals))])
    weights, _ = nnls(system, np.eye(len(system))[-1], maxiter=100 * len(residuals))
    return float(np.square(weights @ residuals / weights.sum()).sum())


@lru_cache(maxsize=2)
def _laws(fresh: Batch) -> tuple[_Laws, dict[str, _Laws]]:
    """The laws that need no memory, and each retrieval by pool. Every checkpoint needs the same."""
    assert fresh.unseen_pool is not None
    some = fresh[:_SEQUENCES, :_POSITIONS]
    memoryless = [np.full((len(some), some.length, some.states), 1 / some.states)]
    if FREQUENCY_INFERENCE in some.strategies:
        memoryless.append(some.strategies[FREQUENCY_INFERENCE].numpy())
    # Else a pool could stand in for a counter's smoothing.
    for order in range((some.order or 1) + 2):
        for alpha in _ALPHAS:
            law = core.add_alpha(some.tokens.numpy(), some.states, first_lags(order), alpha)
            memoryless.append(law[:, 1:])
    by_kind = {kind: [some.strategies[kind]] for kind in RETRIEVALS if kind in some.strategies}
    for number in core.counted("unseen pools", range(UNSEEN_POOLS)):
        functions = fresh.unseen_pool(number)
        for kind, laws in by_kind.items():
            laws.append(core.law_of(kind, functions[kind], some.tokens, some.states))
    return _flat(memoryless), {kind: _flat(laws) for kind, laws in by_kind.items()}


def _flat(laws: list[Law] | list[np.ndarray]) -> _Laws:
    return np.stack([np.asarray(law).ravel() for law in laws])

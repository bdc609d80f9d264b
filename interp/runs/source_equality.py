"""Are two sources the same process? Their names cannot say: a user's class has many instances."""

import numpy as np
import torch
from jaxtyping import Float

from interp.runs.samples import StoredSample
from interp.sources import MarkovSource
from probes import Batch, Source
from probes.core import Tokens, context_ids, draw, same_law

_SAMPLE_SHAPE = (64, 64)
_MOST_PAIRS = 256
_STANDARD_ERRORS = 5.0


def same_source(one: Source | Batch, other: Source | Batch, states: int) -> bool:
    """Whether two sources are one process. Either may be a run's stored sample, or a `Batch`."""
    if one is other or (isinstance(one, MarkovSource) and one == other):
        return True
    kept = [each.batch if isinstance(each, StoredSample) else each for each in (one, other)]
    shapes = (batch.tokens.shape for batch in kept if isinstance(batch, Batch))
    count, length = next(shapes, _SAMPLE_SHAPE)
    # A stored sample is its source's draw with seed 0, so that source would repeat it.
    first, second = (
        each if isinstance(each, Batch) else draw(each, count, length, 0, states) for each in kept
    )
    if first.states != second.states:
        return False
    if torch.equal(first.tokens, second.tokens):
        if first.true_law is None or second.true_law is None:
            return True
        return same_law(first.true_law, second.true_law)
    for source, batch in ((one, other), (other, one)):
        if isinstance(source, MarkovSource) and isinstance(batch, Batch):
            law = source.batch_of(batch.tokens.numpy()).bayes_law
            if law is not None and batch.bayes_law is not None:
                return same_law(law, batch.bayes_law)
    could_repeat = first.length == second.length and Batch not in (type(one), type(other))
    return not could_repeat and _look_alike(first, second)


def _look_alike(one: Batch, other: Batch) -> bool:
    """Whether each pair of states is as common in both, and varies as much between sequences."""
    length = min(one.length, other.length)
    first, second = (_pair_statistics(each.tokens[:, :length], one.states) for each in (one, other))
    error = np.concatenate([first, second]).std(0) * np.sqrt(1 / len(first) + 1 / len(second))
    return bool((np.abs(first.mean(0) - second.mean(0)) <= _STANDARD_ERRORS * error).all())


def _pair_statistics(tokens: Tokens, states: int) -> Float[np.ndarray, "sequence statistic"]:
    kinds = min(states**2, _MOST_PAIRS)
    pairs = context_ids(tokens.numpy(), states, (1, 2))[:, 2:] % kinds
    shares = np.stack([np.bincount(row, minlength=kinds) for row in pairs]) / pairs.shape[1]
    return np.hstack([shares, shares**2])

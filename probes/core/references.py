"""The reference predictors that a model is compared with."""

from collections.abc import Sequence
from typing import TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
import torch
from jaxtyping import Float, Int

from probes.core.batch import Batch, Law
from probes.core.names import BAYES, counter_name
from probes.core.scoring import window

_Tokens: TypeAlias = Int[np.ndarray, "sequence position"]
_BySlot: TypeAlias = Int[np.ndarray, "sequence slot"]
_BySlotAndState: TypeAlias = Float[np.ndarray, "sequence slot state"]

_SAME_LAW = 1e-4
_references: WeakKeyDictionary[Batch, dict[str, Law]] = WeakKeyDictionary()


def context_ids(tokens: _Tokens, states: int, lags: Sequence[int]) -> _BySlot:
    """Number the context of each slot; -1 where the sequence is too short to fill it.

    Slot i is where token i goes, so there is one more slot than tokens. Its context is the tokens
    at i - lag, read as digits with the oldest first. Contexts too long for int64 are renumbered.
    """
    count, length = tokens.shape
    reach = max(lags, default=0)
    ids = np.full((count, length + 1), -1, dtype=np.int64)
    if reach > length:
        return ids
    full = np.zeros((count, length + 1 - reach), dtype=np.int64)
    for lag in sorted(lags, reverse=True):
        if full.max() >= 2**62 // states:
            full = np.unique(full, return_inverse=True)[1].reshape(full.shape)
        full = full * states + tokens[:, reach - lag : length + 1 - lag]
    ids[:, reach:] = full
    return ids


def context_counts(tokens: _Tokens, states: int, lags: Sequence[int]) -> _BySlotAndState:
    """For each slot, how often each state has so far followed the same context."""
    ids = context_ids(tokens, states, lags)
    rows = np.arange(len(tokens))[:, None]
    outcomes = np.zeros((*ids.shape, states))
    outcomes[rows, np.arange(tokens.shape[1]), tokens] = ids[:, :-1] >= 0
    # Sorting brings equal contexts together in time order, so no S^k table is needed.
    by_context = np.argsort(ids, axis=1, kind="stable")
    outcomes = outcomes[rows, by_context]
    earlier = outcomes.cumsum(1) - outcomes
    opens_group = np.diff(ids[rows, by_context], axis=1, prepend=-2) != 0
    group_start = np.maximum.accumulate(np.where(opens_group, np.arange(ids.shape[1]), 0), axis=1)
    counts = np.empty_like(earlier)
    counts[rows, by_context] = earlier - earlier[rows, group_start]
    return counts


def add_alpha(tokens: _Tokens, states: int, lags: Sequence[int], alpha: float) -> _BySlotAndState:
    """The in-context counter: (count + alpha) / (total + states * alpha)."""
    smoothed = context_counts(tokens, states, lags) + alpha
    return smoothed / smoothed.sum(-1, keepdims=True)


def reference_laws(batch: Batch) -> dict[str, Law]:
    """Every strategy's law on the batch, simplest first. Computed once a batch."""
    if batch in _references:
        return _references[batch]
    uniform = torch.tensor(1 / batch.states, dtype=torch.float64)
    laws = {"uniform": uniform.expand(len(batch), batch.length, batch.states), **batch.strategies}
    highest_order = max((batch.order or 0) + 1, 2)
    for order in range(highest_order + 1):
        law = add_alpha(batch.tokens.numpy(), batch.states, range(1, order + 1), batch.alpha)
        laws[counter_name(order)] = torch.from_numpy(law[:, 1:])
    bayes = batch.bayes_law
    if bayes is not None and not any(same_law(bayes, law) for law in laws.values()):
        laws.setdefault(BAYES, bayes)
    _references[batch] = laws
    return laws


def same_law(one: Law, other: Law) -> bool:
    """Whether two laws are equal but for rounding, at the positions that are scored."""
    scored = window(one.shape[1])
    return bool((one[:, scored] - other[:, scored]).abs().max() < _SAME_LAW)

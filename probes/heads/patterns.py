"""Attention patterns, scored on i.i.d. tokens against each head's own position-only null."""

from dataclasses import dataclass
from functools import partial

import einops
import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from probes.core import (
    Batch,
    Estimate,
    InputError,
    Note,
    Tokens,
    Verdict,
    bootstrap,
    doubt_if_across,
    iid_tokens,
)
from probes.heads.lag_profiles import LagProfile, lag_profile
from probes.heads.per_head import PerHead
from probes.models import CHUNK_CELLS, Inspectable, Site

MATCH_THRESHOLD = 0.25
"""A head matches a lag if its match gain there is at least this."""

MIN_ELIGIBLE_ATTENTION = 0.05

Pattern = Float[Tensor, "sequence head query key"]
"""Attention from the queries in the second half only."""


@dataclass(frozen=True)
class HeadPattern(PerHead, Verdict):
    """Where one head attends: to which matches of the context, and at which distances.

    `gains[j - 1]` is the match gain at lag j: 0 by chance, 1 at best, None if unmeasurable.
    `notes` has a doubt for each gain whose interval reaches across the threshold for a match.
    """

    layer: int
    head: int
    gains: tuple[Estimate | None, ...]
    lags: LagProfile
    notes: tuple[Note, ...]

    @property
    def name(self) -> str:
        """The head as text, such as "1.0"."""
        return str(self.id)

    @property
    def matches(self) -> tuple[int, ...]:
        """The lags of the context that the head matches."""
        gains = enumerate(self.gains, start=1)
        return tuple(lag for lag, gain in gains if gain and gain.value >= MATCH_THRESHOLD)

    @property
    def order(self) -> int:
        """The length of the unbroken run of matched lags from 1; 0 for no induction."""
        first_unmatched = min(set(range(1, len(self.gains) + 2)) - set(self.matches))
        return first_unmatched - 1

    @property
    def reads(self) -> tuple[int, ...]:
        return self.lags.reads

    @property
    def skips(self) -> tuple[int, ...]:
        return self.lags.skips


def default_sequences(length: int) -> int:
    """How many sequences to score: fewer long ones, which have more queries and cost more."""
    return int(np.clip(2**14 // length, 16, 128))


def pattern_tokens(like: Batch, seed: int, count: int | None = None) -> Tokens:
    """The i.i.d. tokens that heads are scored on, with the batch's states and length."""
    if count is None:
        count = default_sequences(like.length)
    return iid_tokens(like.states, count, like.length, seed)


def default_lags(batch: Batch) -> int:
    """How many lags to try: one past the order and at least 4, but only half the length."""
    return max(1, min(max((batch.order or 0) + 1, 4), batch.length // 2))


def score_until_unmatched(model: Inspectable, tokens: Tokens, like: Batch) -> list[HeadPattern]:
    """Score the default lags, and more while some head matches the last, to cut off no order."""
    max_lag = default_lags(like)
    limit = tokens.shape[1] // 2
    while True:
        patterns = score_patterns(model, tokens, max_lag)
        if max_lag >= limit or not any(max_lag in head.matches for head in patterns):
            return patterns
        max_lag = min(2 * max_lag, limit)


def score_patterns(
    model: Inspectable, tokens: Tokens, max_lag: int, shift: int = 0
) -> list[HeadPattern]:
    """Every head's gains at lags 1 to `max_lag`, and its lag profile, on i.i.d. `tokens`.

    With a `shift`, attention on a key is credited to the key that many places before it.
    """
    score = partial(_score, model, tokens, max_lag, shift)
    return model.cached(("patterns", max_lag, shift), score, tokens)


def _score(model: Inspectable, tokens: Tokens, max_lag: int, shift: int) -> list[HeadPattern]:
    count, length = tokens.shape
    if not 1 <= max_lag <= length // 2:
        raise InputError(f"At length {length}, max_order must be from 1 to {length // 2}.")
    if not model.heads:
        return []
    sites = [Site("pattern", layer) for layer, heads in enumerate(model.heads_by_layer) if heads]
    total = torch.zeros(len(model.heads), length - length // 2, length)
    matched, eligible = np.empty((2, count, len(model.heads), max_lag))
    by_lag = np.empty((count, len(model.heads), length))
    for chunk in model.chunks(tokens, sites):
        layers = [chunk.activations.pop(site)[:, :, length // 2 :] for site in sites]
        pattern = torch.cat(layers, dim=1).cpu().float()
        if shift:
            pattern = torch.nn.functional.pad(pattern[..., shift:], (0, shift))
        total += pattern.sum(0)
        matched[chunk.rows] = _on_matches(pattern, tokens[chunk.rows], max_lag)
        eligible[chunk.rows] = _on_eligible(pattern, max_lag)
        by_lag[chunk.rows] = _by_lag(pattern)
    # Each sequence's null leaves that sequence out, or the null would know its matches.
    chunks = tokens.split(max(1, CHUNK_CELLS // total.numel()))
    pooled = np.concatenate([_on_matches(total[None], rows, max_lag) for rows in chunks])
    null_matched = (pooled - matched) / (count - 1)
    null_eligible = (eligible.sum(0) - eligible) / (count - 1)
    sums = np.stack([matched, eligible, null_matched, null_eligible], axis=-1)
    uniform = float(np.mean(1 / (np.arange(length // 2, length) + 1)))
    patterns = []
    for index, (layer, head) in enumerate(model.heads):
        gains = tuple(_gain(sums[:, index, lag]) for lag in range(max_lag))
        profile = lag_profile(by_lag[:, index], uniform)
        patterns.append(HeadPattern(layer, head, gains, profile, _doubts(gains)))
    return patterns


def _doubts(gains: tuple[Estimate | None, ...]) -> tuple[Note, ...]:
    notes = []
    for lag, gain in enumerate(gains, start=1):
        if gain is not None:
            notes += doubt_if_across(f"match gain at lag {lag}", gain, MATCH_THRESHOLD, "induction")
    return tuple(notes)


def _on_matches(
    pattern: Pattern, tokens: Tokens, max_lag: int
) -> Float[np.ndarray, "sequence head lag"]:
    """Mean attention from query n on the keys i with x[i - j] = x[n - j + 1], for each lag j."""
    length = tokens.shape[1]
    one_hot = torch.nn.functional.one_hot(tokens).float()
    padded = torch.nn.functional.pad(one_hot, (0, 0, max_lag, 0))
    shifted = [padded[:, max_lag - lag :][:, :length] for lag in range(max_lag + 1)]
    before_keys = torch.cat(shifted[1:], dim=-1)
    before_queries = torch.cat(shifted[:-1], dim=-1)[:, length // 2 :]
    agreeing = (pattern @ before_keys[:, None]) * before_queries[:, None]
    by_lag = einops.reduce(agreeing, "b h q (lag state) -> b h lag", "sum", lag=max_lag)
    return by_lag.double().numpy() / pattern.shape[2]


def _on_eligible(pattern: Pattern, max_lag: int) -> Float[np.ndarray, "sequence head lag"]:
    """Mean attention on the keys i >= j, which have a token j places before them."""
    from_key = pattern.mean(2).double().flip(-1).cumsum(-1).flip(-1)
    return from_key[..., 1 : max_lag + 1].numpy()


def _by_lag(pattern: Pattern) -> Float[np.ndarray, "sequence head lag"]:
    length = pattern.shape[-1]
    keys = torch.arange(length // 2, length)[:, None] - torch.arange(length)
    # Lags past the start wrap round to future keys, which hold no attention.
    return pattern.gather(-1, (keys % length).expand_as(pattern)).mean(2).numpy()


def _gain(sums: Float[np.ndarray, "sequence 4"]) -> Estimate | None:
    def gain(means: Float[np.ndarray, "resample 4"]) -> Float[np.ndarray, " resample"]:
        rate = means[:, 0] / means[:, 1]
        null = means[:, 2] / means[:, 3]
        return (rate - null) / (1 - null)

    _, eligible, null_matched, null_eligible = sums.mean(0)
    if eligible >= MIN_ELIGIBLE_ATTENTION and null_matched < null_eligible:
        return bootstrap(gain, sums)
    return None

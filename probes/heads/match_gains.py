"""Match gains: how far each head prefers a match to a near miss, lag by lag."""

from collections.abc import Iterator
from functools import partial

import einops
import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from probes.core import Batch, Estimate, Head, Tokens, ratio
from probes.heads.near_misses import NearMisses, longest_reach, near_misses
from probes.models import Chunk, Inspectable, Site

MATCH_THRESHOLD = 0.25
"""A head matches a lag if its match gain there is at least this."""

_FEWEST_TOKENS = 2048
_SCOUTED_LAGS = 12
_FURTHEST_LAG = 32
_MIN_ATTENTION = 0.05

Gains = tuple[Estimate | None, ...]
"""A head's match gain at each lag from 1; None where it could not be scored."""

Pattern = Float[Tensor, "sequence head query key"]
"""Attention from the queries in the second half only."""


def default_lags(batch: Batch) -> int:
    """How many lags to try: one past the order and at least 4, but only half the length."""
    return max(1, min(max((batch.order or 0) + 1, 4), batch.length // 2))


def matched_lags(gains: Gains) -> tuple[int, ...]:
    """The lags whose gain reaches the threshold."""
    by_lag = enumerate(gains, start=1)
    return tuple(lag for lag, gain in by_lag if gain and gain.value >= MATCH_THRESHOLD)


def clear_matches(gains: Gains, floor: float) -> list[int]:
    """The matched lags at which the gain's whole interval is above `floor`."""
    matched = matched_lags(gains)
    by_lag = enumerate(gains, start=1)
    return [lag for lag, gain in by_lag if gain and lag in matched and gain.low > floor]


def score_gains(
    model: Inspectable,
    like: Batch,
    count: int,
    seed: int,
    *,
    fewest_lags: int = 1,
    shift: int = 0,
    in_batch: bool = False,
) -> dict[Head, Gains]:
    """Score each head on matches that are longer than any that it looks for, if they fit.

    Shorter matches leave room for more queries, so each head gets the shortest that will do.
    With a `shift`, attention on a key is credited to the key that many places before it.
    `in_batch` is as for `near_misses`.
    """

    def score(reach: int, count: int, seed: int) -> dict[Head, Gains]:
        built = near_misses(like, count, reach, seed, in_batch)
        return model.cached(("gains", shift), partial(_score, model, built, shift), built.tokens)

    longest = longest_reach(like.length, in_batch)
    if not longest:
        return dict.fromkeys(model.heads, (None,))
    reach = min(max(default_lags(like), fewest_lags), longest)
    limit = min(max(_FURTHEST_LAG, reach), longest)
    scouted = dict.fromkeys(model.heads, 0)
    if reach < min(_SCOUTED_LAGS, longest):
        # A head of high order may do nothing at all on short matches.
        glimpse = score(min(_SCOUTED_LAGS, longest), 0, seed + 1)
        scouted = {head: max(clear_matches(gains, 0), default=0) for head, gains in glimpse.items()}
    # A short sequence has room for few queries.
    count = max(count, _FEWEST_TOKENS // like.length)
    found = score(reach, count, seed).copy()
    while reach < limit:
        unsettled = [
            head
            for head, gains in found.items()
            if scouted[head] >= reach or reach in matched_lags(gains)
        ]
        if not unsettled:
            break
        reach = min(2 * reach, limit)
        further = score(reach, count, seed)
        found |= {head: further[head] for head in unsettled}
    return found


def late_patterns(model: Inspectable, tokens: Tokens) -> Iterator[tuple[Chunk, Pattern]]:
    """Each chunk of a pass, with the attention of all the heads, in their order."""
    sites = [Site("pattern", layer) for layer, heads in enumerate(model.heads_by_layer) if heads]
    for chunk in model.chunks(tokens, sites):
        layers = [chunk.activations.pop(site)[:, :, tokens.shape[1] // 2 :] for site in sites]
        yield chunk, torch.cat(layers, dim=1).cpu().float()


def _score(model: Inspectable, built: NearMisses, shift: int) -> dict[Head, Gains]:
    length = built.tokens.shape[1]
    lags = built.lags[:, length // 2 :]
    by_lag = torch.nn.functional.one_hot(lags, built.reach + 1)[..., 1:].double()
    twins = built.twins
    sums = []
    for chunk, pattern in late_patterns(model, built.tokens):
        if shift:
            pattern = torch.nn.functional.pad(pattern[..., shift:], (0, shift))
        rows = chunk.rows
        here = _agreeing(built.tokens[rows], lags[rows])
        in_twin = _agreeing(twins[rows], lags[rows])
        # A key that agrees in both twins says nothing. Nor does one with no token that far back.
        telling = ~(here & in_twin) & (torch.arange(length) >= lags[rows, :, None])
        keys = torch.stack([(here.float() - in_twin.float()) * telling, telling.float()])
        by_query = torch.einsum("bhqk,mbqk->mbhq", pattern, keys)
        sums.append(by_query.double() @ by_lag[rows])
    twins_together = "measure (pair twin) head lag -> measure head lag pair"
    preferred, attended = einops.reduce(torch.cat(sums, 1), twins_together, "sum", twin=2).numpy()
    least = _least_attention(model.states) * by_lag.sum((0, 1)).numpy()
    return {
        head: tuple(map(_gain, preferred[index], attended[index], least))
        for index, head in enumerate(model.heads)
    }


def _agreeing(
    tokens: Tokens, lags: Int[Tensor, "sequence query"]
) -> Bool[Tensor, "sequence query key"]:
    """Whether x[i - j] = x[n - j + 1], for key i, query n and that query's lag j."""
    length = tokens.shape[1]
    rows = torch.arange(len(tokens))[:, None]
    queries = torch.arange(length // 2, length)
    before_query = tokens[rows, (queries - lags + 1) % length]
    # Window w is the sequence turned left by w places.
    turned = tokens.repeat(1, 2).unfold(1, length, 1)
    return turned[rows, length - lags] == before_query[..., None]


def _least_attention(states: int) -> float:
    """The attention that a head must give the keys, on average, to be scored."""
    # An add-one counter gives the first token the weight of one match for each state.
    return min(_MIN_ATTENTION, 1 / (8 * states))


def _gain(
    preferred: Float[np.ndarray, " pair"], attended: Float[np.ndarray, " pair"], least: float
) -> Estimate | None:
    if attended.sum() < least:
        return None
    tested = attended > 0
    if tested.sum() < 2:
        return None
    return ratio(preferred[tested], attended[tested])

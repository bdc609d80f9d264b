"""Induction heads that attend a little after the usual key, and read the token back from there."""

from collections.abc import Sequence
from dataclasses import dataclass

from probes.core import Batch, Estimate, Head, iid_tokens
from probes.heads.patterns import (
    MATCH_THRESHOLD,
    default_lags,
    default_sequences,
    score_patterns,
)
from probes.models import Inspectable

MAX_SHIFT = 3


@dataclass(frozen=True)
class ShiftedMatch:
    """`head` matches every counted lag, if each key stands for the one `shift` places before it.

    `gain` is the least of its match gains at those lags.
    """

    head: Head
    shift: int
    gain: Estimate


def find_shifted_match(
    model: Inspectable,
    like: Batch,
    lags: Sequence[int],
    carriers: Sequence[Head],
    seed: int,
) -> ShiftedMatch | None:
    """None if a carrier matches `lags` with no shift, or none does with a shift either."""
    tokens = iid_tokens(like.states, default_sequences(like.length), like.length, seed)
    for shift in range(MAX_SHIFT + 1):
        for head in score_patterns(model, tokens, default_lags(like), shift):
            if head.id not in carriers or not {*lags} <= {*head.matches}:
                continue
            if not shift:
                return None
            gains = [gain for lag in lags if (gain := head.gains[lag - 1]) is not None]
            least = min(gains, key=lambda gain: gain.value)
            if least.low >= MATCH_THRESHOLD:
                return ShiftedMatch(head.id, shift, least)
    return None

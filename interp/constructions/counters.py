"""Transformers that are add-one counters, after Rajaraman et al. (2024).

The papers' versions output raw frequencies. These are language models: position 0 stands in for
the smoothing, and a last MLP takes the logarithm.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, log

import numpy as np

from interp.constructions.workbench import Codes, Features, Workbench

SHARPNESS = 40.0
"""What one wrong token costs a key's score."""

_KNOT_SPACING = 0.12


@dataclass(frozen=True)
class Matcher:
    """The inputs of a head whose output is the add-one estimate."""

    query: Features
    key: Features
    value: Features

    def attend(self, bench: Workbench, layer: int) -> Features:
        """Put the head in a layer, and return its output."""
        return bench.head(layer, self.value, query=self.query, key=self.key)


def matcher(
    bench: Workbench, layer: int, query: Features, key: Features, reach: int, full_score: float
) -> Matcher:
    """Prepare, in the MLP of `layer`, a match in which query . key peaks at `full_score`.

    Keys before `reach` have no whole context, so they are erased. Position 0 then gets the weight
    of S matches and a uniform value, which adds one to every count. Keys must lie in [0, 1].
    """
    early = bench.flag(np.arange(bench.length) < reach)
    key = key - bench.relu(layer, key + early - bench.one)
    return Matcher(
        np.hstack([query, bench.one]),
        np.hstack([key, (full_score + log(bench.states)) * bench.first]),
        smoothed_value(bench, layer),
    )


def smoothed_value(bench: Workbench, layer: int) -> Features:
    """The token, but the uniform law at position 0."""
    first_token = bench.relu(layer, bench.token + bench.first - bench.one)
    return bench.token - first_token + bench.first / bench.states


def logarithm(
    bench: Workbench,
    layer: int,
    values: Features,
    low: float,
    high: float,
    codes: Codes | None = None,
) -> Features:
    """log(clip(values, low, high) / low) @ codes, as chords between geometrically spaced knots."""
    knots = np.geomspace(low, high, 1 + ceil(log(high / low) / _KNOT_SPACING))
    bends = np.diff(np.diff(np.log(knots)) / np.diff(knots), prepend=0, append=0)
    inputs = np.hstack([column[:, None] - bench.one * knots for column in values.T])
    codes = np.eye(values.shape[1]) if codes is None else codes
    return bench.relu(layer, inputs, np.kron(codes, bends[:, None]))


def log_estimate(
    bench: Workbench, layer: int, estimate: Features, codes: Codes | None = None
) -> Features:
    """The logits of an add-one estimate: its logarithm, over the range that it can take."""
    return logarithm(bench, layer, estimate, 1 / (bench.length + bench.states), 1, codes)


def unigram(bench: Workbench) -> Features:
    """The logits of a unigram counter: an average in which position 0 adds one of every state."""
    counts = bench.head(0, bench.token + bench.first)
    return logarithm(bench, 0, counts, 1 / bench.length, 2)


def _match_on(
    bench: Workbench, layer: int, past: dict[int, Features], lags: Sequence[int]
) -> Matcher:
    query = SHARPNESS * np.hstack([past[lag - 1] for lag in lags])
    key = np.hstack([past[lag] for lag in lags])
    return matcher(bench, layer, query, key, max(lags), SHARPNESS * len(lags))


def lag_heads(bench: Workbench, lags: Sequence[int]) -> Matcher:
    """Layer 0 of `counter`: a head for each earlier token that a query or a key needs."""
    past = {0: bench.token}
    for lag in sorted({*lags, *(lag - 1 for lag in lags)} - {0}):
        past[lag] = bench.head(0, bench.token, by_lag=bench.at_lags({lag: 0}))
    return _match_on(bench, 0, past, lags)


def counter(bench: Workbench, lags: Sequence[int]) -> Features:
    """The logits of a two-layer counter: a head for each lag, and then one that matches."""
    return log_estimate(bench, 1, lag_heads(bench, lags).attend(bench, 1))


def log_depth(bench: Workbench, order: int) -> Features:
    """The logits of a counter with one head a layer, each of which doubles the known window."""
    past = {0: bench.token}
    layer = 0
    while len(past) <= order:
        known = len(past)
        moved = range(min(known, order + 1 - known))
        here = np.hstack([past[lag] for lag in moved])
        average = bench.head(layer, here, by_lag=bench.at_lags({0: 0, known: 0}))
        # The skip path still has this position's half, so the other can be read off.
        for lag, earlier in zip(moved, np.hsplit(2 * average - here, len(moved)), strict=True):
            past[known + lag] = earlier
        layer += 1
    match = _match_on(bench, layer - 1, past, range(1, order + 1))
    return log_estimate(bench, layer, match.attend(bench, layer))

"""Weighted counts of the earlier tokens: one attention head over the past."""

from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float, Int

from probes.core import compiled

ByQuery: TypeAlias = Float[np.ndarray, "state query"]
"""States come first, since numpy is slow to sum over a short last axis."""


class Fading(NamedTuple):
    """How a match is weighed by where it is. Each edge may fall between two places.

    Attributes:
        decay: A match at some distance weighs exp(-(decay * distance)^decay_shape).
        window: Matches from this distance on are not seen.
        delay: Nor are those that are nearer than this.
        start: Nor those before this position.
        capacity: Nor those that have this many later matches.
        recency: The share of its weight that each later match takes away.
        primacy: The share that each earlier one does.
    """

    decay: float
    decay_shape: float
    window: float
    delay: float
    start: float
    capacity: float
    recency: float
    primacy: float

    def decayed(self, length: int) -> Float[np.ndarray, " distance"]:
        exponent = (abs(self.decay) * np.arange(length)) ** self.decay_shape
        return np.exp((-np.sign(self.decay) * exponent).clip(-600, 50))

    def in_window(self, length: int) -> Float[np.ndarray, " distance"]:
        distance = np.arange(length)
        return (self.window - distance).clip(0, 1) * (distance + 1 - self.delay).clip(0, 1)

    def after_start(self, length: int) -> Float[np.ndarray, " position"]:
        return (np.arange(length) + 1.0 - self.start).clip(0, 1)


def weighted_counts(
    tokens: Int[np.ndarray, "sequence position"],
    positions: Int[np.ndarray, "sequence asked"],
    states: int,
    betas: tuple[tuple[int, float], ...],
    fading: Fading,
) -> ByQuery:
    """At each asked position, the total weight of the tokens so far that are each state.

    For each (lag, beta), a token whose past disagrees with the present there counts exp(-beta).
    """
    length = tokens.shape[1]
    return _weighted_counts(
        tokens,
        positions,
        states,
        np.array([lag for lag, _ in betas], dtype=np.int64),
        np.exp([-beta for _, beta in betas]),
        fading.in_window(length)[::-1].astype(float),
        fading.decayed(length)[::-1].astype(float),
        fading.after_start(length),
        float(fading.capacity),
        float(fading.recency),
        float(fading.primacy),
    )


@compiled
def _weighted_counts(
    tokens: Int[np.ndarray, "sequence position"],
    positions: Int[np.ndarray, "sequence asked"],
    states: int,
    lags: Int[np.ndarray, " lag"],
    leaks: Float[np.ndarray, " lag"],
    in_window: Float[np.ndarray, " farthest_first"],
    decayed: Float[np.ndarray, " farthest_first"],
    after_start: Float[np.ndarray, " position"],
    capacity: float,
    recency: float,
    primacy: float,
) -> ByQuery:
    rows, asked = positions.shape
    length = tokens.shape[1]
    counts = np.zeros((states, rows * asked))
    matches = np.empty(length)
    for row in range(rows):
        sequence = tokens[row]
        for column in range(asked):
            seen = positions[row, column] + 1
            visible = in_window[length - seen :]
            for key in range(seen):
                matches[key] = visible[key] * after_start[key]
            for index in range(len(lags)):
                lag = min(lags[index], seen)
                leak = leaks[index]
                wanted = sequence[seen - lag]
                for key in range(lag):
                    matches[key] *= leak
                with_past = matches[lag:]
                for key in range(seen - lag):
                    with_past[key] *= 1.0 if sequence[key] == wanted else leak
            if recency > 0 or capacity < seen:
                left = 1.0
                room = capacity
                for key in range(seen - 1, -1, -1):
                    match = matches[key]
                    matches[key] = min(match, max(room, 0.0)) * left
                    # Numbers too small for full precision are slow.
                    left *= (1 - recency * match) * (left > 1e-100)
                    room -= match
            if primacy > 0:
                left = 1.0
                for key in range(seen):
                    match = matches[key]
                    matches[key] = match * left
                    left *= (1 - primacy * match) * (left > 1e-100)
            weights = decayed[length - seen :]
            query = counts[:, row * asked + column]
            for key in range(seen):
                query[sequence[key]] += matches[key] * weights[key]
    return counts

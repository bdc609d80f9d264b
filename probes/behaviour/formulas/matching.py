"""Weighted counts of the earlier tokens: one attention head over the past."""

from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float, Int

from probes.core import compiled

ByQuery: TypeAlias = Float[np.ndarray, "state query"]
"""States come first, since numpy is slow to sum over a short last axis."""


class Fading(NamedTuple):
    """How a match is weighed by where it is. The fields are a formula's numbers."""

    decay: float
    decay_shape: float
    window: float
    delay: float
    start: float
    recency: float
    primacy: float

    def by_distance(self, length: int) -> Float[np.ndarray, " distance"]:
        """The weight of a token that is 0, 1, ... places back. Edges may fall between places."""
        distance = np.arange(length)
        exponent = -np.sign(self.decay) * (abs(self.decay) * distance) ** self.decay_shape
        inside = (self.window - distance).clip(0, 1) * (distance + 1 - self.delay).clip(0, 1)
        return np.exp(exponent.clip(-600, 50)) * inside

    def by_position(self, length: int) -> Float[np.ndarray, " position"]:
        return (np.arange(length) + 1 - self.start).clip(0, 1)


@compiled
def weighted_counts(
    tokens: Int[np.ndarray, "sequence position"],
    positions: Int[np.ndarray, "sequence asked"],
    states: int,
    lags: Int[np.ndarray, " lag"],
    leaks: Float[np.ndarray, " lag"],
    by_distance: Float[np.ndarray, " distance"],
    by_position: Float[np.ndarray, " position"],
    recency: float,
    primacy: float,
) -> ByQuery:
    """At each asked position, the total weight of the tokens so far that are each state.

    A token's weight is multiplied by `leaks[j]` if its past disagrees with the present at
    `lags[j]`. Each later match takes away the share `recency` of it, and each earlier `primacy`.
    """
    rows, asked = positions.shape
    length = tokens.shape[1]
    counts = np.zeros((states, rows * asked))
    oldest_first = by_distance[::-1].copy()
    weights = np.empty(length)
    for row in range(rows):
        sequence = tokens[row]
        for column in range(asked):
            seen = positions[row, column] + 1
            fading = oldest_first[length - seen :]
            for key in range(seen):
                weights[key] = fading[key] * by_position[key]
            for index in range(len(lags)):
                lag = min(lags[index], seen)
                leak = leaks[index]
                wanted = sequence[seen - lag]
                weights[:lag] *= leak
                with_past = weights[lag:]
                for key in range(seen - lag):
                    with_past[key] *= 1.0 if sequence[key] == wanted else leak
            for share, ordered in ((recency, weights[:seen][::-1]), (primacy, weights[:seen:1])):
                if share > 0:
                    left = 1.0
                    for key in range(seen):
                        weight = ordered[key]
                        ordered[key] = weight * left
                        left *= max(1 - share * weight, 0.0) * (left > 1e-100)
            query = counts[:, row * asked + column]
            for key in range(seen):
                query[sequence[key]] += weights[key]
    return counts

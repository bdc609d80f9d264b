"""The family of readable predictors, and fitting one of them to a model's predictions."""

from dataclasses import dataclass
from math import log

import numpy as np
import torch
from jaxtyping import Float, Int
from scipy.optimize import minimize
from torch import Tensor

from probes.core import LogProbs, Tokens, compiled, context_ids

Vector = Float[np.ndarray, " parameter"]

_MIN_DISCOUNT = 0.05
_MAX_ITERATIONS = 300
# The optimiser sees log(discount) times this, which makes it about as sensitive as the rest.
_DISCOUNT_SCALE = 20.0


@dataclass(frozen=True)
class Family:
    """Mixtures of a memorised table and of counters of order 0 to `max_order`.

    A parameter vector is: a weight for each counter, one for the table, log alpha, the scaled log
    discount, and the table's logits.
    """

    states: int
    max_order: int
    prior_order: int

    def unpack(self, vector: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Weights, alpha, log(discount) and the table."""
        count = self.max_order + 2
        table = vector[count + 2 :].reshape(-1, self.states).softmax(-1)
        weights = vector[:count] / vector[:count].sum()
        return weights, vector[count].exp(), vector[count + 1] / _DISCOUNT_SCALE, table

    def start(self, weights: list[float]) -> Vector:
        return np.concatenate([weights, np.zeros(2 + self.states ** (self.prior_order + 1))])

    def bounds(self, counters: bool) -> list[tuple[float, float]]:
        """Without `counters`, only the table is free."""
        weights = [(0, counters)] * (self.max_order + 1) + [(1e-9 if counters else 1, 1)]
        scalars = [(log(1e-3), log(1e3)), (_DISCOUNT_SCALE * log(_MIN_DISCOUNT), 0)]
        return [*weights, *scalars, *[(-15, 15)] * self.states ** (self.prior_order + 1)]


class Objective:
    """KL(formula || model) on the second half of some sequences."""

    def __init__(self, family: Family, tokens: Tokens, log_probs: LogProbs) -> None:
        self._family, self._tokens = family, np.ascontiguousarray(tokens.numpy())
        half = tokens.shape[1] // 2
        # A copy, since autograd cannot use a tensor that was made under inference mode.
        self._slots, self._log_probs = slice(half + 1, None), log_probs[:, half:].clone()
        self._previous = previous_occurrences(self._tokens, family.states, family.max_order)
        contexts = context_ids(self._tokens, family.states, range(1, family.prior_order + 1))
        self._contexts = torch.from_numpy(contexts[:, self._slots])

    def divergence(self, vector: Tensor) -> Float[Tensor, " sequence"]:
        states = self._family.states
        weights, alpha, log_discount, table = self._family.unpack(vector)
        both = discounted_counts(self._tokens, self._previous, states, log_discount.exp().item())
        counts, slopes = torch.from_numpy(both[:, :, :, self._slots])
        # The counts are computed outside torch; this hands it their derivative.
        counts = counts + (log_discount - log_discount.detach()) * slopes
        prior = table.index_select(0, self._contexts.flatten()).view_as(self._log_probs)
        share = weights[:-1, None, None, None] / (counts.sum(-1, keepdim=True) + states * alpha)
        law = (share * counts).sum(0) + (states * alpha * share.sum(0) + weights[-1]) * prior
        return (law * (law.log() - self._log_probs)).sum(-1).mean(1)

    def minimise(self, start: Vector, counters: bool) -> tuple[Vector, float]:
        def value_and_gradient(values: Vector) -> tuple[float, Vector]:
            with torch.enable_grad():
                vector = torch.tensor(values, requires_grad=True)
                kl = self.divergence(vector).mean()
                # The weights are normalised, so their sum needs an anchor.
                drift = (vector[: self._family.max_order + 2].sum() - 1).square()
                (gradient,) = torch.autograd.grad(kl + 0.01 * drift, vector)
            return (kl + 0.01 * drift).item(), gradient.numpy()

        found = minimize(
            value_and_gradient,
            start,
            jac=True,
            method="SLSQP",
            bounds=self._family.bounds(counters),
            options={"maxiter": _MAX_ITERATIONS, "ftol": 1e-11},
        )
        return found.x, float(found.fun)


def previous_occurrences(
    tokens: Int[np.ndarray, "sequence position"], states: int, max_order: int
) -> Int[np.ndarray, "order sequence slot"]:
    """For each order from 0, the last earlier slot that had the same context; -1 if none."""
    ids = np.stack([context_ids(tokens, states, range(1, k + 1)) for k in range(max_order + 1)])
    slots = np.argsort(ids, axis=-1, kind="stable")
    grouped = np.take_along_axis(ids, slots, -1)
    repeats = (np.diff(grouped, axis=-1, prepend=-2) == 0) & (grouped >= 0)
    previous = np.empty_like(slots)
    np.put_along_axis(previous, slots, np.where(repeats, np.roll(slots, 1, -1), -1), -1)
    return previous


@compiled
def discounted_counts(
    tokens: Int[np.ndarray, "sequence position"],
    previous: Int[np.ndarray, "order sequence slot"],
    states: int,
    discount: float,
) -> Float[np.ndarray, "2 order sequence slot state"]:
    """Counts with weight discount^lag, and their derivative with respect to log(discount)."""
    orders, count, slots = previous.shape
    powers = discount ** np.arange(slots)
    result = np.zeros((2, orders, count, slots, states))
    for order in range(orders):
        for row in range(count):
            counts, slopes = result[0, order, row], result[1, order, row]
            for slot in range(slots):
                last = previous[order, row, slot]
                if last < 0:
                    continue
                lag = slot - 1 - last
                for state in range(states):
                    older = discount * counts[last, state]
                    counts[slot, state] = powers[lag] * (older + (tokens[row, last] == state))
                    slopes[slot, state] = lag * counts[slot, state] + powers[lag] * (
                        older + discount * slopes[last, state]
                    )
    return result

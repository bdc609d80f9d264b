"""A counter that matches softly, and the link from its counts to the logits.

Soft matching is after "Induction Heads Interpolate N-Grams" (arXiv 2607.02800). The link is there
because a model without MLPs cannot take a logarithm.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from math import log
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.optimize import least_squares
from scipy.special import log_softmax, stdtrit

from probes.core import Batch, Estimate, LogProbs, mean

Vector: TypeAlias = Float[np.ndarray, " parameter"]
ByQuery: TypeAlias = Float[np.ndarray, "query state"]

MAX_BETA = 20.0
"""A key that disagrees at such a lag counts for nothing: the match is exact."""

MAX_LAGS = 16
_TABLE_STATES = 8
_FITTED_CELLS, _MEASURED_CELLS, _MOST_KEYS = 2**13, 2**16, 2**22
_MOST_STEPS = 40


@dataclass(frozen=True)
class SoftForm:
    """logits = squash(log_weight * log f + linear_weight * f + unigram_weight * u + table).

    f is (counts + alpha) / (total + S * alpha), where an earlier token counts exp(-beta_j) less for
    each lag j at which its past disagrees with the present one. `betas[j - 1]` is beta_j: 0 for a
    lag that is ignored, and large for one that must match. u is the frequency of each state so far.
    `table` has logits for each last token, or one row for all past 8 states. squash(z) is
    z / sqrt(1 + squashing * variance(z)), as a layer norm would do. `unexplained` is the held-out
    KL(formula || model), in nats.
    """

    betas: tuple[Estimate, ...]
    alpha: Estimate
    log_weight: Estimate
    linear_weight: Estimate
    unigram_weight: Estimate
    squashing: Estimate
    table: Mapping[tuple[str, ...], tuple[float, ...]] = field(repr=False)
    unexplained: Estimate

    @property
    def coefficients(self) -> dict[str, Estimate]:
        betas = {f"beta at lag {lag}": beta for lag, beta in enumerate(self.betas, start=1)}
        names = ("alpha", "log_weight", "linear_weight", "unigram_weight", "squashing")
        return betas | {name.replace("_", " "): getattr(self, name) for name in names}


class _Scalars(NamedTuple):
    log_alpha: float
    log_weight: float
    linear_weight: float
    unigram_weight: float
    squashing: float


_START = _Scalars(0, 1, 0, 0, 0.01)
_LOWEST = _Scalars(log(1e-3), -10, -50, -50, 0)
_HIGHEST = _Scalars(log(1e3), 10, 50, 50, 100)


class _Queries:
    """Some positions of the second half, each with its counts by pattern of agreement."""

    def __init__(self, batch: Batch, log_probs: LogProbs, lags: int, cells: int) -> None:
        tokens, (count, length) = batch.tokens.numpy(), batch.tokens.shape
        self.states, self.lags, self.count = batch.states, lags, count
        wanted = max(1, min(cells // batch.states, _MOST_KEYS // length) // count)
        shuffled = np.random.default_rng(0).random((count, length - length // 2)).argsort(1)
        positions = length // 2 + shuffled[:, :wanted]
        rows, positions = np.repeat(np.arange(count), positions.shape[1]), positions.ravel()
        self.log_probs = log_probs.numpy()[rows, positions]
        self.last = tokens[rows, positions] if batch.states <= _TABLE_STATES else 0 * rows
        self._counts, self._disagreeing = _by_pattern(tokens[rows], positions, batch.states, lags)
        self.counts = lru_cache(2)(self._weighted_counts)
        self.unigram = self.counts((0.0,) * lags) / (positions[:, None] + 1)

    def _weighted_counts(self, betas: tuple[float, ...]) -> ByQuery:
        weights = np.exp(-np.einsum("pl,l->p", self._disagreeing, betas))
        return (self._counts @ weights).reshape(-1, self.states)

    def predict(self, vector: Vector) -> ByQuery:
        """The formula's log-probabilities."""
        betas, scalars, table = _unpacked(vector, self.lags, self.states)
        smoothed = self.counts(tuple(betas)) + np.exp(scalars.log_alpha)
        share = smoothed / smoothed.sum(-1, keepdims=True)
        logits = scalars.log_weight * np.log(share) + scalars.linear_weight * share
        logits += scalars.unigram_weight * self.unigram + table[self.last]
        logits /= np.sqrt(1 + scalars.squashing * logits.var(-1, keepdims=True))
        return log_softmax(logits, axis=-1)

    def residuals(self, vector: Vector) -> Float[np.ndarray, " cell"]:
        """Hellinger's, whose squares sum to the KL where the two laws are close."""
        return (np.exp(self.predict(vector) / 2) - np.exp(self.log_probs / 2)).ravel()


def _by_pattern(
    tokens: Int[np.ndarray, "query key"],
    positions: Int[np.ndarray, " query"],
    states: int,
    lags: int,
) -> tuple[sparse.csr_array, Float[np.ndarray, "pattern lag"]]:
    """Counts as [query and state, pattern], and the lags at which each pattern disagrees."""
    queries, length = np.arange(len(tokens)), tokens.shape[1]
    patterns = np.zeros(tokens.shape, dtype=np.int32)
    for lag in range(1, lags + 1):
        disagrees = np.ones(tokens.shape, dtype=bool)
        disagrees[:, lag:] = tokens[:, :-lag] != tokens[queries, positions + 1 - lag, None]
        patterns += disagrees.astype(np.int32) << (lag - 1)
    query, key = np.nonzero(np.arange(length) <= positions[:, None])
    found, column = np.unique(patterns[query, key], return_inverse=True)
    cells = (query * states + tokens[query, key], column)
    counts = sparse.csr_array((np.ones(len(key)), cells), (len(tokens) * states, len(found)))
    return counts, (found[:, None] >> np.arange(lags) & 1).astype(float)


def _unpacked(
    vector: Vector, lags: int, states: int
) -> tuple[Vector, _Scalars, Float[np.ndarray, "context state"]]:
    """The table's last column is 0, since a constant in a row changes no prediction."""
    betas, scalars, table = np.split(vector, [lags, lags + len(_START)])
    return betas, _Scalars(*scalars), np.pad(table.reshape(-1, states - 1), ((0, 0), (0, 1)))


def fit_soft_form(batch: Batch, log_probs: LogProbs, max_order: int) -> SoftForm:
    """Fitted on the even rows, and measured on the odd ones."""
    lags, (seen, unseen) = min(max_order, MAX_LAGS, batch.length // 2), batch.halves()
    fitted = _Queries(seen, log_probs[0::2], lags, _FITTED_CELLS)
    contexts = [(label,) for label in batch.labels] if batch.states <= _TABLE_STATES else [()]
    cells = len(contexts) * (batch.states - 1)
    start, lowest, highest = (
        np.array([*[beta] * lags, *scalars, *[entry] * cells], dtype=float)
        for beta, scalars, entry in ((1, _START, 0), (-3, _LOWEST, -30), (MAX_BETA, _HIGHEST, 30))
    )
    found = least_squares(
        fitted.residuals, start, bounds=(lowest, highest), ftol=1e-4, max_nfev=_MOST_STEPS
    )
    reach = _half_widths(found.jac, found.fun, fitted.count)
    ends = np.stack([found.x, found.x - reach, found.x + reach]).clip(lowest, highest)
    ends[:, lags] = np.exp(ends[:, lags])
    estimates = [Estimate(*each) for each in ends.T.tolist()]
    table = _unpacked(found.x, lags, batch.states)[2]
    rows = map(tuple, (table - table.mean(1, keepdims=True)).tolist())
    held_out = _Queries(unseen, log_probs[1::2], lags, _MEASURED_CELLS)
    predicted = held_out.predict(found.x)
    left = (np.exp(predicted) * (predicted - held_out.log_probs)).sum(-1).clip(min=0)
    alpha, log_weight, linear_weight, unigram_weight, squashing = estimates[lags : lags + 5]
    return SoftForm(
        betas=tuple(estimates[:lags]),
        alpha=alpha,
        log_weight=log_weight,
        linear_weight=linear_weight,
        unigram_weight=unigram_weight,
        squashing=squashing,
        table=dict(zip(contexts, rows, strict=True)),
        unexplained=mean(left.reshape(len(unseen), -1).mean(1)),
    )


def _half_widths(
    jacobian: Float[np.ndarray, "cell parameter"], residuals: Vector, sequences: int
) -> Vector:
    """Of 95% intervals, by the sandwich estimator with each sequence as a cluster."""
    curvature = np.einsum("cp,cq->pq", jacobian, jacobian)
    # The ridge gives a parameter that the data cannot fix an interval as wide as its bounds.
    ridge = 1e-12 * (1 + np.trace(curvature)) * np.eye(len(curvature))
    inverse = np.linalg.inv(curvature + ridge)
    scores = (jacobian * residuals[:, None]).reshape(sequences, -1, len(inverse)).sum(1)
    clustered = np.square(scores @ inverse).sum(0) * sequences / (sequences - 1)
    plain = inverse.diagonal().clip(min=0) * np.square(residuals).mean()
    return stdtrit(sequences - 1, 0.975) * np.sqrt(np.maximum(clustered, plain))

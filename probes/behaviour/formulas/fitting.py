"""Fitting a formula's numbers to a model's predictions, by least squares."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
from jaxtyping import Float, Int

from probes.behaviour.formulas.formula import EDGES, RANGES, Formula, Number
from probes.behaviour.formulas.matching import ByQuery
from probes.behaviour.formulas.predictions import Queries, predict

Residuals: TypeAlias = Float[np.ndarray, " cell"]
Columns: TypeAlias = Float[np.ndarray, "number cell"]
Weights: TypeAlias = Float[np.ndarray, " query"] | float

_STEP = 1e-6
_EDGE_STEP = 1.0
_EXACT_FIT = 1e-13


@dataclass(frozen=True, eq=False)
class Target:
    """A model's law at some queries.

    Attributes:
        groups: Which kind of data each query is from, and which half of its sequence.
        importance: How much each query matters.
        weights: How much it counts in the loss, once its noise is allowed for.
    """

    queries: Queries
    law: ByQuery
    groups: Int[np.ndarray, " query"]
    importance: Weights
    weights: Weights

    @classmethod
    def of(
        cls,
        queries: Queries,
        law: Float[np.ndarray, "sequence asked state"],
        kinds: Int[np.ndarray, " sequence"],
        importance: Weights = 1.0,
    ) -> "Target":
        is_late = queries.positions >= queries.length // 2
        groups = (2 * kinds[:, None] + is_late).ravel()
        by_query = np.ascontiguousarray(law.reshape(-1, queries.states).T)
        return cls(queries, by_query, groups, importance, importance)

    @cached_property
    def _roots(self) -> ByQuery:
        return np.sqrt(self.law)

    @cached_property
    def _scale(self) -> Float[np.ndarray, " query"]:
        return np.sqrt(2 * self.weights / len(self.groups))

    def residuals(self, formula: Formula) -> Residuals:
        """Hellinger's, whose squares sum to the mean KL where the two laws are close."""
        return ((np.sqrt(predict(formula, self.queries)) - self._roots) * self._scale).ravel()

    def reweighted(self, formula: Formula) -> "Target":
        """With less weight on the kinds of data where the formula leaves most.

        A trained model is erratic far from its training data, and that should not bend the fit.
        """
        left = np.square(np.sqrt(predict(formula, self.queries)) - self._roots).sum(0)
        by_group = np.bincount(self.groups, left) / np.bincount(self.groups).clip(min=1)
        weights = self.importance / (by_group[self.groups] + 0.1 * left.mean() + _EXACT_FIT)
        return replace(self, weights=weights / weights.mean())


@dataclass(frozen=True, eq=False)
class Fit:
    """A formula, and how it misses a target."""

    target: Target
    formula: Formula

    @cached_property
    def residuals(self) -> Residuals:
        return self.target.residuals(self.formula)

    @cached_property
    def loss(self) -> float:
        return float(self.residuals @ self.residuals)

    @cached_property
    def jacobian(self) -> Columns:
        return self.slopes(self.formula.fitted)

    def slopes(self, numbers: Sequence[Number]) -> Columns:
        """The residuals' derivative by each number, by finite differences."""
        slopes = np.empty((len(numbers), len(self.residuals)))
        for row, number in enumerate(numbers):
            value = self.formula.numbers[number]
            # The slope between two neighbouring places says little of where an edge belongs.
            step = _EDGE_STEP if number.name in EDGES else _STEP
            if value + step > RANGES[number.name].high:
                step = -step
            moved = self.formula.with_fitted({number: value + step})
            slopes[row] = (self.target.residuals(moved) - self.residuals) / step
        return slopes

    def improved(self, steps: int, tolerance: float = 0.01) -> "Fit":
        """Take Levenberg-Marquardt steps, until one gains under this share of the loss.

        scipy's solvers with bounds take several times as many steps from a start on a bound,
        which is where every new number starts.
        """
        fit = self
        damping = 1e-4
        for _ in range(steps):
            if fit.loss < _EXACT_FIT or not fit.formula.fitted:
                break
            moved = fit._stepped(damping)
            while not moved.loss < fit.loss and damping < 100:
                damping *= 10
                moved = fit._stepped(damping)
            if not moved.loss < fit.loss:
                break
            has_settled = moved.loss > (1 - tolerance) * fit.loss
            fit = moved
            damping /= 10
            if has_settled:
                break
        return fit

    @cached_property
    def curvature(self) -> Float[np.ndarray, "number number"]:
        return self.jacobian @ self.jacobian.T

    def _stepped(self, damping: float) -> "Fit":
        numbers = self.formula.fitted
        values = np.array([self.formula.numbers[each] for each in numbers])
        _, lows, highs = np.array([RANGES[each.name] for each in numbers]).T
        gradient = self.jacobian @ self.residuals
        is_free = np.where(gradient > 0, values > lows, values < highs)
        curvature = self.curvature[np.ix_(is_free, is_free)]
        # The second term keeps a number that barely matters from leaping to its bound.
        ridge = damping * (curvature.diagonal() + 1e-2 * self.loss) + 1e-30
        values[is_free] -= np.linalg.solve(curvature + np.diag(ridge), gradient[is_free])
        moved = dict(zip(numbers, values.clip(lows, highs).tolist(), strict=True))
        return Fit(self.target, self.formula.with_fitted(moved))

    def covariance(self) -> Float[np.ndarray, "number number"]:
        """Of the fitted numbers, by the sandwich estimator with each sequence as a cluster."""
        sequences, asked = self.target.queries.positions.shape
        # The ridge gives a number that the data cannot fix an interval as wide as its bounds.
        ridge = 1e-12 * (1 + np.trace(self.curvature)) * np.eye(len(self.curvature))
        inverse = np.linalg.inv(self.curvature + ridge)
        scores = self.jacobian * self.residuals
        by_sequence = scores.reshape(len(scores), self.target.queries.states, sequences, asked)
        influence = inverse @ by_sequence.sum((1, 3))
        return influence @ influence.T * sequences / (sequences - 1)

"""Fitting a formula's numbers to a model's predictions, by least squares."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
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
        slopes = np.zeros((len(numbers), len(self.residuals)))
        queries = self.target.queries
        for rows in self._independent(numbers):
            first = numbers[rows[0]]
            # The slope between two neighbouring places says little of where an edge belongs.
            step = _EDGE_STEP if first.name in EDGES else _STEP
            if self.formula.numbers[first] + step > RANGES[first.name].high:
                step = -step
            moved = {numbers[row]: self.formula.numbers[numbers[row]] + step for row in rows}
            residuals = self.target.residuals(self.formula.with_fitted(moved))
            slopes[rows] = (residuals - self.residuals) / step
            if len(rows) > 1:
                contexts = np.array([numbers[row].cell // (queries.states - 1) for row in rows])
                is_own = queries.contexts(first.lags) == contexts[:, None]
                slopes[rows] *= np.tile(is_own, queries.states)
        return slopes

    def _independent(self, numbers: Sequence[Number]) -> Iterable[list[int]]:
        """Numbers that can be moved at once: the cells of a table for one state in each context.

        With evidence there are none, since a cell then changes later positions too.
        """
        groups = defaultdict(list)
        for row, number in enumerate(numbers):
            if "evidence" not in self.formula:
                number = number._replace(cell=number.cell % (self.target.queries.states - 1))
            groups[number].append(row)
        return groups.values()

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
        values = np.array([self.formula.numbers[each] for each in numbers], dtype=float)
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
        inverse = np.linalg.inv(self.curvature + np.diag(1e-10 * self.curvature.diagonal() + 1e-30))
        scores = self.jacobian * self.residuals
        by_sequence = scores.reshape(len(scores), self.target.queries.states, sequences, asked)
        influence = inverse @ by_sequence.sum((1, 3))
        clustered = influence @ influence.T * sequences / (sequences - 1)
        # A number that the data cannot fix has no influence, so it gets its width from here.
        return clustered + inverse * self.loss / len(self.residuals)

"""What a changed formula would leave once refitted, to first order, without the refit."""

import numpy as np
from jaxtyping import Float

from probes.behaviour.formulas.fitting import Columns, Fit
from probes.behaviour.formulas.formula import TABLES, Formula

_SIGNED = ("echo", "log_weight", "unigram_weight", "growth", "decay_shape")
"""The numbers that may move either way from where they are when left out."""


class Forecast:
    """Score tests around one fit."""

    def __init__(self, fit: Fit) -> None:
        self._fit = fit
        self._inverse = _inverse(fit.curvature)
        self._residuals = self._beyond_refit(fit.residuals[None])[0]

    def loss_with(self, formula: Formula) -> float:
        """For a formula with one more piece, whose size is free. Infinite if it would not help."""
        fit = self._fit
        changed = Fit(fit.target, formula)
        new = [each for each in formula.numbers if each not in fit.formula.numbers]
        is_table = any(each.name in TABLES for each in new)
        effects = changed.slopes(new) if is_table else (changed.residuals - fit.residuals)[None]
        effects = self._beyond_refit(effects)
        pull = effects @ self._residuals
        if pull[0] > 0 and not (is_table or any(each.name in _SIGNED for each in new)):
            return np.inf
        return fit.loss - float(pull @ _inverse(effects @ effects.T) @ pull)

    def loss_without(self, formula: Formula) -> float:
        """For a formula that has fewer free numbers."""
        fit = self._fit
        free = set(formula.fitted)
        kept = np.array([each in free for each in fit.formula.fitted], dtype=bool)
        residuals = fit.target.residuals(formula)
        pull = (fit.jacobian @ residuals)[kept]
        gain = pull @ _inverse(fit.curvature[np.ix_(kept, kept)]) @ pull
        return float(residuals @ residuals - gain)

    def _beyond_refit(self, columns: Columns) -> Columns:
        """What is left of each column once the formula's own numbers have done what they can."""
        jacobian = self._fit.jacobian
        return columns - columns @ jacobian.T @ self._inverse @ jacobian


def _inverse(curvature: Float[np.ndarray, "n n"]) -> Float[np.ndarray, "n n"]:
    ridge = 1e-8 * curvature.diagonal() + 1e-14
    return np.linalg.inv(curvature + np.diag(ridge))

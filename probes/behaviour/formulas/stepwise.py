"""Growing and pruning a formula, one piece at a time, at a price for each number."""

from collections.abc import Iterable
from itertools import chain

import numpy as np

from probes.behaviour.formulas import proposals
from probes.behaviour.formulas.fitting import Fit, Target
from probes.behaviour.formulas.forecasts import Forecast
from probes.behaviour.formulas.formula import Formula
from probes.behaviour.formulas.proposals import Scope

PRICE = 0.02
"""A piece must take away this share of what the formula leaves. Less is within noise."""

_TABLE_PRICE = 0.4
"""Each further number of a piece costs this much of the first."""

NEGLIGIBLE = 1e-5
"""In nats. Nothing is added to a formula that leaves less."""

_ROUNDING = 1e-9

_MOST_ROUNDS = 12
_TRIED_A_ROUND = 3
_NEAR_LAGS = 3


def _size(formula: Formula) -> float:
    """How many numbers a formula has, with a table's at a discount and a plain choice at half."""
    in_tables = sum(number.cell > 0 for number in formula.numbers)
    return len(formula.numbers) - (1 - _TABLE_PRICE) * in_tables - len(formula.exact) / 2


def _cost(formula: Formula, loss: float) -> float:
    return float(np.log(max(loss, 0) + _ROUNDING) + PRICE * _size(formula))


def cheapest(fits: Iterable[Fit]) -> Fit:
    """The fit that leaves least, once its numbers are paid for."""
    return min(fits, key=lambda fit: _cost(fit.formula, fit.loss))


def grown(fit: Fit, scope: Scope) -> Fit:
    """Add the piece that gains most, until none is worth its numbers."""
    for _ in range(_MOST_ROUNDS):
        if fit.loss < NEGLIGIBLE:
            break
        fit = Fit(fit.target.reweighted(fit.formula), fit.formula)
        # The far lags are many, so they are tried only once nothing nearer helps.
        wider = _with_best(fit, _near_proposals(fit.formula, scope))
        if wider is fit and len(fit.formula.counters) == len(fit.formula.parts) == 1:
            wider = _with_best(fit, proposals.wider_matches(fit.formula, scope.reach))
        if wider is fit:
            break
        if proposals.main_table(fit.formula, scope.states) is None:
            # A table in the wrong place would be patched up with one small piece after another.
            moved = proposals.moved_tables(wider.formula, scope.states)
            wider = cheapest([wider, *(refitted(fit.target, each) for each in moved)])
        fit = wider
    return fit


def _near_proposals(formula: Formula, scope: Scope) -> Iterable[Formula]:
    lookups = chain(proposals.tables(formula, scope), proposals.echoes(formula, scope))
    if not formula.counters:
        return chain(lookups, proposals.first_counters(formula, scope))
    if len(formula.parts) > 1:
        matches = proposals.more_counters(formula, scope.reach)
    else:
        last_lag = max(formula.betas(formula.counters[0]), default=0) + _NEAR_LAGS
        matches = proposals.wider_matches(formula, min(last_lag, scope.reach))
    return chain(lookups, matches, proposals.refinements(formula, scope))


def _with_best(fit: Fit, proposed: Iterable[Formula]) -> Fit:
    """Fit the few proposals that promise most, and take the first that is worth its numbers."""
    forecast = Forecast(fit)
    to_beat = _cost(fit.formula, fit.loss)
    costs = [(_cost(each, forecast.loss_with(each)), each) for each in proposed]
    ranked = [each for cost, each in sorted(costs, key=lambda pair: pair[0]) if cost < to_beat]
    for formula in ranked[:_TRIED_A_ROUND]:
        tried = refitted(fit.target, formula)
        if _cost(tried.formula, tried.loss) < to_beat:
            return tried
    return fit


def refitted(target: Target, formula: Formula) -> Fit:
    """Fit the numbers, and try each edge at the whole places near it."""
    fit = Fit(target, formula).improved(8, tolerance=0.02)
    for _ in range(_MOST_ROUNDS):
        nearby = (Fit(target, each) for each in proposals.moved_edges(fit.formula))
        moved = cheapest([fit, *nearby])
        if moved.loss > (1 - PRICE) * fit.loss:
            break
        fit = moved.improved(8, tolerance=0.02)
    return fit


def pruned(fit: Fit) -> Fit:
    """Take out or round each piece whose loss is within noise."""
    while True:
        forecast = Forecast(fit)
        to_beat = _cost(fit.formula, fit.loss)
        simpler = proposals.simplifications(fit.formula)
        costs = [(_cost(each, forecast.loss_without(each)), each) for each in simpler]
        costs.sort(key=lambda pair: pair[0])
        for cost, formula in costs[:_TRIED_A_ROUND]:
            # Near an exact fit, a forecast to first order is too coarse to rule anything out.
            if cost > to_beat + 5 * PRICE and fit.loss > NEGLIGIBLE:
                return fit
            tried = Fit(fit.target, formula).improved(8, tolerance=0.02)
            if _cost(tried.formula, tried.loss) < to_beat:
                fit = tried
                break
        else:
            return fit

"""The search for the formula with the fewest numbers that fits a model.

It adds the piece that gains most until none is worth its numbers, and then takes out what is not.
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

import numpy as np

from probes.behaviour.formulas import proposals
from probes.behaviour.formulas.fitting import Fit, Target
from probes.behaviour.formulas.forecasts import Forecast
from probes.behaviour.formulas.formula import MATCHED_BETA, TABLES, Formula, Number
from probes.behaviour.formulas.kernels import settled_kernels
from probes.behaviour.formulas.proposals import Scope
from probes.behaviour.unseen_chains import Lags

PRICE = 0.02
"""A piece must take away this share of what the formula leaves. Less is within noise."""

_TABLE_PRICE = 0.4
"""Each further number of a piece costs this much of the first."""

_ROUNDING = 1e-9
"""In nats. A formula that leaves less is exact, as far as single precision can tell."""

_MOST_ROUNDS = 12
_TRIED_A_ROUND = 3
_NEAR_LAGS = 3
_MIXED_BETA = 0.15
_LOOSE_BETA = 2.5
_WORTH_A_LAG = 1.5
_POOR_FIT = 0.01
_MOST_KERNELS = 4
_CHOSEN_LAGS = 12
_KERNEL_STATES = 6


def search(sampled: Target, whole: Target, scope: Scope) -> Fit:
    """Find a model's formula.

    Args:
        sampled: The model's law at a few positions of many sequences.
        whole: Its law at every position of a few, on which counters can be chosen by the evidence.
        scope: What the formula may be made of.
    """
    fit = _grown(Fit(sampled, Formula()), scope)
    if fit.loss > _ROUNDING:
        proposed = chain(proposals.exchanges(fit.formula), proposals.moved_tables(fit.formula))
        others = [_refitted(fit.target, each) for each in proposed]
        # Each may have numbers to spare, which only pruning will show.
        best = min([fit, *others], key=lambda each: each.loss)
        if best.loss < (1 - PRICE) * fit.loss:
            fit = _grown(best, scope)
    fit = _pruned(fit)
    if fit.formula.counters and fit.loss > _ROUNDING:
        fit = _mixed(fit, whole, scope) or _without_loose_match(fit, scope) or fit
    if Fit(whole, fit.formula).loss > _POOR_FIT * Fit(whole, Formula()).loss:
        fit = _with_kernels(fit, whole, scope) or fit
    return fit.improved(20, tolerance=1e-3)


def _size(formula: Formula) -> float:
    """How many numbers a formula has, with a table's at a discount and a plain choice at half."""
    in_tables = sum(number.cell > 0 for number in formula.numbers)
    return len(formula.numbers) - (1 - _TABLE_PRICE) * in_tables - len(formula.exact) / 2


def _cost(formula: Formula, loss: float) -> float:
    return float(np.log(max(loss, 0) + _ROUNDING) + PRICE * _size(formula))


def _cheapest(fits: Iterable[Fit]) -> Fit:
    return min(fits, key=lambda fit: _cost(fit.formula, fit.loss))


def _grown(fit: Fit, scope: Scope) -> Fit:
    for _ in range(_MOST_ROUNDS):
        if fit.loss < _ROUNDING:
            break
        fit = Fit(fit.target.reweighted(fit.formula), fit.formula)
        # The far lags are many, so they are tried only once nothing nearer helps.
        grown = _with_best(fit, _near_proposals(fit.formula, scope))
        if grown is fit and len(fit.formula.counters) == len(fit.formula.parts) == 1:
            grown = _with_best(fit, proposals.wider_matches(fit.formula, scope.reach))
        if grown is fit:
            break
        if _has_both(grown.formula) and not _has_both(fit.formula):
            moved = (_refitted(fit.target, each) for each in proposals.moved_tables(grown.formula))
            grown = _cheapest([grown, *moved])
        fit = grown
    return fit


def _has_both(formula: Formula) -> bool:
    return bool(formula.counters) and any(name in formula for name in TABLES)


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
        tried = _refitted(fit.target, formula)
        if _cost(tried.formula, tried.loss) < to_beat:
            return tried
    return fit


def _refitted(target: Target, formula: Formula) -> Fit:
    fit = Fit(target, formula).improved(8, tolerance=0.02)
    for _ in range(_MOST_ROUNDS):
        moved = _cheapest(
            [fit, *(Fit(target, each) for each in proposals.moved_edges(fit.formula))]
        )
        if moved.loss > (1 - PRICE) * fit.loss:
            break
        fit = moved.improved(8, tolerance=0.02)
    return fit


def _pruned(fit: Fit) -> Fit:
    while True:
        forecast = Forecast(fit)
        to_beat = _cost(fit.formula, fit.loss)
        simpler = proposals.simplifications(fit.formula)
        costs = [(_cost(each, forecast.loss_without(each)), each) for each in simpler]
        costs.sort(key=lambda pair: pair[0])
        for cost, formula in costs[:_TRIED_A_ROUND]:
            if cost > to_beat + 0.1 and fit.loss > 1e-5:
                return fit
            tried = Fit(fit.target, formula).improved(8, tolerance=0.02)
            if _cost(tried.formula, tried.loss) < to_beat:
                fit = tried
                break
        else:
            return fit


def _without_loose_match(fit: Fit, scope: Scope) -> Fit | None:
    """A formula with one lag less that does nearly as well, if the last lag's match is loose.

    A loose match among recent tokens can imitate a few terms of a table.
    """
    betas = fit.formula.betas(fit.formula.counters[0])
    lags = [lag for lag, beta in betas.items() if beta >= MATCHED_BETA]
    if not lags or betas[lags[-1]] > _LOOSE_BETA:
        return None
    shorter = Fit(fit.target, Formula().with_counters([tuple(lags[:-1])])).improved(4)
    shorter = _pruned(_grown(shorter, replace(scope, reach=lags[-1] - 1)))
    shorter = Fit(fit.target, shorter.formula).improved(4)
    return shorter if shorter.loss < _WORTH_A_LAG * fit.loss else None


def _mixed(fit: Fit, whole: Target, scope: Scope) -> Fit | None:
    """Several counters in place of one, if they leave much less."""
    betas = fit.formula.betas(fit.formula.counters[0])
    lags: Lags = tuple(lag for lag, beta in betas.items() if beta > _MIXED_BETA)
    whole = whole.reweighted(fit.formula)
    single = Fit(whole, fit.formula)
    starts = [Fit(whole, each) for each in proposals.mixtures(fit.formula, lags or (1,))]
    for pairs in proposals.second_counters(fit.formula, min(scope.reach, _CHOSEN_LAGS)):
        starts += sorted((Fit(whole, each) for each in pairs), key=lambda each: each.loss)[:1]
    mixed = _cheapest(each.improved(1) for each in starts).improved(4, tolerance=0.05)
    if mixed.loss > single.loss:
        return None
    mixed = _pruned(_grown(mixed, scope))
    single = Fit(mixed.target, fit.formula).improved(3)
    return mixed if mixed.loss < 0.7 * single.loss else None


def _with_kernels(fit: Fit, whole: Target, scope: Scope) -> Fit | None:
    """A choice among memorised kernels, with or without a counter, if that leaves much less."""
    if scope.states > _KERNEL_STATES:
        return None
    kernels = list(settled_kernels(whole, min(scope.reach, _CHOSEN_LAGS)))
    if not kernels:
        return None
    to_beat = Fit(whole, fit.formula).loss
    choosing = Formula().with_exact({Number("evidence"): 1.0})
    starts = [choosing]
    if fit.formula.counters:
        starts.append(choosing.with_counter((1,)))
    best = _cheapest(_with_best_kernels(Fit(whole, each), kernels) for each in starts)
    if best.loss > to_beat:
        return None
    best = _pruned(_refitted(whole, best.formula.with_fitted({Number("evidence"): 1.0})))
    return best if "evidence" in best.formula and best.loss < to_beat / 2 else None


def _with_best_kernels(fit: Fit, kernels: list[tuple[Lags, list[float]]]) -> Fit:
    while len(fit.formula.kernels) < _MOST_KERNELS:
        wider = (Fit(fit.target, fit.formula.with_kernel(*each)) for each in kernels)
        best = min(wider, key=lambda each: each.loss)
        if len(fit.formula.parts) > 1 and best.loss > 0.9 * fit.loss:
            break
        fit = best
    return fit

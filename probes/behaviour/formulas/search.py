"""The search for the formula with the fewest numbers that fits a model.

It grows one counter and its tables, and then tries mixtures, which no small step leads to.
"""

from dataclasses import replace
from itertools import chain

from probes.behaviour.formulas import proposals
from probes.behaviour.formulas.fitting import Fit, Target
from probes.behaviour.formulas.formula import MATCHED_BETA, Formula, Number
from probes.behaviour.formulas.kernels import settled_kernels
from probes.behaviour.formulas.proposals import Scope
from probes.behaviour.formulas.stepwise import NEGLIGIBLE, PRICE, cheapest, grown, pruned, refitted
from probes.behaviour.unseen_chains import Lags

_WORTH_MORE_LAGS = 1.5
_WORTH_KERNELS = 2.0
"""A formula must leave this many times less for a loose lag or more counters, or for kernels."""

_POOR_FIT = 0.01
"""A share of the model. A formula that leaves less needs no kernels."""

_MIXED_BETA = 0.15
"""One counter stands in for a mixture by matching loosely at the lags of all its parts."""

_LOOSE_BETA = 2.5
_CHOSEN_LAGS = 12
_MOST_KERNELS = 4
_KERNEL_STATES = 6


def search(sampled: Target, whole: Target, scope: Scope) -> Fit:
    """Find a model's formula.

    Args:
        sampled: The model's law at a few positions of many sequences.
        whole: Its law at every position of a few, on which counters can be chosen by the evidence.
        scope: What the formula may be made of.
    """
    fit = grown(Fit(sampled, Formula()), scope)
    if fit.loss > NEGLIGIBLE:
        fit = _exchanged(fit, scope) or fit
    fit = pruned(fit)
    if fit.formula.counters and fit.loss > NEGLIGIBLE:
        fit = _mixed(fit, whole, scope) or _without_doubtful_lag(fit, scope) or fit
    if Fit(whole, fit.formula).loss > max(_POOR_FIT * Fit(whole, Formula()).loss, NEGLIGIBLE):
        fit = _with_kernels(fit, whole, scope) or fit
    return fit.improved(20, tolerance=1e-3)


def _exchanged(fit: Fit, scope: Scope) -> Fit | None:
    """A formula that does better by other means. Pruning will show if it has numbers to spare."""
    proposed = chain(
        proposals.exchanges(fit.formula), proposals.moved_tables(fit.formula, scope.states)
    )
    others = [refitted(fit.target, each) for each in proposed]
    best = min([fit, *others], key=lambda each: each.loss)
    return grown(best, scope) if best.loss < (1 - PRICE) * fit.loss else None


def _without_doubtful_lag(fit: Fit, scope: Scope) -> Fit | None:
    """A formula with one lag less that does nearly as well, if the last lag may be standing in.

    A loose match can imitate a few terms of a table. And beside the frequencies, which count too, a
    counter's only lag may be no more than a small correction.
    """
    formula = fit.formula
    betas = formula.betas(formula.counters[0])
    lags = [lag for lag, beta in betas.items() if beta >= MATCHED_BETA]
    is_correction = len(lags) == 1 and formula["unigram_weight"] > 1
    if not (is_correction or (lags and betas[lags[-1]] < _LOOSE_BETA)):
        return None
    shorter = Fit(fit.target, Formula().with_counters([tuple(lags[:-1])])).improved(4)
    shorter = pruned(grown(shorter, replace(scope, reach=lags[-1] - 1)))
    shorter = Fit(fit.target, shorter.formula).improved(4)
    has_new_lookups = not set(shorter.formula.lookups) <= set(formula.lookups)
    allowed = _WORTH_MORE_LAGS if has_new_lookups or is_correction else 1.0
    return shorter if shorter.loss < allowed * fit.loss else None


def _mixed(fit: Fit, whole: Target, scope: Scope) -> Fit | None:
    """Several counters in place of one, if they leave much less."""
    betas = fit.formula.betas(fit.formula.counters[0])
    lags: Lags = tuple(lag for lag, beta in betas.items() if beta > _MIXED_BETA)
    whole = whole.reweighted(fit.formula)
    single = Fit(whole, fit.formula)
    starts = [Fit(whole, each) for each in proposals.mixtures(fit.formula, lags or (1,))]
    for pairs in proposals.second_counters(fit.formula, min(scope.reach, _CHOSEN_LAGS)):
        starts += sorted((Fit(whole, each) for each in pairs), key=lambda each: each.loss)[:1]
    mixed = cheapest(each.improved(1) for each in starts).improved(4, tolerance=0.05)
    # It is not grown yet, so it may be a little behind.
    if mixed.loss > single.loss + _POOR_FIT * Fit(whole, Formula()).loss / 2:
        return None
    mixed = pruned(grown(mixed, scope))
    single = Fit(mixed.target, fit.formula).improved(3)
    return mixed if _WORTH_MORE_LAGS * mixed.loss < single.loss else None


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
    best = cheapest(_with_best_kernels(Fit(whole, each), kernels) for each in starts)
    if best.loss > to_beat:
        return None
    best = pruned(refitted(whole, best.formula.with_fitted({Number("evidence"): 1.0})))
    return best if "evidence" in best.formula and best.loss < to_beat / _WORTH_KERNELS else None


def _with_best_kernels(fit: Fit, kernels: list[tuple[Lags, list[float]]]) -> Fit:
    while len(fit.formula.kernels) < _MOST_KERNELS:
        wider = (Fit(fit.target, fit.formula.with_kernel(*each)) for each in kernels)
        best = min(wider, key=lambda each: each.loss)
        if len(fit.formula.parts) > 1 and best.loss > (1 - 5 * PRICE) * fit.loss:
            break
        fit = best
    return fit

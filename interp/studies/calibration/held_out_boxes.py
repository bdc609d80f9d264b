"""Kinds of exact predictor that only the judging sets hold. Do not tune a probe on them."""

import numpy as np

from interp.studies.calibration import predictors as exact
from interp.studies.calibration.boxes import BlackBox, Numbers, fresh
from interp.studies.calibration.labels import IN_DOUBT, copies, counts, looks_up
from interp.studies.calibration.predictors import Chances, Predict, Rows, counter, normalised
from probes.behaviour import first_lags

_FAMILY = 100


def held_out_boxes(seed: int) -> list[BlackBox]:
    """Each `seed` gives other numbers."""
    n = Numbers("judging", seed, _FAMILY)
    few, far = n.whole(3, 3, 4), n.whole(3, 2, 5)
    power, voters = n.real(0.7, 0.5, 0.9), n.one_of(3, 3, 5)
    power_law = counter(few, (1,), 0.3, lambda age, place: (1.0 + age) ** -power)
    rates = (n.real(0.7, 0.6, 0.75), n.real(0.95, 0.93, 0.97))
    two_rates = exact.mixed([counter(few, (1,), 0.5, exact.discount(r)) for r in rates], [1, 1])
    product = exact.multiplied(counter(few, (1,)), counter(few, (far,)))
    spread, rows = (1, far, far + 2), n.rows(few)
    averaged = exact.mixed([exact.table(rows, (lag,)) for lag in spread], [0.45, 0.3, 0.25])
    ones = np.indices((2,) * voters).sum(0).ravel()
    minority = exact.table(exact.peaked(1 * (2 * ones < voters), 2, 0.8), first_lags(voters))
    forgets = counts((1,), forgets=True)
    boxes = [
        ("power-law forgetting", power_law, few, forgets),
        ("two rates of forgetting", two_rates, few, forgets),
        ("last few followers", _last_few(few, n.whole(4, 3, 6)), few, forgets),
        ("absolute discounting", _absolute(few, n.real(0.7, 0.5, 0.9)), few, counts((1, 2))),
        ("product of counters", product, few, counts((1, far))),
        ("near matches", _near_matches(2, 3, n.real(0.2, 0.1, 0.3)), 2, counts((1, 2, 3))),
        ("copies the longest match", _longest_match(few, 2), few, copies((1, 2))),
        ("tables, averaged over lags", averaged, few, looks_up(spread)),
        ("minority vote", minority, 2, looks_up(first_lags(voters))),
        ("counts steps, not states", _steps(few + 1), few + 1, IN_DOUBT),
    ]
    return [n.box(name, predict, fresh(states), label) for name, predict, states, label in boxes]


def _last_few(states: int, kept: int) -> Predict:
    """Counts only the latest `kept` followers of the current token."""

    def predict(tokens: Rows) -> Chances:
        found = exact.matches(tokens, states, (1,))
        rank = found[..., ::-1].cumsum(-1, dtype=np.int16)[..., ::-1]
        return normalised((found & (rank <= kept)) @ np.eye(states)[tokens] + 0.5)

    return predict


def _absolute(states: int, taken: float, depth: int = 2) -> Predict:
    """Takes the same amount from each count, and shares it out by the order below."""

    def predict(tokens: Rows) -> Chances:
        law = counter(states, ())(tokens)
        for order in range(1, depth + 1):
            seen = exact.tallies(tokens, states, first_lags(order))
            freed = taken * (seen > 0).sum(-1, keepdims=True).clip(min=1)
            law = normalised((seen - taken).clip(min=0) + freed * law)
        return law

    return predict


def _near_matches(states: int, order: int, penalty: float) -> Predict:
    """Each lag that disagrees multiplies a count by `penalty`."""

    def predict(tokens: Rows) -> Chances:
        agreed = sum(1 * exact.matches(tokens, states, (lag,)) for lag in first_lags(order))
        weights = np.tril((penalty ** np.arange(order, -1, -1))[agreed])
        return normalised(weights @ np.eye(states)[tokens] + 0.5)

    return predict


def _longest_match(states: int, depth: int, trust: float = 0.85) -> Predict:
    def predict(tokens: Rows) -> Chances:
        choice = np.full_like(tokens, -1)
        for order in range(1, depth + 1):
            longer = exact.follower(tokens, states, first_lags(order))
            choice = np.where(longer >= 0, longer, choice)
        return exact.peaked(choice, states, trust)

    return predict


def _steps(states: int) -> Predict:
    """Counts the differences between neighbours, whichever state they start from."""

    def predict(tokens: Rows) -> Chances:
        law = counter(states, ())(np.diff(tokens, prepend=0) % states)
        return np.take_along_axis(law, (np.arange(states) - tokens[..., None]) % states, -1)

    return predict

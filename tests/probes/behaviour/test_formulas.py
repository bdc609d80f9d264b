import numpy as np
import pytest

from probes.behaviour.formulas.fitting import Fit, Target
from probes.behaviour.formulas.formula import Formula, Number
from probes.behaviour.formulas.matching import Fading, weighted_counts
from probes.behaviour.formulas.predictions import Queries

TOKENS = np.random.default_rng(0).integers(3, size=(4, 30))


def counted_by_hand(sequence, position, lags, fading):
    def matches(key):
        past = (key >= lag and sequence[key - lag] == sequence[position + 1 - lag] for lag in lags)
        return all(past) and fading.delay <= position - key < fading.window and key >= fading.start

    keys = [key for key in range(position + 1) if matches(key)]
    counts = np.zeros(3)
    for earlier, key in enumerate(keys):
        later = len(keys) - 1 - earlier
        weight = np.exp(-((fading.decay * (position - key)) ** fading.decay_shape))
        weight *= (1 - fading.recency) ** later * (1 - fading.primacy) ** earlier
        counts[sequence[key]] += weight * (later < fading.capacity)
    return counts


@pytest.mark.parametrize("lags", [(), (1,), (2, 5), (40,)])
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"decay": 0.1, "decay_shape": 2},
        {"window": 9, "delay": 2, "start": 4},
        {"capacity": 2, "decay": 0.05},
        {"recency": 0.4},
        {"primacy": 1.0, "window": 12},
    ],
)
def test_weighted_counts_agree_with_a_count_by_hand(lags, changes):
    fading = Fading(0, 1, np.inf, 0, 0, np.inf, 0, 0)._replace(**changes)
    queries = Queries(TOKENS, 3)
    betas = tuple((lag, np.inf) for lag in lags)
    found = weighted_counts(queries.tokens, queries.positions, 3, betas, fading)
    expected = [counted_by_hand(row, at, lags, fading) for row in TOKENS for at in range(30)]
    np.testing.assert_allclose(found.T, expected, atol=1e-12)


def test_cells_that_are_moved_together_get_the_slopes_that_they_have_alone():
    law = np.random.default_rng(1).dirichlet([1] * 3, TOKENS.shape)
    target = Target.of(Queries(TOKENS, 3), law, np.zeros(len(TOKENS), int))
    formula = Formula().with_counter((1,)).with_table("prior", (1, 3), np.linspace(-1, 1, 18))
    fit = Fit(target, formula)
    alone = np.concatenate([fit.slopes([number]) for number in formula.fitted])
    np.testing.assert_allclose(fit.jacobian, alone, atol=1e-8)
    assert np.abs(alone).sum(1).min() > 0


def test_numbers_go_with_what_they_need():
    counter = Formula().with_counter((1,)).with_fitted({Number("decay"): 0.1})
    both = counter.with_kernel((2,), [0.0] * 6).with_fitted({Number("evidence"): 1.0})
    assert both.without([Number("weight", 1)]).numbers == counter.numbers
    names = {number.name for number in both.without([Number("weight", 0)]).numbers}
    assert names == {"weight", "kernel"}

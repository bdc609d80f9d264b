import numpy as np
import pytest
import torch

import interp
import probes
from probes.core.messages import OutOfScope
from tests.known import matching, with_law

BATCH = interp.source("dirichlet:states=3").sample(48, 60, 0)
PRIOR = np.array([[0.6, 0.3, 0.1], [0.2, 0.2, 0.6], [0.3, 0.4, 0.3]])


def planted(weights, alpha, discount):
    def law(tokens):
        lags = np.subtract.outer(*[np.arange(tokens.shape[1])] * 2)
        decay, prior = np.tril(discount ** lags.clip(min=0)), PRIOR[tokens]
        total = weights[-1] * prior
        for order, weight in enumerate(weights[:-1]):
            matches = matching(tokens, range(1, order + 1)).numpy() if order else 1
            counts = (matches * decay) @ np.eye(3)[tokens]
            total += (
                weight * (counts + 3 * alpha * prior) / (counts.sum(-1, keepdims=True) + 3 * alpha)
            )
        return total

    return with_law(law, 3, 60)


@pytest.mark.parametrize(
    ("weights", "alpha", "discount"),
    [([0.2, 0.5, 0.1, 0.2], 0.5, 0.95), ([0, 1, 0, 0], 2.0, 1.0), ([0.3, 0, 0.7, 0], 0.1, 0.8)],
)
def test_planted_parameters_are_recovered(weights, alpha, discount):
    form = probes.closed_form(planted(weights, alpha, discount), BATCH)
    assert [each.value for each in form.weights.values()] == pytest.approx(weights, abs=0.005)
    assert (form.alpha.value, form.discount.value) == pytest.approx((alpha, discount), rel=0.01)
    table = [[each.value for each in law] for law in form.prior.values()]
    np.testing.assert_allclose(table, PRIOR, atol=0.005)
    assert form.unexplained.high < 1e-6


def test_a_model_that_does_not_count_gets_no_counting_parameters():
    form = probes.closed_form(planted([0, 0, 0, 1], 1, 1), BATCH)
    assert (form.alpha, form.discount, form.weights["prior"].value) == (None, None, 1)
    assert form.prior["1",][2].value == pytest.approx(0.6, abs=1e-3)


def test_a_model_outside_the_family_stays_unexplained():
    model = with_law(lambda tokens: PRIOR[torch.nn.functional.pad(tokens, (5, -5))], 3, 60)
    form = probes.closed_form(model, BATCH)
    assert form.unexplained.low > form.null.value / 2


def test_a_table_that_it_cannot_hold_is_not_passed_off_as_counting():
    batch = interp.source("chain:states=12").sample(8, 16, 0)
    with pytest.raises(OutOfScope, match="144 entries"):
        probes.closed_form(interp.build_model(12, 16), batch)

import numpy as np
import pytest
import torch

import interp
import probes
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


def softly_matching(betas, alpha, log_weight=1.0, linear_weight=0.0, squashing=0.0):
    def logits(tokens):
        weights = torch.ones(tokens.shape[1], tokens.shape[1], dtype=torch.float64).tril()
        for lag, beta in betas.items():
            weights = weights * torch.exp(-beta * (1 - matching(tokens, [lag])))
        counts = weights @ torch.eye(3, dtype=torch.float64)[tokens] + alpha
        share = counts / counts.sum(-1, keepdim=True)
        raw = log_weight * share.log() + linear_weight * share
        return raw / (1 + squashing * raw.var(-1, correction=0, keepdim=True)).sqrt()

    return logits


@pytest.mark.parametrize(
    ("betas", "alpha", "link"),
    [
        ({1: 2.5}, 0.5, {}),
        ({1: 3, 3: 1.5}, 1.0, {}),
        ({2: 2}, 2.0, {"log_weight": 0.4, "linear_weight": 3.0}),
        ({1: 2, 2: 1.2}, 0.3, {"log_weight": 1.5, "squashing": 0.5}),
    ],
)
def test_a_soft_match_is_recovered_with_no_number_to_spare(betas, alpha, link):
    form = probes.closed_form(softly_matching(betas, alpha, **link), BATCH)
    assert form.unexplained.high < 1e-6
    assert form.alpha.value == pytest.approx(alpha, rel=0.02)
    planted = {f"beta at lag {lag}": beta for lag, beta in betas.items()}
    planted |= {name.replace("_", " "): value for name, value in link.items()}
    assert {name: each.value for name, each in form.numbers.items()} == pytest.approx(planted, 0.02)


def test_max_order_is_the_last_lag_that_is_tried():
    model = softly_matching({1: 3, 3: 3}, 1.0)
    form = probes.closed_form(model, BATCH, max_order=2)
    assert max(lag for betas in form.betas.values() for lag in betas) <= 2
    assert form.explained.high < 0.95


@pytest.mark.slow
def test_intervals_cover_the_planted_numbers_of_a_noisy_model():
    clean = planted([0, 1, 0, 0], 2.0, 0.9)

    def covers(seed):
        noise = torch.from_numpy(np.random.default_rng(seed).normal(0, 0.1, (3**6, 3)))

        def noisy(tokens):
            padded = torch.nn.functional.pad(tokens, (20, 0))
            far_context = sum(3**k * padded[:, 2 * k : 2 * k + tokens.shape[1]] for k in range(6))
            return clean(tokens) + noise[far_context]

        batch = interp.source("dirichlet:states=3").sample(96, 60, seed)
        return probes.closed_form(noisy, batch).discount.covers(0.9)

    assert sum(map(covers, range(20))) >= 15


def test_a_model_outside_the_family_stays_unexplained():
    model = with_law(lambda tokens: PRIOR[tokens.cumsum(1) % 3], 3, 60)
    form = probes.closed_form(model, BATCH)
    assert form.unexplained.low > form.null.value / 2
    assert form.explained.high < 0.2


def test_a_table_that_it_cannot_hold_is_not_passed_off_as_counting():
    chain = interp.source("chain:states=14")
    form = probes.closed_form(lambda tokens: chain.bayes_law(tokens).log(), chain.sample(64, 60, 0))
    assert form.explained.high < 0.3


@pytest.mark.slow
def test_it_explains_the_trained_counter(default_report):
    form = default_report[1]["closed_form"]
    assert form["unexplained"]["high"] < 0.005
    assert [each["lag"] for each in form["betas"]] == [1]

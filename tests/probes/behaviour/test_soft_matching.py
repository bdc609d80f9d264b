import numpy as np
import pytest
import torch

import interp
import probes
from tests.known import matching

pytestmark = pytest.mark.slow

BATCH = interp.source("dirichlet:states=3").sample(64, 40, 0)


def planted(betas, alpha, log_weight=1.0, linear_weight=0.0, squashing=0.0):
    def logits(tokens):
        weights = torch.ones(tokens.shape[1], tokens.shape[1], dtype=torch.float64).tril()
        for lag, beta in enumerate(betas, start=1):
            weights = weights * torch.exp(-beta * (1 - matching(tokens, [lag])))
        counts = weights @ torch.eye(3, dtype=torch.float64)[tokens] + alpha
        share = counts / counts.sum(-1, keepdim=True)
        raw = log_weight * share.log() + linear_weight * share
        return raw / (1 + squashing * raw.var(-1, correction=0, keepdim=True)).sqrt()

    return logits


@pytest.mark.parametrize(
    ("betas", "link"),
    [
        ([2.5, 0, 0], {"alpha": 0.5}),
        ([3, 0, 1.5], {"alpha": 1.0}),
        ([0, 2, 0], {"alpha": 2.0, "log_weight": 0.4, "linear_weight": 3.0}),
        ([2, 1, 0], {"alpha": 0.3, "log_weight": 1.5, "squashing": 0.5}),
    ],
)
def test_planted_parameters_are_recovered(betas, link):
    form = probes.closed_form(planted(betas, **link), BATCH, max_order=3)
    assert form.best == "soft"
    assert form.unexplained.high < 1e-6 < form.mixture_unexplained.low
    np.testing.assert_allclose([beta.value for beta in form.soft.betas], betas, atol=0.02)
    assert {name: getattr(form.soft, name).value for name in link} == pytest.approx(link, rel=0.02)


def test_it_explains_the_trained_counter(default_report):
    form = default_report[1]["closed_form"]
    assert form["unexplained"]["high"] < 0.005 < form["mixture_unexplained"]["low"]
    first, second = (beta["value"] for beta in form["soft"]["betas"])
    assert first > 1 > abs(second)

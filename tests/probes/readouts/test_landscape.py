import pytest
import torch

import interp
import probes
from tests.known import built


def test_the_untied_trap_has_the_curvature_that_theory_gives():
    result = probes.landscape(*built("stationary", count=512, length=32, tied=False))
    # The e-a block of the Hessian is the covariance of a token with the next.
    covariance = (5 / 13) * (8 / 13) * (1 - 0.5 - 0.8)
    assert (result.verdict, result.certain) == ("saddle", True)
    assert result.lowest.value == pytest.approx(covariance, abs=0.003)
    assert result.highest.value == pytest.approx((5 / 13) * (8 / 13), abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_sampling_noise_is_not_taken_for_a_way_out_of_the_tied_trap(seed):
    model, _ = built("stationary", length=32)
    batch = interp.source("binary:p=0.5,q=0.8").sample(256, 32, seed)
    result = probes.landscape(model, batch)
    assert result.verdict == "minimum"
    assert abs(result.lowest.value) < 2e-3
    assert all(weight.grad is None for weight in model.parameters())


def test_a_point_off_the_optimum_is_not_stationary():
    model, batch = built("stationary", length=32)
    with torch.no_grad():
        model.unembed.b.zero_()
        result = probes.landscape(model, batch)
    assert result.verdict == "not stationary"
    assert (result.slope.value, result.gradient_norm) == pytest.approx([0.5 - 5 / 13] * 2, abs=0.01)


def test_a_tolerance_within_the_interval_is_a_doubt():
    model, batch = built("stationary", length=32, tied=False)
    lowest = probes.landscape(model, batch).lowest
    result = probes.landscape(model, batch, slope_tolerance=1, curvature_tolerance=-lowest.value)
    assert not result.certain
    (note,) = result.notes
    assert note.text.startswith(f"The lowest curvature is {lowest}, which reaches across")


def test_too_few_sequences_do_not_make_a_minimum(bundled, batch):
    assert probes.landscape(bundled.model(), batch[:16], iterations=8).verdict == "inconclusive"

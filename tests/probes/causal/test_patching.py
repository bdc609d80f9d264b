from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import interp
import probes
from tests.known import built


def grams(row, size):
    return Counter(tuple(row[start : start + size]) for start in range(len(row) - size + 1))


@given(st.integers(2, 3), st.integers(1, 3), st.integers(0, 10**6))
def test_a_pair_differs_at_its_order_and_not_below(states, order, seed):
    batch = interp.source("iid", states=states, alpha=20).sample(12, 80, seed)
    pairs = probes.counterfactuals(batch, order, seed=seed)
    for clean, corrupt in zip(pairs.clean.tolist(), pairs.corrupt.tolist(), strict=True):
        assert clean[-order:] == corrupt[-order:]
        assert all(grams(clean, size) == grams(corrupt, size) for size in range(1, order + 1))
        assert grams(clean, order + 1) != grams(corrupt, order + 1)


def test_constant_sequences_have_no_counterfactual():
    with pytest.raises(probes.InputError, match="Too few"):
        probes.counterfactuals(probes.Batch.from_tokens([[1] * 9] * 4))


def test_patching_follows_the_known_path():
    result = probes.patching(*built("counter", states=3))
    head = result["head 1.0"]
    assert (head.broken.value, head.restored.value) == pytest.approx((1, 1))
    assert result["head 0.0 -> head 1.0 k"].broken.low > 0.3
    assert result["head 0.0"].broken.low > 0.3
    for channel in "qv":
        assert result[f"head 0.0 -> head 1.0 {channel}"].broken.value == pytest.approx(0, abs=1e-9)


def test_a_counter_of_lower_order_cannot_tell_the_pairs_apart():
    result = probes.patching(*built("counter", states=3), order=2)
    assert result.effect.high < 1e-9
    assert result.to_frame()["broken"].isna().all()

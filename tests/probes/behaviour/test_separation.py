import numpy as np
import pytest
import torch

import interp
import probes
from tests.machines import FOUR_STATES, MERGED, filter_of, with_errors

BATCH = FOUR_STATES.sample(256, 16, 1)


@pytest.mark.parametrize("spec", ["rrxor", FOUR_STATES, "mixture:parts=[mess3;mess3:x=0.4]"])
def test_the_bayes_law_tells_every_pair_apart(spec):
    found = probes.separation(filter_of(spec), interp.source(spec).sample(128, 12, 1))
    np.testing.assert_allclose([each.value for each in found.pairs.values()], 1, atol=1e-6)
    assert found.merged == found.unclear == []
    np.testing.assert_allclose(np.array(found.laws, float), found.true_laws, atol=1e-6)


def test_a_constant_tells_none_apart():
    found = probes.separation(lambda tokens: torch.zeros(*tokens.shape, 4), BATCH)
    np.testing.assert_allclose([each.value for each in found.pairs.values()], 0, atol=1e-6)
    assert len(found.merged) == 6


def test_two_merged_states_are_named():
    found = probes.separation(filter_of(MERGED), BATCH)
    assert found.merged == [(0, 1)]
    assert found.pairs[0, 1].covers(0)
    assert found.pairs[2, 3].low > 0.9
    assert (found.nearest(0), found.by_state[0]) == (1, found.pairs[0, 1])


def test_the_laws_are_those_of_the_source():
    found = probes.separation(filter_of(FOUR_STATES), BATCH)
    np.testing.assert_allclose(found.true_laws, FOUR_STATES.symbol_matrices.sum(-1).T, atol=1e-6)


def test_states_that_the_source_never_parts_are_unclear():
    emission = [[0.9, 0.1], [0.2, 0.8], [0.2, 0.8]]
    twins = interp.source("hmm", transition=0.1 + 0.7 * np.eye(3), emission=emission)
    found = probes.separation(filter_of(twins), twins.sample(128, 12, 1))
    assert found.pairs[1, 2] is None
    assert found.merged == []


@pytest.mark.slow
def test_the_interval_covers_the_mean_over_batches():
    model = with_errors(filter_of(FOUR_STATES), 0.5)
    found = [
        probes.separation(model, FOUR_STATES.sample(256, 12, seed), seed=seed).pairs[0, 1]
        for seed in range(40)
    ]
    mean = np.mean([each.value for each in found])
    assert sum(each.covers(mean) for each in found) >= 34


@pytest.mark.parametrize(
    ("spec", "count", "message"),
    [
        ("binary:p=0.2,q=0.3", 64, "no hidden states"),
        ("even", 8, "needs 32 sequences"),
        ("mixture:parts=[binary:p=0.2,q=0.3;binary:p=0.7,q=0.6]", 64, "does not fix the future"),
    ],
)
def test_a_batch_that_cannot_show_it_is_refused(spec, count, message):
    with pytest.raises(probes.InputError, match=message):
        probes.separation(filter_of(spec), interp.source(spec).sample(count, 12))

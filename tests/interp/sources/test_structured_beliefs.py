"""Joint beliefs and mean kernels, against the same things worked out another way."""

import numpy as np
import pytest
from scipy.linalg import block_diag

import interp
from probes import InputError

EVEN, RRXOR = (interp.source(name).symbol_matrices for name in ("even", "rrxor"))
EVEN_START, RRXOR_START = np.array([2, 1]) / 3, np.array([2, 1, 1, 1, 1]) / 6
COIN = "binary:p=0.3,q=0.7"
COIN_MATRICES = np.array([[[0.7]], [[0.3]]])


@pytest.mark.parametrize(
    ("spec", "blocks", "starts"),
    [
        ("parts=[even;rrxor],weights=[1,3]", [EVEN, RRXOR], [EVEN_START / 4, RRXOR_START * 3 / 4]),
        (f"parts=[{COIN};even]", [COIN_MATRICES, EVEN], [[1 / 2], EVEN_START / 2]),
        (
            f"parts=[mixture:parts=[rrxor;{COIN}],weights=[1,3];even]",
            [RRXOR, COIN_MATRICES, EVEN],
            [RRXOR_START / 8, [3 / 8], EVEN_START / 2],
        ),
    ],
    ids=["hidden", "with a plain chain", "nested"],
)
def test_a_mixture_has_the_law_and_belief_of_its_block_diagonal_chain(spec, blocks, starts):
    mixture = interp.source(f"mixture:{spec}")
    matrices = [block_diag(*each) for each in zip(*blocks, strict=True)]
    whole = interp.source("hmm", matrices=np.array(matrices), start=np.concatenate(starts))
    batch = mixture.sample(64, 24, 0)
    np.testing.assert_allclose(whole.bayes_law(batch.tokens), batch.bayes_law, atol=1e-10)
    joint = mixture.beliefs(batch.tokens)
    np.testing.assert_allclose(whole.beliefs(batch.tokens), joint, atol=1e-10)
    by_part = [joint[..., block].sum(-1) for block in batch.belief_function.part_columns]
    np.testing.assert_allclose(np.stack(by_part, -1), mixture.part_beliefs(batch.tokens))


def test_a_mixture_with_no_hidden_chain_has_only_the_belief_over_its_parts():
    mixture = interp.source(f"mixture:parts=[dirichlet;mixture:parts=[pool;{COIN}]]")
    assert mixture.beliefs([0, 1, 1]).shape == (1, 3, 2)
    np.testing.assert_array_equal(mixture.beliefs([0, 1, 1]), mixture.part_beliefs([0, 1, 1]))


def test_a_part_with_no_bayes_law_leaves_no_belief():
    mixture = interp.source("mixture:parts=[mess3;doubly-stochastic:states=3]")
    assert mixture.sample(2, 4).belief_function is None
    with pytest.raises(InputError, match="Bayes law of a part"):
        mixture.part_beliefs([0, 1])


@pytest.mark.parametrize(
    "spec", ["dirichlet:states=3,alpha=0.5", "dirichlet:order=2", "sparse:lags=[1,3]", "iid"]
)
def test_the_mean_kernel_is_the_likelihood_weighted_mean_of_the_prior(spec):
    source = interp.source(spec)
    lags = getattr(source, "lags", range(1, source.order + 1))
    row = source.sample_tokens(1, 8, 3)[0]
    shape = (100_000, *[source.states] * len(lags))
    kernels = np.random.default_rng(0).dirichlet([source.alpha] * source.states, shape)
    likelihoods = np.ones(len(kernels))
    for slot in range(source.order, len(row)):
        likelihoods *= kernels[:, *(row[slot - lag] for lag in reversed(lags)), row[slot]]
    expected = np.average(kernels, 0, likelihoods).ravel()
    np.testing.assert_allclose(source.beliefs(row)[0, -1], expected, atol=0.02)
    assert not source.sample(2, 8).has_posterior


def test_a_large_table_samples_and_its_beliefs_are_refused():
    source = interp.source("dirichlet:order=20")
    with pytest.raises(InputError, match="The numbers in these beliefs"):
        source.beliefs(source.sample(1, 100).tokens)

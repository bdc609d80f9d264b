"""What lies within the stated limits works."""

import numpy as np
import pytest

import interp
import probes
from interp.analysis import held_out
from interp.sources import fixed, pools
from interp.sources.stationary import solve_stationary
from tests.known import stock_model


@pytest.mark.parametrize("order", [1, 2])
def test_a_large_pools_laws_are_the_exact_ones(order, monkeypatch):
    pool = interp.source("pool", states=3, order=order, size=50, alpha=0.3)
    tokens = interp.source("dirichlet:states=3").sample(8, 60).tokens.numpy()
    exact = pool._bayes(tokens), pool._unigram_retrieval(tokens)
    monkeypatch.setattr(pools, "_LARGE", 1)
    np.testing.assert_allclose((pool._bayes(tokens), pool._unigram_retrieval(tokens)), exact)


def test_the_largest_pool_samples_and_its_beliefs_are_declined():
    batch = interp.source("pool:size=1048576").sample(16, 8)
    # So many kernels are nearly their prior.
    counted = interp.source("dirichlet").bayes_law(batch.tokens)
    np.testing.assert_allclose(batch.bayes_law, counted, atol=0.01)
    with pytest.raises(probes.InputError, match="1,048,576 states; the limit is 4,096"):
        probes.beliefs(stock_model(), batch)


@pytest.mark.parametrize("lags", [[6], [2, 6], [3, 6]])
def test_interleaved_chains_have_the_solved_stationary_law(lags, monkeypatch):
    monkeypatch.setattr(fixed, "MAX_SOLVED_CONTEXTS", 8)
    chain = interp.source("chain", lags=lags, seed=11)
    np.testing.assert_allclose(
        chain._long_run(chain.matrix), solve_stationary(chain.matrix[None])[0]
    )


def test_a_sticky_chain_at_the_longest_lag():
    chain = interp.source("chain:kernel=[[0.999,0.001],[0.003,0.997]],lags=[20]")
    assert chain.sample(2000, 20).tokens.float().mean() == pytest.approx(0.25, abs=0.01)


@pytest.mark.slow
def test_a_report_asks_for_no_more_than_a_sample_may_hold():
    assert len(held_out("dirichlet:states=1024", 1024, 8)) == 128
    with pytest.raises(probes.InputError, match="at least 1"):
        held_out("dirichlet", 2, 8, count=0)

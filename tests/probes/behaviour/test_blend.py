"""`blend`, on functions that are known mixtures."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from scipy.optimize import minimize

import interp
import probes
from probes.behaviour.blend import _best_weights
from probes.behaviour.unseen_pools import RETRIEVALS
from probes.core import add_alpha

POOL = interp.source("pool:states=4,size=16")
BATCH = POOL.sample(64, 48, 1)
ALGORITHMS = POOL.strategies | {
    "uniform": lambda tokens: torch.full((*tokens.shape, 4), 0.25),
    "unigram": lambda tokens: torch.from_numpy(add_alpha(tokens.numpy(), 4, [], 1)[:, 1:]),
    "bigram": lambda tokens: torch.from_numpy(add_alpha(tokens.numpy(), 4, [1], 1)[:, 1:]),
}


def mixed(weights):
    return lambda tokens: sum(w * ALGORITHMS[name](tokens) for name, w in weights.items()).log()


@pytest.mark.slow
@pytest.mark.parametrize(
    "weights", [*({name: 1} for name in ALGORITHMS), {"pool": 0.3, "bigram": 0.6, "unigram": 0.1}]
)
def test_the_weights_of_a_mixture_are_recovered_on_both_kinds_of_chain(weights):
    found = probes.blend(mixed(weights), BATCH)
    for fit in (found.source, found.fresh):
        values = {name: each.value for name, each in fit.weights.items()}
        assert values == pytest.approx(dict.fromkeys(ALGORITHMS, 0) | weights, abs=1e-5)
        assert (fit.leader, fit.certain) == (max(weights, key=weights.get), True)
        assert fit.unexplained.high < 1e-6


def test_an_untrained_model_is_uniform_and_another_pools_retrieval_has_no_leader():
    assert probes.blend(interp.build_model(4, 48), BATCH).fresh.leader == "uniform"
    other = interp.source("pool:states=4,size=1,seed=9").strategies["pool"]
    found = probes.blend(lambda tokens: other(tokens).log(), BATCH)
    assert (found.source.leader, found.fresh.leader, found.fresh.certain) == (None, None, False)
    assert "of the model unexplained" in found.fresh.notes[-1].text


@pytest.mark.slow
def test_retrieval_over_a_large_pool_is_not_credited_to_a_model_that_never_saw_it():
    seen, other = (interp.source("pool:states=3,size=300", seed=seed) for seed in (0, 1))
    retrieve, batch = other.strategies["unigram retrieval"], seen.sample(64, 48, 1)
    model = lambda tokens: retrieve(tokens).log()  # noqa: E731
    assert probes.blend(model, batch).source.leader == "frequency inference"
    assert probes.algorithm(model, batch).nearest == "frequency inference"
    four = ["unigram retrieval", "pool", "unigram", "bigram"]
    assert probes.blend(model, batch, strategies=four).source.weights[four[0]].high == 0
    assert probes.blend(model, batch, strategies=four[:2]).source.weights["uniform"].value == 1
    unchecked = probes.blend(model, replace(batch, unseen_pool=None), strategies=four)
    assert (unchecked.remembered, unchecked.source.certain) == (None, False)


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 4, 2048])
def test_no_counter_is_credited_with_retrieval_and_retrievers_are(size):
    pool = interp.source("pool:states=3", size=size)
    batch = pool.sample(16, 24, 1)
    for lags, alpha in product([[], [1], [1, 2]], [0.2, 5, 20]):

        def counter(tokens, lags=lags, alpha=alpha):
            return torch.from_numpy(add_alpha(tokens.numpy(), 3, lags, alpha)[:, 1:]).log()

        found = probes.blend(counter, batch)
        assert found.remembered == ()
        frame = found.to_frame()
        assert frame[frame["strategy"].isin(RETRIEVALS)]["weight_high"].max() == 0
    for name in set(RETRIEVALS) & set(pool.strategies):
        found = probes.blend(lambda x, name=name: pool.strategies[name](x).log(), batch)
        assert found.remembered == (name,)
        assert found.source.weights[name].value == pytest.approx(1, abs=1e-3)


def test_a_tie_is_not_certain():
    fit = probes.blend(mixed({"pool": 0.5, "bigram": 0.5}), BATCH).source
    assert not fit.certain
    (note,) = fit.notes
    assert all(words in note.text for words in ("pool", "bigram", "sampling noise"))


def test_the_optimum_is_that_of_a_general_solver():
    misses = np.random.default_rng(0).normal(0.3, 1, (20, 5, 7))
    products = misses @ misses.transpose(0, 2, 1)
    total = {"type": "eq", "fun": lambda w: w.sum() - 1}
    for each, found in zip(products, _best_weights(products), strict=True):
        options = {"bounds": [(0, 1)] * 5, "constraints": total, "tol": 1e-12}
        solved = minimize(lambda w, each=each: w @ each @ w, np.full(5, 0.2), **options)
        np.testing.assert_allclose(found, solved.x, atol=1e-4)


def test_strategies_can_be_chosen_and_one_with_no_function_has_no_fresh_fit():
    model = mixed({"pool": 1})
    assert [*probes.blend(model, BATCH, strategies=["bigram", "pool"]).fresh.weights] == [
        "bigram",
        "pool",
    ]
    assert probes.blend(model, replace(BATCH, strategy_functions={})).fresh is None
    with pytest.raises(
        probes.InputError, match="different names from uniform, frequency inference"
    ):
        probes.blend(model, BATCH, strategies=["pool", "retrieval"])


def test_one_law_with_two_names_competes_once():
    batch = interp.source("mess3").sample(16, 12, 1)
    found = probes.blend(interp.build_model(3, 12), batch)
    assert [*found.source.weights] == ["uniform", "unigram", "bigram", "bayes"]

import numpy as np
import pytest
import torch

import interp
import probes
from probes.behaviour import fresh_chains
from probes.core import add_alpha

FRESH = interp.source("dirichlet:states=3").sample(64, 60, 0)


def as_model(law):
    return lambda tokens: torch.as_tensor(law(tokens)).log()


def counter(lags, states=3):
    return lambda tokens: add_alpha(tokens.numpy(), states, lags, 1.0)[:, 1:]


def forgetful(discount):
    def law(tokens):
        lags = np.subtract.outer(*[np.arange(tokens.shape[1])] * 2)
        counts = np.tril(discount ** lags.clip(min=0)) @ np.eye(3)[tokens] + 1
        return counts / counts.sum(-1, keepdims=True)

    return law


def first_token(tokens):
    return (0.1 + 0.7 * np.eye(3))[tokens[:, :1].expand_as(tokens)]


def test_fresh_chains_are_dirichlet_chains():
    tokens = fresh_chains(3, (1, 3), 2000, 30, 0.5, 0).numpy()
    law = add_alpha(tokens, 3, (1, 3), 0.5)[:, :-1, 0].ravel()
    # The counter is their Bayes law, so it must be calibrated on them.
    slope, intercept = np.polyfit(law, (tokens == 0).ravel(), 1)
    assert (slope, intercept) == pytest.approx((1, 0), abs=0.03)


def test_an_exact_counter_scores_one_and_names_its_lags():
    found = probes.algorithm(as_model(counter((1, 3))), FRESH)
    assert (found.kind, found.lags, found.order, found.certain) == ("counts", (1, 3), 3, True)
    for measure in (found.counting, found.slope, found.explained):
        assert measure.value == pytest.approx(1)
    assert not found.counts_like("4-gram")


def test_a_table_is_printed_with_the_oldest_token_first():
    kernel = np.random.default_rng(0).dirichlet([1] * 3, 9)
    chain = interp.source("chain", kernel=kernel)
    found = probes.algorithm(as_model(chain.strategies["kernel"]), FRESH)
    assert (found.kind, found.order, found.certain) == ("table", 2, True)
    assert found.table["0", "2"] == pytest.approx(kernel[2])
    assert found.counting.high < 0.05


@pytest.mark.parametrize("discount", [0.5, 0.7])
def test_a_counter_that_forgets_is_no_certain_table(discount):
    found = probes.algorithm(as_model(forgetful(discount)), FRESH)
    assert not found.certain
    assert "fades" in str(found.notes[-1])


def test_a_blend_of_two_orders_is_uncertain():
    blend = as_model(lambda tokens: (counter((1,))(tokens) + counter((1, 2))(tokens)) / 2)
    assert not probes.algorithm(blend, FRESH).certain


def test_a_strategy_of_your_own_competes():
    model = as_model(first_token)
    assert probes.algorithm(model, FRESH).kind == "unexplained"
    batch = FRESH.with_strategies({"first": first_token})
    found = probes.algorithm(model, batch)
    assert (found.kind, found.nearest, found.certain) == ("inference", "first", True)
    assert probes.strategy(model, batch[:8]).closest == "first"


@pytest.mark.parametrize(
    ("strategies", "message"),
    [
        ({"bigram": first_token}, "already a strategy"),
        ({"mine": 3}, "must be a function"),
        ({"mine": lambda tokens: tokens}, "mine has shape"),
        ({"mine": lambda tokens: 2 * first_token(tokens)}, "sum to 1"),
    ],
)
def test_a_bad_strategy_is_refused(strategies, message):
    with pytest.raises(probes.InputError, match=message):
        FRESH.with_strategies(strategies)


def test_far_is_a_share_of_what_there_is_to_explain():
    source = interp.source("dirichlet:order=12")
    batch = source.sample(64, 100, 0)
    found = probes.strategy(as_model(counter(range(1, 11), 2)), batch)
    assert found.closest == "11-gram"
    assert found.explained.value == pytest.approx(1)
    timid = probes.strategy(as_model(lambda t: (counter(range(1, 11), 2)(t) + 4.5) / 10), batch)
    assert timid.distance.high < 0.03
    assert timid.explained is None or timid.explained.high < 0.5

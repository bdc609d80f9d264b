import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import interp
import probes
from probes.core.references import add_alpha
from tests.known import counted, with_law


@given(st.integers(2, 4), st.integers(0, 4), st.integers(1, 14), st.floats(0.1, 3), st.integers(0))
def test_counters_agree_with_counting_by_hand(states, order, length, alpha, seed):
    tokens = np.random.default_rng(seed).integers(states, size=(3, length))
    fast = add_alpha(tokens, states, range(1, order + 1), alpha)[:, 1:]
    np.testing.assert_allclose(fast, counted(tokens, states, order, alpha))


def test_contexts_too_long_for_an_integer_stay_distinct():
    tokens = np.tile(np.arange(12), (2, 4)) % 2 * 512
    tokens[:, 20] = 1
    fast = add_alpha(tokens, 1024, range(1, 11), 1.0)[:, 1:]
    np.testing.assert_allclose(fast, counted(tokens, 1024, 10))


@pytest.mark.parametrize(
    ("order", "name"), [(0, "unigram"), (1, "bigram"), (2, "trigram"), (3, "4-gram")]
)
def test_an_exact_counter_is_named_and_at_distance_zero(order, name):
    batch = interp.source("dirichlet:states=2,order=2,alpha=0.5").sample(32, 40, 0)
    result = probes.strategy(with_law(lambda tokens: counted(tokens, 2, order, 0.5)), batch)
    assert result.closest == name
    assert result.distance.high < 1e-12
    assert all(kl.low > 0.005 for other, kl in result.kl.items() if other != name)
    assert (result.bayes_gap.high < 1e-12) == (order == 2)


def test_the_direction_of_the_divergence_and_the_loss():
    source = interp.source("binary:p=0.2,q=0.3")
    model = with_law(lambda tokens: source.matrix[tokens])
    result = probes.strategy(model, source.sample(256, 128, 0))
    assert result.closest == "kernel"
    assert result.loss.value == pytest.approx(0.54459, abs=0.002)
    from_uniform = source.stationary @ (0.5 * np.log(0.5 / source.matrix)).sum(1)
    assert result.kl["uniform"].value == pytest.approx(from_uniform, abs=0.003)


def test_a_tie_goes_to_the_simpler_strategy():
    model = with_law(lambda tokens: np.full((*tokens.shape, 2), 0.5))
    result = probes.strategy(model, interp.source("binary:p=0.5,q=0.5").sample(16, 20, 0))
    assert (result.closest, result.rivals) == ("uniform", ())


def test_a_model_between_two_strategies_has_a_rival():
    few = interp.source("dirichlet:states=2").sample(4, 20, 0)
    halfway = with_law(lambda t: (counted(t, 2, 1) + counted(t, 2, 2)) / 2)
    between = probes.strategy(halfway, few)
    assert {between.closest, *between.rivals} >= {"bigram", "trigram"}


def test_positions(bundled, batch):
    model = bundled.model()
    frame = probes.strategy(model, batch, by_position=True).by_position
    curve = frame[frame["measure"] == "unigram"]["value"].to_numpy()
    for positions, expected in [("last", curve[-1:]), ("all", curve), ("second-half", curve[50:])]:
        found = probes.strategy(model, batch, positions=positions).kl["unigram"]
        assert found.value == pytest.approx(expected.mean())


def test_bare_tokens_are_scored_on_the_next_token(bundled, batch):
    model = bundled.model()
    result = probes.strategy(model, probes.Batch.from_tokens(batch.tokens), positions="all")
    assert result.loss.value == pytest.approx(model(batch.tokens, "loss").item(), abs=1e-5)
    assert (result.closest, result.bayes_gap) == ("bigram", None)

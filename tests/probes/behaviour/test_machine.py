import numpy as np
import pytest
import torch
from scipy.optimize import approx_fprime

import interp
import probes
from benchmarks.machines import FAMILIES, random_chain
from interp.studies.calibration import predictors
from probes.behaviour.machines import fitting
from probes.behaviour.machines.automaton import Machine
from probes.behaviour.trials import Trial
from tests import networks
from tests.known import stock_model
from tests.machines import FOUR_STATES, MERGED, filter_of, with_errors

pytestmark = pytest.mark.slow


def as_model(predict):
    return lambda tokens: torch.as_tensor(predict(tokens.numpy())).log()


def assert_same_process(found, spec, length=12, tolerance=2e-3):
    batch = interp.source(spec).sample(64, length, 3)
    law = interp.source(found.source).bayes_law(batch.tokens)
    assert (law - batch.bayes_law).abs().max() < tolerance


@pytest.mark.parametrize(
    ("spec", "states", "dtype"),
    [("mess3", 3, torch.float32), ("rrxor", 5, torch.float32), ("even", 2, torch.float64)],
)
def test_an_exact_filter_gives_back_its_process(spec, states, dtype):
    found = probes.machine(filter_of(spec, dtype), length=10)
    assert (found.states, found.certain, found.order) == (states, True, None)
    assert found.explained.low > 0.9999
    assert "start" not in found.source
    assert_same_process(found, spec)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_random_chain_gives_back_its_states(family):
    source = random_chain(np.random.default_rng(7), family, 4, 3)
    found = probes.machine(filter_of(source))
    assert (found.states, found.certain) == (4, True)


def test_a_trained_model_gives_back_the_chances_of_its_chain():
    run = interp.load("bundled:mess3")
    found = probes.machine(run.model(), states=3, length=run.length)
    assert (found.states, found.certain, found.emits_from_state) == (3, True, True)
    np.testing.assert_allclose(found.matrices, run.source.symbol_matrices, atol=0.02)
    assert found.by_size[2].high < 0.6
    assert found.to_frame().query("chosen")["states"].tolist() == [3]


def test_errors_of_the_model_are_not_counted_as_states():
    found = probes.machine(with_errors(filter_of(FOUR_STATES), 0.05))
    assert (found.states, found.certain) == (4, True)
    assert found.explained.high < 0.9999


def test_states_that_the_errors_nearly_hide_are_uncertain():
    found = probes.machine(with_errors(filter_of(FOUR_STATES), 0.3))
    assert not found.certain


def test_a_chain_that_does_not_start_from_its_long_run_keeps_its_start():
    spec = interp.source("hmm", matrices=interp.source("rrxor").symbol_matrices, start=np.eye(5)[0])
    found = probes.machine(filter_of(spec), length=12)
    assert found.states == 5
    assert_same_process(found, spec)


def test_a_fixed_chain_is_a_machine_and_says_that_it_is_a_table():
    kernel = [[0.9, 0.1], [0.3, 0.7], [0.6, 0.4], [0.15, 0.85]]
    found = probes.machine(filter_of(interp.source("chain", kernel=kernel)))
    assert (found.states, found.order) == (4, 2)


@pytest.mark.parametrize(
    ("model", "length"),
    [
        (as_model(predictors.counter(2, ())), 8),
        (as_model(predictors.counter(3, (1,))), 32),
        (as_model(predictors.counter(3, (), weigh=predictors.discount(0.8))), 16),
        (filter_of(random_chain(np.random.default_rng(0), "unifilar", 20, 4)), 16),
        (networks.seeded(networks.recurrent), 16),
        (lambda tokens: torch.zeros(*tokens.shape, 3), 16),
        (None, 16),
    ],
    ids=["unigram", "bigram", "fading", "20 states", "untrained GRU", "constant", "transformer"],
)
def test_other_models_have_no_small_machine(model, length):
    found = probes.machine(model or stock_model(), length=length)
    assert (found.states, found.source, found.certain) == (None, None, False)
    assert found.verdict == "no small machine"
    assert interp.plot(found).to_dict()


def test_a_model_that_takes_only_one_long_length_is_padded():
    def model(tokens):
        assert tokens.shape[1] == 80
        return filter_of(MERGED)(tokens)

    assert probes.machine(model, length=80).states == 3


def test_the_source_can_be_trained_on(tmp_path):
    found = probes.machine(filter_of("even"))
    run = interp.train("mess3", tmp_path / "run", source=found.source, steps=2, progress=False)
    assert run.source.hidden_states == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"length": 5}, "at least 6 tokens"),
        ({"states": 4}, "it has 4 states and the model predicts 3"),
        ({"batch": interp.source("mess3").sample(8, 10), "length": 10}, "or else states"),
        ({"batch": "mess3"}, "needs a Batch"),
    ],
)
def test_a_request_that_cannot_be_met_says_why(options, message):
    with pytest.raises(probes.InputError, match=message):
        probes.machine(filter_of("mess3"), **options)


@pytest.mark.parametrize("emits_from_state", [False, True])
@pytest.mark.parametrize("is_stationary", [False, True])
def test_the_gradient_is_that_of_the_gap(emits_from_state, is_stationary):
    batch = interp.source("mess3").sample(8, 10)
    trial = Trial("", batch.tokens.numpy(), batch.bayes_law.numpy())
    form = fitting.Form(emits_from_state, is_stationary)
    numbers = form.numbers(Machine.random(np.random.default_rng(0), 4, 3))

    def by_the_plain_filter(numbers):
        law = form.machine(numbers, 4)[0].law(trial.tokens)
        return np.log(trial.gaps(law).sum() / trial.spread.sum())

    value, gradient = fitting.log_left(numbers, 4, trial, form)
    assert value == pytest.approx(by_the_plain_filter(numbers))
    np.testing.assert_allclose(gradient, approx_fprime(numbers, by_the_plain_filter), atol=1e-4)

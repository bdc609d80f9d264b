import numpy as np
import pytest
import torch

import interp
from interp.sources import infer_source
from interp.sources.inferred import OwnSamples
from interp.studies.calibration.black_boxes import black_boxes
from probes import Adapter
from probes.models import as_predictor
from tests.known import Recurrent
from tests.machines import filter_of, with_errors

BOXES = {box.name: box for box in black_boxes("tuning")}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("unigram counter", "iid:states=3"),
        ("counter, little smoothing", "dirichlet:states=3,order=2"),
        ("sparse counter", "sparse:lags=[1,3]"),
    ],
)
def test_a_counter_is_probed_on_fresh_chains_of_its_order(name, expected):
    found = infer_source(as_predictor(BOXES[name], 60), 60)
    assert found.source == interp.source(expected)
    assert "inferred from the model" in str(found.note)


def test_a_table_is_probed_on_its_own_chain():
    box = BOXES["table, on fresh chains"]
    batch = infer_source(as_predictor(box, 30), 30).source.sample(8, 30, 0)
    np.testing.assert_allclose(batch.true_law, box.law(batch.tokens), atol=2e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["parity", "hidden chain's filter"])
def test_a_small_machine_is_probed_on_that_machine(name):
    found = infer_source(as_predictor(BOXES[name], 30), 30)
    assert found.source.hidden_states == found.machine.states
    batch = found.source.sample(8, 30, 0)
    np.testing.assert_allclose(batch.bayes_law, BOXES[name].law(batch.tokens), atol=2e-3)


@pytest.mark.slow
def test_a_table_with_errors_is_not_taken_for_a_machine():
    chain = interp.source("chain", kernel=[[0.9, 0.1], [0.3, 0.7], [0.6, 0.4], [0.15, 0.85]])
    found = infer_source(as_predictor(with_errors(filter_of(chain), 0.2), 16), 16)
    assert "hmm" not in str(found.source)


@pytest.mark.slow
def test_any_other_model_is_probed_on_its_own_samples():
    source = infer_source(as_predictor(BOXES["unigram retrieval"], 30), 30).source
    assert isinstance(source, OwnSamples)
    assert source.sample(4, 30, 0).bayes_law is None


def test_own_samples_are_those_drawn_token_by_token():
    adapter, rng = Adapter(Recurrent()), np.random.default_rng(5)
    tokens = torch.from_numpy(rng.integers(3, size=(16, 12)))
    noise = torch.from_numpy(rng.gumbel(size=(16, 11, 3)))
    for place in range(11):
        law = adapter.log_probs(tokens)[:, place]
        tokens[:, place + 1] = (law + noise[:, place]).argmax(-1)
    assert torch.equal(OwnSamples(as_predictor(adapter, 12), 3).sample(16, 12, 5).tokens, tokens)

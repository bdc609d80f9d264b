"""Loops that leave positions untrained: the last one, or all beyond their sequences."""

from copy import deepcopy

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import interp
import probes
from interp.runs import length_from_predictions
from probes.models import as_predictor
from tests.known import stock_model, transformers_model

SOURCE = interp.source("chain:states=3,order=2,alpha=0.5")


def trained(model, logits_of, positions):
    """The model at its first and last steps."""
    first, optimiser = deepcopy(model), torch.optim.AdamW(model.parameters(), 1e-2)
    for tokens in SOURCE.sample(250 * 32, positions + 1, seed=5).tokens.split(32):
        optimiser.zero_grad()
        F.cross_entropy(logits_of(tokens[:, :-1]).mT, tokens[:, 1:]).backward()
        optimiser.step()
    return first, model


@pytest.fixture(scope="module", params=[(12, 12), (12, 11), (32, 10)], ids=str)
def loop(request):
    context, positions = request.param
    model = stock_model(n_layers=1, d_model=32, d_head=16, d_vocab=3, n_ctx=context)
    return *trained(model, model, positions), positions


@pytest.mark.slow
def test_a_file_is_probed_at_the_trained_length(loop, tmp_path):
    _, model, positions = loop
    torch.save({"model": model.state_dict(), "cfg": model.cfg}, path := tmp_path / "model.pt")
    run = interp.load(path, source=SOURCE)
    assert run.length == interp.load(path).length == positions
    assert ("look trained" in str(run.assumptions)) == (positions < model.cfg.n_ctx)
    assert interp.load(path, source=SOURCE, length=12).length == 12


@pytest.mark.slow
@pytest.mark.parametrize("has_first", [False, True])
def test_a_recorded_run_is_too(loop, has_first, tmp_path):
    first, model, positions = loop
    for name, length in {"found": None, "given": model.cfg.n_ctx}.items():
        recorder = interp.Recorder(tmp_path / name, SOURCE, length=length)
        if has_first:
            recorder.save(first, 0)
        recorder.save(model, 250)
        assert interp.load(tmp_path / name).length == (length or positions)
    from_weights = "no gradient" in str(interp.load(tmp_path / "found").assumptions)
    assert from_weights == (has_first and positions < model.cfg.n_ctx)


@pytest.mark.slow
def test_a_model_in_memory_gets_the_verdict_of_its_trained_positions(loop):
    _, model, positions = loop
    findings = interp.report.build(model.forward, SOURCE, length=positions).findings
    found = interp.report.build(model, SOURCE, sequences=32).findings
    assert found["batch"]["length"] == positions
    assert found["algorithm"]["kind"] == findings["algorithm"]["kind"] == "table"


@pytest.mark.slow
def test_a_transformers_folder_is_too(tmp_path):
    no_dropout = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0)
    model = transformers_model(num_hidden_layers=1, hidden_size=32, **no_dropout)
    trained(model, lambda tokens: model(tokens).logits, 10)[1].save_pretrained(tmp_path)
    assert interp.load(tmp_path, source=SOURCE).length == 10


def found_length(law_of, source, length=32):
    model = probes.Adapter(lambda tokens: law_of(tokens).log())
    return length_from_predictions(as_predictor(model), source, length).length


@pytest.mark.parametrize("has_source", [False, True])
def test_a_model_that_only_starts_to_predict_at_its_lag_is_not_cut_there(has_source):
    source = interp.source("chain:kernel=[[0.9,0.1],[0.1,0.9]],lags=[12]")
    sureness = torch.from_numpy(np.random.default_rng(0).uniform(0.6, 0.95, 32))
    sureness[:11] = 0.5

    def law_of(tokens):
        sure = sureness[: tokens.shape[1]]
        lagged = F.pad(tokens, (11, 0))[:, : tokens.shape[1]]
        one = torch.where(lagged == 1, sure, 1 - sure)
        return torch.stack([1 - one, one], -1)

    assert found_length(law_of, source if has_source else None) >= 31


def test_a_model_that_falls_behind_bayes_is_not_cut():
    def unigram(tokens):
        counts = F.one_hot(tokens, 3).cumsum(1) + 3.0
        return counts / counts.sum(-1, keepdim=True)

    assert found_length(unigram, interp.source("dirichlet:states=3"), 64) == 64


def test_errors_on_contexts_that_never_occur_do_not_hide_an_untrained_position():
    noise = torch.from_numpy(np.random.default_rng(0).dirichlet([0.3] * 3, 12))
    never_repeats = (1 - torch.eye(3).double() + 1e-6) / (2 + 3e-6)

    def law_of(tokens):
        law = never_repeats[tokens]
        is_unseen = F.pad(tokens[:, 1:] == tokens[:, :-1], (1, 0))
        law = torch.where(is_unseen[..., None], noise[: tokens.shape[1]], law)
        law[:, 11:] = 0.8 * law[:, 11:] + 0.2 / 3
        return law

    assert found_length(law_of, None, 12) == 11

"""Settings that a checkpoint's weights do not show."""

import pytest
import torch
import torch.nn.functional as F

import interp
import probes
from benchmarks.foreign_models import Trial, trained_weights, untrained
from probes import InputError
from tests.known import STOCK_CONFIG, save_language_model, stock_model, transformers_model

SPEC = "chain:states=3,order=2,alpha=0.5"
SOURCE = interp.source(SPEC)
TOKENS = SOURCE.sample(64, 11, seed=1).tokens
HIDDEN = {
    "nanogpt": {"n_head": 4, "activation": "relu"},
    "lens": {
        "positional_embedding_type": "shortformer",
        "normalization_type": "LNPre",
        "act_fn": "gelu",
    },
}


def assert_predicts_as(opened, model):
    found, expected = (probes.Adapter(each).log_probs(TOKENS) for each in (opened, model))
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-3)


def fit(model, logits_of, bos=None):
    optimiser = torch.optim.AdamW(model.parameters(), 1e-2)
    for tokens in SOURCE.sample(200 * 32, 12, seed=5).tokens.split(32):
        inputs = tokens[:, :-1] if bos is None else F.pad(tokens[:, :-1], (1, 0), value=bos)
        optimiser.zero_grad()
        F.cross_entropy(logits_of(inputs)[:, -11:].mT, tokens[:, 1:]).backward()
        optimiser.step()
    return model


@pytest.fixture(scope="module", params=HIDDEN)
def bare(request, tmp_path_factory):
    """Most of its context is untrained, which must not sway the choice."""
    case = Trial(0, SPEC, request.param == "nanogpt", 1, 32, 11, 400, HIDDEN[request.param])
    model, path = untrained(case), tmp_path_factory.mktemp("bare") / "model.pt"
    model.load_state_dict(trained_weights(case, "cpu"))
    torch.save(model.state_dict(), path)
    return path, model, case.hidden


@pytest.mark.slow
def test_the_source_settles_them(bare):
    path, model, hidden = bare
    run = interp.load(path, source=SOURCE)
    assert_predicts_as(run.model(), model)
    assert all(f"{key} = {value}" in run.assumptions[0] for key, value in hidden.items())


@pytest.mark.slow
@pytest.mark.parametrize("source", [None, "symmetric:states=3,p=0.02"])
def test_with_no_source_or_another_one_they_are_asked_for(bare, source):
    path, model, hidden = bare
    with pytest.raises(InputError, match="--config") as refusal:
        interp.load(path, source=source)
    assert all(key in str(refusal.value) for key in hidden)
    assert_predicts_as(interp.load(path, source=source, config=hidden).model(), model)


def test_candidates_that_predict_alike_need_no_source(tmp_path):
    model = stock_model(d_vocab=3)
    for block in model.blocks:
        block.mlp.W_out.data.zero_()
    model.W_pos.data.zero_()
    for block in model.blocks:
        block.attn.W_O.data.zero_()
    torch.save(model.state_dict(), tmp_path / "model.pt")
    run = interp.load(tmp_path / "model.pt")
    assert "predict alike" in run.assumptions[0]
    assert_predicts_as(run.model(), model)


def test_a_key_that_a_config_leaves_out_takes_its_librarys_default(tmp_path):
    torch.save((model := stock_model(d_vocab=3)).state_dict(), tmp_path / "model.pt")
    run = interp.load(tmp_path / "model.pt", source=SOURCE, config={"n_layers": 2})
    assert "--config" not in str(run.assumptions)
    assert_predicts_as(run.model(), model)


@pytest.mark.slow
def test_a_window_that_the_config_forgets_is_noticed(tmp_path):
    window = {"use_local_attn": True, "window_size": 2, "attn_types": ["local"]}
    model = stock_model(n_layers=1, d_model=32, d_head=16, d_vocab=3, n_ctx=11, **window)
    torch.save(fit(model, model).state_dict(), path := tmp_path / "model.pt")
    with pytest.raises(InputError, match="Set window_size"):
        interp.load(path, source=SOURCE, config=STOCK_CONFIG)
    run = interp.load(path, source=SOURCE, config=STOCK_CONFIG | {"window_size": 2})
    assert_predicts_as(run.model(), model)


@pytest.mark.slow
@pytest.mark.parametrize("bos", [None, 3])
def test_a_spare_token_is_tried_as_the_bos(bos, tmp_path):
    model = stock_model(n_layers=1, d_model=32, d_head=16, d_vocab=4, n_ctx=12)
    saved = {"model": fit(model, model, bos).state_dict(), "cfg": model.cfg}
    torch.save(saved, tmp_path / "model.pt")
    assert interp.load(tmp_path, source=SOURCE, tokens=[0, 1, 2]).model().bos == bos


@pytest.mark.slow
@pytest.mark.parametrize("bos", [None, 0])
def test_a_tokenizers_bos_is_used_only_if_training_used_it(bos, tmp_path):
    save_language_model(tmp_path)
    no_dropout = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0)
    model = transformers_model(vocab_size=12, num_hidden_layers=1, hidden_size=32, **no_dropout)
    # The states are written as A, B and C: the tokens 2, 3 and 4.
    start = None if bos is None else bos - 2
    fit(model, lambda ids: model(ids + 2).logits[..., 2:5], start).save_pretrained(tmp_path)
    assert interp.load(tmp_path, source=SOURCE).model().bos == bos


def test_a_transformers_folder_with_another_head_is_refused(tmp_path):
    from transformers import GPT2ForTokenClassification

    GPT2ForTokenClassification(transformers_model().config).save_pretrained(tmp_path)
    with pytest.raises(InputError, match=r"left over: classifier.bias, classifier.weight"):
        interp.load(tmp_path, source=SOURCE).model()

import json
import re
from functools import partial
from importlib import import_module

import pandas as pd
import pytest
import torch
from transformer_lens.model_bridge import TransformerBridge

import interp
import probes
from interp.models import LensSpec
from interp.models.wide_layers import WideMLP
from probes import InputError
from tests.known import needs_model, save_language_model

SOURCE = "dirichlet:states=3"


@pytest.fixture(scope="module", params=["gpt2", "gpt_neox", "llama"])
def saved(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lm")
    return folder, save_language_model(folder, request.param)


@pytest.mark.slow
def test_states_become_tokens_after_the_bos(saved):
    folder, original = saved
    run = interp.load(f"hf:{folder}", source=SOURCE, tokens=["C", "sun", 2])
    batch = run.source.sample(4, run.length, 0)
    ids = torch.nn.functional.pad(torch.tensor([4, 10, 2])[batch.tokens], (1, 0))
    expected = original(ids).logits[:, 1:, [4, 10, 2]].log_softmax(-1).double()
    torch.testing.assert_close(run.model().log_probs(batch.tokens), expected, rtol=0, atol=1e-5)
    assert any("'C', 'sun', 'A'" in note for note in run.assumptions)


@pytest.mark.slow
def test_a_bridge_gives_the_same_results(saved):
    run = interp.load(f"hf:{saved[0]}", source=SOURCE)
    hooked, batch = run.model(), run.source.sample(8, 16, 0)
    bridge = TransformerBridge.boot_transformers(str(saved[0]), device="cpu")
    bridge = probes.Adapter(bridge, [2, 3, 4], bos=0)
    for probe in [
        probes.strategy,
        probes.reliance,
        probes.induction,
        probes.attribution,
        probes.logit_lens,
        probes.patching,
        probes.circuit,
        lambda model, batch: probes.composition(model),
        lambda model, batch: probes.token_tables(model, batch, (1, 1)),
        lambda model, batch: probes.ablation(model, "skip 0", batch),
        lambda model, batch: probes.ablation(model, ["mlp 0", "skip 1"], batch, method="resample"),
    ]:
        ours, theirs = (probe(model, batch).to_frame() for model in (hooked, bridge))
        pd.testing.assert_frame_equal(ours, theirs, atol=2e-3, rtol=1e-3)


def test_labels_that_are_tokens_are_used(tmp_path):
    save_language_model(tmp_path)
    (tmp_path / "chain.csv").write_text("sun,rain\n0.9,0.1\n0.5,0.5")
    run = interp.load(f"hf:{tmp_path}", source=f"file:{tmp_path / 'chain.csv'}")
    assert any("'sun', 'rain'" in note for note in run.assumptions)


def test_mistakes(tmp_path):
    save_language_model(tmp_path)
    for tokens, message in [(["A", "B", "A B"], "'A B' is not one token"), (["A"], "1 tokens for")]:
        with pytest.raises(InputError, match=message):
            interp.load(f"hf:{tmp_path}", source=SOURCE, tokens=tokens)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"n_embd": 2**16}))
    with pytest.raises(InputError, match="the limit is"):
        interp.load(f"hf:{tmp_path}")


def test_a_models_own_code_is_never_run(tmp_path):
    save_language_model(tmp_path)
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    custom = {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(custom))
    with pytest.raises(InputError, match="no code of its own"):
        interp.load(f"hf:{tmp_path}")
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_a_revision_is_fetched_and_its_commit_recorded(tmp_path, monkeypatch):
    commit, asked = "c0ffee" * 6 + "abcd", []
    save_language_model(tmp_path / commit)

    def download(name, revision, allow_patterns):
        asked.append((name, revision))
        return tmp_path / commit

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    report = interp.report.build("hf:lab/model@step100", SOURCE, length=8, sequences=4)
    assert asked == [("lab/model", "step100"), ("lab/model", commit)]
    assert report.findings["commit"] == commit
    assert f"hf:lab/model@{commit}" in report.html


@pytest.mark.slow
@pytest.mark.hub
def test_distilgpt2_has_induction_heads_and_the_report_says_what_it_left_out(monkeypatch):
    needs_model("distilgpt2")
    circuits = import_module("probes.causal.circuit")
    monkeypatch.setattr(circuits, "_FEWEST_SEARCHED", 2)
    monkeypatch.setattr(circuits, "_PASS_WORK", 1)
    monkeypatch.setattr(probes, "circuit", partial(probes.circuit, candidates=2))
    report = interp.report.build("hf:distilgpt2", "dirichlet:states=4", length=40, sequences=8)
    found = report.findings
    assert (len(found["heads"]), len(found["commit"])) == (72, 40)
    assert sum(head["ablation"] is not None for head in found["heads"]) == 8
    assert any("top 8 candidates" in note for note in found["assumptions"])
    assert max(head["order"] for head in found["heads"] if head["layer"] == 0) == 0
    assert max(head["order"] for head in found["heads"]) >= 1
    assert found["strategy"]["kl"]["bigram"]["value"] < found["strategy"]["kl"]["uniform"]["value"]
    assert "Every head" in report.html
    assert not found["circuit"]["minimal"]
    assert len(found["circuit"]["increase"]) == 4
    assert "Only the strongest heads" in report.html


@pytest.mark.slow
def test_a_converted_model_has_a_stock_ones_activations_and_gradients(saved):
    run = interp.load(f"hf:{saved[0]}", source=SOURCE)
    ours = run.model().model
    is_wide = isinstance(ours.blocks[0].mlp, WideMLP)
    assert is_wide == (saved[1].config.model_type != "llama")
    stock = LensSpec.of_config(ours.cfg).build()
    stock.load_state_dict(ours.state_dict())
    ids = torch.randint(12, (3, 20), generator=torch.Generator().manual_seed(0))

    def results(model):
        with torch.no_grad():
            plain = model(ids)
            cache = model.run_with_cache(ids)[1].cache_dict
            most = model.run_with_cache(
                ids, names_filter=lambda n: not re.search("scores|ln|k_pre", n)
            )
            model.set_use_split_qkv_input(True)
            split = model(ids)
            model.set_use_split_qkv_input(False)
        gradients = torch.autograd.grad(model(ids, return_type="loss"), [*model.parameters()])
        return plain, cache, most[1].cache_dict, split, gradients

    torch.testing.assert_close(results(ours), results(stock), rtol=1e-4, atol=1e-4)

import json
import pickle
import socket
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from typer.testing import CliRunner

import interp
from interp.cli.report import app
from probes import InputError
from tests.interp.importers.originals import assert_same_logits, tokens_of
from tests.known import STOCK_CONFIG, STOCK_OPTIONS, stock_model

TOKENS = tokens_of(2, 16)


def as_json(model, **changes):
    return json.dumps(model.cfg.to_dict() | {"learning_rate": 1e-3} | changes, default=str)


def opens_as(path, model, **options):
    run = interp.load(path, **options)
    assert_same_logits(run.model(), TOKENS, model(TOKENS))
    return run


@pytest.mark.parametrize("options", STOCK_OPTIONS.values(), ids=STOCK_OPTIONS)
def test_each_option_comes_back_from_a_pickled_config(options, tmp_path):
    model = stock_model(**options)
    torch.save({"model": model.state_dict(), "config": model.cfg}, tmp_path / "model.pth")
    state = torch.get_rng_state()
    run = opens_as(tmp_path / "model.pth", model, source="iid")
    assert not any("assumed" in note for note in run.assumptions)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("name", ["rotary", "rotary pairs", "rms", "no norm", "shared keys"])
def test_what_the_weights_show_need_not_be_in_the_config(name, tmp_path):
    model = stock_model(**STOCK_OPTIONS[name])
    torch.save(model.state_dict(), tmp_path / "model.pt")
    weightless = {"normalization_type": None} if name == "no norm" else {}
    opens_as(tmp_path / "model.pt", model, config=STOCK_CONFIG | weightless)


def test_an_old_full_mask_shows_a_window(tmp_path):
    model, full = stock_model(**STOCK_OPTIONS["local"]), torch.ones(16, 16).tril().bool()
    masks = {"blocks.0.attn.mask": full.triu(-2), "blocks.1.attn.mask": full}
    torch.save(model.state_dict() | masks, tmp_path / "model.pt")
    opens_as(tmp_path / "model.pt", model, config=STOCK_CONFIG)


@pytest.mark.slow
def test_what_is_assumed_is_said_in_three_places(tmp_path):
    torch.save({"model": stock_model().state_dict(), **STOCK_CONFIG}, tmp_path / "model.pt")
    page, found = tmp_path / "page.html", tmp_path / "found.json"
    arguments = [tmp_path / "model.pt", "--sequences", 8, "-o", page, "--json", found]
    result = CliRunner().invoke(app, list(map(str, arguments)))
    findings = json.loads(found.read_text())
    for place in (
        result.stderr,
        page.read_text().split("<article")[0],
        str(findings["assumptions"]),
    ):
        assert "positional_embedding_type = standard" in place
        assert "source is unknown" in place
    assert findings["step"] is None


@pytest.mark.parametrize(
    ("file", "config"),
    [
        ("model.safetensors", "config.json"),
        ("final.pt", "train_config.json"),
        ("weights.pth", "hooked_model_config.json"),
    ],
)
def test_weights_beside_json(file, config, tmp_path, monkeypatch):
    model = stock_model(**STOCK_OPTIONS["shortformer"])
    weights = {name: weight.contiguous() for name, weight in model.named_parameters()}
    (save_file if file.endswith("safetensors") else torch.save)(weights, tmp_path / file)
    remote = {"tokenizer_name": "gpt2", "trust_remote_code": True, "device": "cuda", "eps": "1e-5"}
    (tmp_path / config).write_text(as_json(model, **remote), encoding="utf-8-sig")
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("It used the network."))
    assert opens_as(tmp_path, model).model().tokenizer is None


@pytest.mark.parametrize(
    "wrap",
    [
        lambda w: {"state_dict": {f"module._orig_mod.{name}": each for name, each in w.items()}},
        lambda w: {"model": w, "optimizer": {"state": {}}, "scheduler": {}, "loss": np.ones(3)},
        lambda w: {"state_dict": {f"model.{name}": each for name, each in w.items()}},
    ],
)
def test_wrappers_and_half_precision(wrap, tmp_path):
    model = stock_model()
    with torch.no_grad():
        for weight in model.parameters():
            weight.copy_(weight.half())
    torch.save(wrap({k: w.half() for k, w in model.state_dict().items()}), tmp_path / "model.pt")
    opens_as(tmp_path / "model.pt", model, config=STOCK_CONFIG)


def rewritten(path, old, new):
    """The same file as another release or another device would have written it."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            assert not name.endswith("data.pkl") or old in content
            archive.writestr(name, content.replace(old, new) if name.endswith(".pkl") else content)


@pytest.mark.parametrize("module", ["HookedTransformerConfig", "config.HookedTransformerConfig"])
def test_the_grokking_demo_from_a_gpu(module, tmp_path):
    first, last, path = stock_model(), stock_model(), tmp_path / "grokking.pth"
    last.embed.W_E.data *= 2
    saved = {"model": last.state_dict(), "config": last.cfg, "checkpoint_epochs": [99, 199]}
    torch.save(saved | {"checkpoints": [first.state_dict(), last.state_dict()]}, path)
    rewritten(path, b"config.hooked_transformer_config", module.encode())
    rewritten(path, b"X\x03\x00\x00\x00cpu", b"X\x06\x00\x00\x00cuda:0")
    run = opens_as(path, last)
    assert run.steps == [99, 199]
    assert_same_logits(run.model(99), TOKENS, first(TOKENS))


def test_a_list_of_state_dicts_is_numbered_and_says_so(tmp_path):
    torch.save({"state_dicts": [stock_model().state_dict()] * 3}, tmp_path / "all.pt")
    run = interp.load(tmp_path / "all.pt", config=STOCK_CONFIG)
    assert run.steps == [0, 1, 2]
    assert any("numbered 0, 1, 2" in note for note in run.assumptions)


def test_a_folder_gives_the_phases_that_the_run_has(bundled, batch, tmp_path):
    steps = bundled.steps[::4]
    for step in steps:
        torch.save(as_their_code(bundled.model(step)), tmp_path / f"model_{step}.pt")
    torch.save({"state": {}}, tmp_path / "optimizer.pt")
    torch.save(as_their_code(bundled.model()), tmp_path / "model_best.pt")
    run = interp.load(tmp_path, source=bundled.source)
    assert "n_head = 1" in run.assumptions[0]
    assert run.steps == steps
    assert any("model_best.pt" in note for note in run.assumptions)
    phases = interp.timeline(run, batch[:32]).phases
    assert [phase.strategy for phase in phases] == ["uniform", "unigram", "bigram"]


def as_their_code(model):
    """Our model in the layout of Statistical Induction Heads, which has no Q, K or V biases."""
    own = dict(model.named_parameters())
    weights = {"wte.weight": own["embed.W_E"], "lm_head.weight": own["unembed.W_U"].T}
    weights |= {"lm_head.bias": own["unembed.b_U"]}
    weights |= {"ln_f.weight": own["ln_final.w"], "ln_f.bias": own["ln_final.b"]}
    for layer, block in enumerate(model.blocks):
        attn, name = block.attn, f"layers.{layer}"
        shift = torch.linalg.solve(attn.W_Q[0].T, attn.b_Q[0])
        weights |= {f"{name}.{kind}.weight": getattr(attn, f"W_{kind}")[0].T for kind in "QKV"}
        weights |= {
            f"{name}.ln.weight": block.ln1.w,
            f"{name}.ln.bias": block.ln1.b + shift,
            f"{name}.c_proj.weight": attn.W_O[0].T,
            f"{name}.c_proj.bias": attn.b_O + (attn.b_V[0] - shift @ attn.W_V[0]) @ attn.W_O[0],
            f"{name}.wpe.weight": torch.nn.functional.pad(attn.W_rel_K[:, 0], (0, 0, 0, 1)),
        }
    return weights


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a_1.pt", "b_1.pt"], "both step 1"),
        (["seed1_10.pt", "seed2_20.pt"], "step is unclear"),
        (["best.pt", "last.pt"], "give no steps"),
    ],
)
def test_a_folder_whose_steps_are_unclear(names, message, tmp_path):
    for name in names:
        torch.save(stock_model().state_dict(), tmp_path / name)
    with pytest.raises(InputError, match=message):
        interp.load(tmp_path)


def test_two_models_in_one_folder(tmp_path):
    torch.save(stock_model(n_layers=1).state_dict(), tmp_path / "model_1.pt")
    torch.save(stock_model().state_dict(), tmp_path / "model_2.pt")
    with pytest.raises(InputError, match=r"model_1.pt and .*model_2.pt are different models"):
        interp.load(tmp_path, config=STOCK_CONFIG).model(1)


def test_a_leftover_weight_is_named(tmp_path):
    torch.save(stock_model().state_dict() | {"adapter.W": torch.ones(2)}, tmp_path / "model.pt")
    with pytest.raises(InputError, match=r"adapter.W is left over"):
        interp.load(tmp_path / "model.pt").model()


@pytest.mark.parametrize(
    "save", [torch.save, lambda what, to: to.write_bytes(pickle.dumps(what, 2))]
)
def test_code_in_a_file_is_named_and_never_run(save, tmp_path):
    class Toucher:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    save({"model": stock_model().state_dict(), "extra": Toucher()}, tmp_path / "model.pt")
    with pytest.raises(InputError, match="could run code"):
        interp.load(tmp_path / "model.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"d_model": 10**9}, "another model's config"),
        ({"num_experts": 10**9, "experts_per_token": 1}, "the limit is"),
        ({"num_experts": 10**6, "experts_per_token": 1}, "its config declares"),
        ({"n_ctx": 10**12}, "the limit is"),
        ({"eps": "small"}, "must be a number"),
        ({"rotary_dim": 10**12}, "must not exceed"),
        ({"positional_embedding_type": "rope"}, "not one of"),
    ],
)
def test_a_config_that_is_huge_or_wrong_is_refused(config, message, tmp_path):
    torch.save(stock_model(**STOCK_OPTIONS["rotary"]).state_dict(), tmp_path / "model.pt")
    with pytest.raises(InputError, match=message):
        interp.load(tmp_path / "model.pt", config=config).model()


def test_a_small_file_cannot_declare_a_huge_tensor(tmp_path):
    weights = stock_model().state_dict() | {"embed.W_E": torch.ones(1).expand(10**8, 8)}
    torch.save(weights, tmp_path / "model.pt")
    with pytest.raises(InputError, match="not that many numbers"):
        interp.load(tmp_path / "model.pt")


def test_findings_never_replace_a_config(tmp_path):
    torch.save(stock_model().state_dict(), tmp_path / "model.pt")
    for name in ("model.json", "config.json"):
        (tmp_path / name).write_text("{}")
        arguments = [tmp_path / "model.pt", "-o", tmp_path / "r.html", "--json", tmp_path / name]
        assert CliRunner().invoke(app, list(map(str, arguments))).exit_code == 2
        assert (tmp_path / name).read_text() == "{}"


def test_a_truncated_file(tmp_path):
    torch.save(stock_model().state_dict(), path := tmp_path / "model.pt")
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(InputError, match=r"model.pt is truncated"):
        interp.load(path)

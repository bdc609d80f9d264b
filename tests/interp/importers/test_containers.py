"""What people save around their weights."""

import json
import subprocess
import sys
from collections import defaultdict, deque
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import interp
from probes import InputError
from tests.interp.importers.originals import assert_same_logits, tokens_of
from tests.known import STOCK_CONFIG, stock_model

TOKENS = tokens_of(2, 16)
# The weights show neither option, so the logits agree only if the config was found.
HIDDEN_OPTIONS = {"positional_embedding_type": "shortformer", "act_fn": "gelu"}


@pytest.mark.filterwarnings("ignore")
def test_a_lightning_checkpoint_with_a_config_object(tmp_path):
    import pytorch_lightning as lightning

    class Learner(lightning.LightningModule):
        def __init__(self, settings, rate):
            super().__init__()
            self.save_hyperparameters()
            self.backbone = stock_model(**HIDDEN_OPTIONS)

        def training_step(self, tokens):
            return self.backbone(tokens, return_type="loss")

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), self.hparams.rate)

    learner = Learner(stock_model(**HIDDEN_OPTIONS).cfg, 0.01)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(accelerator="cpu", max_steps=3, default_root_dir=tmp_path, **quiet)
    trainer.fit(learner, torch.utils.data.DataLoader(TOKENS))
    run = interp.load(tmp_path, source="iid")
    assert run.steps == [3]
    assert not any("assumed" in note for note in run.assumptions)
    assert_same_logits(run.model(), TOKENS, learner.backbone(TOKENS))


@pytest.mark.parametrize(
    "around",
    [
        {"arch": HIDDEN_OPTIONS},
        {"model": HIDDEN_OPTIONS},
        {"meta": {"net": HIDDEN_OPTIONS}, "optimiser": {"eps": 0.5}},
        {"arch": json.dumps(HIDDEN_OPTIONS)},
        {"args": {"lr": 0.1}, "hparams": HIDDEN_OPTIONS},
    ],
)
def test_a_config_is_read_under_any_key(around, tmp_path):
    model = stock_model(**HIDDEN_OPTIONS)
    torch.save({"state_dict": model.state_dict()} | around, tmp_path / "model.pt")
    assert_same_logits(interp.load(tmp_path).model(), TOKENS, model(TOKENS))


def test_of_two_configs_that_differ_neither_is_guessed_to_be_the_models(tmp_path):
    configs = {"teacher": {"act_fn": "silu"}, "student": HIDDEN_OPTIONS}
    weights = stock_model(**HIDDEN_OPTIONS).state_dict()
    torch.save({"state_dict": weights} | configs, tmp_path / "model.pt")
    with pytest.raises(InputError, match="Set act_fn"):
        interp.load(tmp_path)


def test_of_two_networks_the_user_names_one(tmp_path):
    pair = torch.nn.ModuleDict({"student": stock_model(), "teacher": stock_model(n_layers=1)})
    torch.save({"state_dict": pair.state_dict()}, path := tmp_path / "last.ckpt")
    with pytest.raises(InputError, match=r'other weights: teacher.*prefix = "student."'):
        interp.load(path)
    with pytest.raises(InputError, match=r"no network under 'pupil.'"):
        interp.load(path, config={"prefix": "pupil"})
    for name, model in pair.items():
        run = interp.load(path, config={"prefix": name} | STOCK_CONFIG)
        assert_same_logits(run.model(), TOKENS, model(TOKENS))


def test_a_layer_after_the_network_is_not_dropped(tmp_path):
    holder = torch.nn.ModuleDict({"net": stock_model(), "head": torch.nn.Linear(2, 2)})
    torch.save({"state_dict": holder.state_dict()}, tmp_path / "last.ckpt")
    with pytest.raises(InputError, match=r"other weights: head.weight"):
        interp.load(tmp_path)


def test_harmless_extras(tmp_path):
    extras = {
        "saved": datetime.now(UTC),
        "took": timedelta(seconds=3),
        "torch": torch.__version__,
        "losses": deque([0.7, 0.6], maxlen=5),
        "log": defaultdict(list, loss=[0.7]),
        "folder": Path("runs"),
        "device": torch.device("cpu"),
        "seen": {1, 2},
        "steps_run": range(3),
    }
    model = stock_model()
    torch.save({"model": model.state_dict()} | extras, tmp_path / "model.pt")
    run = interp.load(tmp_path, config=STOCK_CONFIG)
    assert_same_logits(run.model(), TOKENS, model(TOKENS))


def test_a_harmless_name_does_not_let_code_run(tmp_path, monkeypatch):
    class Disguised:
        def __reduce__(self):
            return subprocess.runConfig, ([sys.executable, "-c", "open('ran', 'w')"],)

    def run(command):
        subprocess.run(command, check=True)

    run.__module__, run.__qualname__ = "subprocess", "runConfig"
    monkeypatch.setattr(subprocess, "runConfig", run, raising=False)
    monkeypatch.chdir(tmp_path)
    torch.save({"model": stock_model().state_dict(), "extra": Disguised()}, "model.pt")
    assert interp.load("model.pt", config=STOCK_CONFIG).states == 2
    assert not Path("ran").exists()


@pytest.mark.parametrize("save", [torch.save, save_file])
def test_files_without_a_suffix(save, tmp_path):
    early, late = stock_model(), stock_model()
    late.embed.W_E.data *= 2
    for step, model in {0: early, 20: late}.items():
        weights = {name: weight.contiguous() for name, weight in model.named_parameters()}
        save(weights, tmp_path / f"model_{step}")
    (tmp_path / "LICENSE").write_text("MIT")
    (tmp_path / "config.json").write_text(json.dumps({"act_fn": "relu"}))
    run = interp.load(tmp_path)
    assert run.steps == [0, 20]
    assert_same_logits(run.model(0), TOKENS, early(TOKENS))
    assert_same_logits(interp.load(tmp_path / "model_20").model(), TOKENS, late(TOKENS))

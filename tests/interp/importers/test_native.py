"""TransformerLens's native bridge: from a file, in memory and through `Recorder`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

import interp
from probes import InputError
from tests.every_probe import MECHANISTIC, assert_same_frames, comparable
from tests.interp.importers.originals import assert_same_logits, tokens_of
from tests.known import transformers_model
from tests.native import OPTIONS, native_bridge

ROOT = Path(__file__).parents[3]
TOKENS = tokens_of(2, 16)
BATCH = interp.source("dirichlet").sample(16, 16, 0)


@pytest.mark.slow
@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_each_option_comes_back_from_a_file_and_from_the_recorder(options, tmp_path):
    bridge = native_bridge(**options)
    torch.save({"model": bridge.state_dict(), "cfg": bridge.cfg}, tmp_path / "model.pt")
    interp.Recorder(tmp_path / "run", "iid").save(bridge, 3)
    for path in (tmp_path / "model.pt", tmp_path / "run"):
        run = interp.load(path, source="iid")
        assert not any("assumed" in note for note in run.assumptions)
        assert_same_logits(run.model(), TOKENS, bridge(TOKENS))


def test_bare_weights_ask_for_what_they_do_not_give(tmp_path):
    bridge, path = native_bridge(), tmp_path / "model.pt"
    torch.save(bridge.state_dict(), path)
    with pytest.raises(InputError, match="Set n_heads"):
        interp.load(path)
    for config in ({"n_heads": 2}, {"d_head": 4}):
        assert_same_logits(interp.load(path, config=config).model(), TOKENS, bridge(TOKENS))


def test_a_bridge_inside_another_module(tmp_path):
    holder = torch.nn.ModuleDict({"net": (bridge := native_bridge())})
    torch.save({"state_dict": holder.state_dict(), "cfg": bridge.cfg}, tmp_path / "last.ckpt")
    assert_same_logits(interp.load(tmp_path).model(), TOKENS, bridge(TOKENS))


def test_what_cannot_be_converted_is_refused(tmp_path):
    from transformer_lens.model_bridge.sources import build_bridge_from_module

    llama = transformers_model("llama")
    other = build_bridge_from_module(llama, "LlamaForCausalLM", hf_config=llama.config)
    scaled = {"rope_scaling": {"type": "linear", "factor": 2}}
    for bridge, config, message in [
        (other, None, "not a native one"),
        (native_bridge(**OPTIONS["rotary"]), scaled, "rope_scaling"),
    ]:
        torch.save(bridge.state_dict(), tmp_path / "model.pt")
        with pytest.raises(InputError, match=message):
            interp.load(tmp_path / "model.pt", config=config)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["default", "rotary", "gated rms", "no norm", "weightless norm"])
def test_in_memory_every_probe_agrees_with_the_conversion(name, tmp_path):
    interp.Recorder(tmp_path, "iid").save(bridge := native_bridge(**OPTIONS[name]), 0)
    converted = interp.load(tmp_path).model()
    # A conversion has more biases to vary, and there may be no MLP to resample.
    for probe in MECHANISTIC.keys() - {"landscape", "resampling"}:
        assert_same_frames(*(MECHANISTIC[probe](model, BATCH) for model in (bridge, converted)))


@pytest.mark.slow
@pytest.mark.lens4
def test_under_transformer_lens_4(tmp_path):
    if not (apart := ROOT / ".venv" / "lens-4").is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Run make test to install it.")
    environment = os.environ | {"PYTHONPATH": str(apart)}
    command = [sys.executable, "-m", "tests.under_lens_4", tmp_path]
    subprocess.run(command, cwd=ROOT, env=environment, check=True)
    for folder in tmp_path.iterdir():
        for path in (folder / "model.pt", folder / "run"):
            assert_same_logits(interp.load(path).model(), TOKENS, torch.load(folder / "logits.pt"))
    assert len(list(tmp_path.iterdir())) == len(OPTIONS) + 2
    folder = tmp_path / "default"
    converted = interp.load(folder / "run").model()
    for name in MECHANISTIC.keys() - {"landscape"}:
        ours, theirs = (
            comparable(MECHANISTIC[name](converted, BATCH)),
            pd.read_pickle(folder / name),
        )
        pd.testing.assert_frame_equal(ours, theirs, atol=2e-3, rtol=2e-3)
    theirs = json.loads((folder / "findings.json").read_text())
    ours = interp.report.build(converted, BATCH).findings
    assert theirs["circuit"]["edges"] == ours["circuit"]["edges"]
    assert theirs["loss"] == pytest.approx(ours["loss"], abs=1e-5)

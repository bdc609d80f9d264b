"""A damaged file gives a message, or the very weights that were saved."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open

import interp
from interp.runs.tensor_files import read_tensors
from probes import InputError
from tests.known import TINY, stock_model


def with_a_bit_flipped(path, count):
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    for at in rng.choice(len(whole), count, replace=False):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << rng.integers(8)]) + whole[at + 1 :])
        yield path


def refusals(path, count):
    saved, messages = interp.load(path).model().state_dict(), []
    for damaged in with_a_bit_flipped(path, count):
        try:
            loaded = interp.load(damaged).model().state_dict()
        except InputError as error:
            messages.append(str(error))
        else:
            torch.testing.assert_close(loaded, saved, rtol=0, atol=0)
    return messages


def test_a_checkpoint(tiny_run, tmp_path):
    path = Path(shutil.copy(sorted(tiny_run.path.glob("checkpoints/*"))[-1], tmp_path))
    messages = refusals(path, 300)
    assert len(messages) > 280
    assert any("do not match their checksum" in each for each in messages)
    assert all(path.name in each for each in messages)


def test_a_pt_file(tmp_path):
    model = stock_model(n_layers=1, d_model=32)
    torch.save({"cfg": model.cfg.to_dict(), "model": model.state_dict()}, tmp_path / "model.pt")
    assert sum("fails its CRC check" in each for each in refusals(tmp_path / "model.pt", 60)) > 40


def test_a_resume_file(tmp_path):
    def stop(record):
        if record["step"] > 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interp.train(TINY, tmp_path, callback=stop, progress=False)
    content = bytearray((path := tmp_path / "resume.safetensors").read_bytes())
    content[-4] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"resume.safetensors is damaged"):
        interp.train(TINY, tmp_path, progress=False)


def test_the_library_still_reads_our_files(tiny_run):
    path = sorted(tiny_run.path.glob("checkpoints/*"))[-1]
    tensors, header = read_tensors(path)
    with safe_open(path, framework="pt") as file:
        assert file.metadata()["markov-interp"] == header
        assert torch.equal(file.get_tensor("embed.W_E"), tensors["embed.W_E"])


@pytest.mark.parametrize("key", ["n_layers", "d_model", "n_heads", "n_ctx", "eps", "d_vocab"])
def test_true_in_a_checkpoints_config(key, tmp_path):
    model = stock_model(n_layers=1)
    config = model.cfg.to_dict() | {key: True}
    torch.save({"cfg": config, "model": model.state_dict()}, tmp_path / "model.pt")
    with pytest.raises(InputError, match=f"{key}.*(true|True)"):
        interp.load(tmp_path / "model.pt").model()


@pytest.mark.parametrize("key", ["layers", "steps", "length", "learning_rate", "source.alpha"])
def test_true_in_a_recipe(key, tmp_path):
    with pytest.raises(InputError, match=f"{key.split('.')[-1]}.*(true|True)"):
        interp.train(TINY, tmp_path, overrides={key: True}, progress=False)


def test_deep_nesting(tiny_run, tmp_path):
    deep = "[" * 100_000 + "]" * 100_000
    (tmp_path / "r.toml").write_text(f"length = {deep}")
    (tmp_path / "m.json").write_text(deep)
    (tiny_run.path / "run.json").write_text(deep)
    for act in (
        lambda: interp.train(tmp_path / "r.toml", tmp_path / "out"),
        lambda: interp.source(f"file:{tmp_path / 'm.json'}"),
        lambda: interp.source(f"chain:kernel={deep}"),
        lambda: interp.load(tiny_run.path),
    ):
        with pytest.raises(InputError, match=r"TOML|JSON|brackets"):
            act()


def test_a_run_resumes_though_a_release_worded_its_notes_otherwise(tmp_path):
    (tmp_path / "P.csv").write_text("0.33,0.33,0.33\n0.17,0.17,0.67\n0.5,0.25,0.25")
    options = {"source": f"file:{tmp_path / 'P.csv'}", "progress": False}
    manifest = interp.train(TINY, tmp_path / "run", **options).path / "run.json"
    stored = json.loads(manifest.read_text())
    assert stored["source"]["remarks"]
    stored["source"]["remarks"] = ["Other words."]
    shutil.rmtree(tmp_path / "run")
    manifest.parent.mkdir()
    manifest.write_text(json.dumps(stored))
    assert interp.train(TINY, tmp_path / "run", **options).steps[-1] == 12

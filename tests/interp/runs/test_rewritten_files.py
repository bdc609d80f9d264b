"""An open run never changes, whatever happens to its files."""

import json
import pickle
import shutil
from dataclasses import FrozenInstanceError

import pytest
import torch
from safetensors.torch import save_file

import interp
import probes
from interp.support import snapshots
from probes import InputError
from tests.interp.importers.originals import tokens_of
from tests.known import STOCK_CONFIG, stock_model, transformers_model

TOKENS = tokens_of(2, 8)


def weights(seed):
    return {
        k: w.detach().contiguous() + 0.1 * seed * w for k, w in stock_model().named_parameters()
    }


def series(save, suffix):
    def write(folder, seed):
        folder.mkdir(exist_ok=True)
        (folder / "config.json").write_text(json.dumps(STOCK_CONFIG))
        for step in (1, 2):
            save(weights(seed + step), folder / f"model_{step}{suffix}")

    return write


def recorded(folder, seed):
    shutil.rmtree(folder, ignore_errors=True)
    (model := stock_model()).load_state_dict(weights(seed), strict=False)
    interp.Recorder(folder, "iid").save(model, 1)


WRITERS = {
    "torch": series(torch.save, ".pt"),
    "safetensors": series(save_file, ".safetensors"),
    "transformers": lambda to, seed: transformers_model(seed=seed, vocab_size=2).save_pretrained(
        to
    ),
    "ours": recorded,
}


def predictions(model):
    return probes.Adapter(model).log_probs(TOKENS)


@pytest.mark.slow
@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_a_run_outlives_its_files(write, tmp_path):
    write(folder := tmp_path / "run", 0)
    run, twin = interp.load(folder), interp.load(folder)
    expected = [predictions(model) for _, model in twin.checkpoints()]
    write(folder, 5)
    assert not torch.equal(predictions(interp.load(folder).model()), expected[-1])
    for _ in ("rewritten", "emptied"):
        for (_, model), before in zip(run.checkpoints(), expected, strict=True):
            assert torch.equal(predictions(model), before)
        for path in folder.rglob("*.*"):
            path.write_bytes(b"")


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_a_run_too_large_to_hold_says_that_its_file_changed(write, tmp_path, monkeypatch):
    monkeypatch.setattr(snapshots, "HELD_BYTES", 0)
    write(folder := tmp_path / "run", 0)
    run = interp.load(folder)
    before = predictions(model := run.model(run.steps[0]))
    write(folder, 5)
    assert torch.equal(predictions(model), before)
    with pytest.raises(InputError, match="rewritten or removed after the run was opened"):
        run.model(run.steps[0])


def test_a_run_cannot_be_changed_and_can_be_sent_to_a_worker(tiny_run):
    for name in ("source", "path", "steps", "length"):
        with pytest.raises(FrozenInstanceError):
            setattr(tiny_run, name, None)
    tiny_run.config["model"].clear()
    tiny_run.steps.clear()
    copy = pickle.loads(pickle.dumps(tiny_run))
    assert (copy.steps[-1], copy.config["model"]["states"]) == (12, 2)
    assert torch.equal(copy.model().W_E, tiny_run.model().W_E)

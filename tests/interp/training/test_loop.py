import errno
import os
import subprocess
import sys
import time
from functools import partial

import pytest
import torch

import interp
from interp.runs.folder import read_manifest, writing
from interp.support.files import write_atomically
from interp.training import journal
from probes import InputError
from tests.known import TINY, contents

train = partial(interp.train, TINY, progress=False)


def test_the_same_seed_gives_the_same_run_and_another_does_not(tiny_run, tmp_path):
    before = torch.get_rng_state()
    train(tmp_path / "again")
    assert contents(tmp_path / "again") == contents(tiny_run.path)
    assert not torch.equal(train(tmp_path / "other", seed=1).model().W_E, tiny_run.model().W_E)
    assert torch.equal(torch.get_rng_state(), before)


def test_progress_shows_the_loss_beside_the_floor(tmp_path, capsys):
    run = train(tmp_path, source="binary:p=0.2,q=0.3", progress=True)
    assert "step 12/12: loss 0." in (shown := capsys.readouterr().err)
    assert "Bayes floor 0.54" in shown
    assert run.metrics["step"].tolist() == run.steps


@pytest.mark.slow
@pytest.mark.parametrize("writes", range(13))
def test_a_disk_that_fills_at_any_write_loses_nothing(writes, tiny_run, tmp_path, monkeypatch):
    allowed = iter(range(writes))

    def fsync(descriptor):
        if next(allowed, None) is None:
            os.ftruncate(descriptor, 5)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    folder = tmp_path / "full"
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(InputError, match="No space left"):
            train(folder)
    if writes > 1:
        assert list(interp.load(folder).checkpoints())
    train(folder)
    assert contents(folder) == contents(tiny_run.path)


@pytest.mark.slow
def test_many_checkpoints_rewrite_few_rows_and_still_resume(tmp_path, monkeypatch):
    def stop(record):
        if record["step"] == 37:
            raise KeyboardInterrupt

    def count_rows(path, content):
        rows.append(content.count(b"\n") - 1)
        write_atomically(path, content)

    rows, options = [], {"steps": 59, "overrides": {"checkpoints": 60}}
    expected = train(tmp_path / "often", **options)
    monkeypatch.setattr(journal, "_ROWS_A_CHECKPOINT", 4)
    monkeypatch.setattr(journal, "write_atomically", count_rows)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "seldom", callback=stop, **options)
    train(tmp_path / "seldom", **options)
    assert contents(tmp_path / "seldom") == contents(expected.path)
    assert sum(rows) <= (4 + 1) * 60


@pytest.mark.slow
def test_a_killed_run_opens_and_resumes_to_the_same_weights(tmp_path):
    folder, whole = tmp_path / "killed", tmp_path / "whole"
    command = [sys.executable, "-m", "interp", "train", "skip", "--steps", "400", "--out", folder]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            while len(list(folder.glob("checkpoints/step-*"))) < 8 and process.poll() is None:
                time.sleep(0.005)
        finally:
            process.kill()
    assert 0 < max(step for step, _ in interp.load(folder).checkpoints()) < 400
    for out in (folder, whole):
        interp.train("skip", out, steps=400, progress=False)
    assert contents(folder) == contents(whole)


@pytest.mark.parametrize(
    ("change", "named"),
    [({"seed": 1}, "seed"), ({"steps": 20}, "training.steps"), ({"source": "iid"}, "source.kind")],
)
def test_a_different_recipe_never_overwrites(change, named, tiny_run):
    before = contents(tiny_run.path)
    with pytest.raises(InputError, match=f"different run.*{named}"):
        train(tiny_run.path, **change)
    assert contents(tiny_run.path) == before


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(InputError, match="holds other files"):
        train(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_a_second_writer_is_refused(tiny_run):
    with (
        writing(tiny_run.path, read_manifest(tiny_run.path)),
        pytest.raises(InputError, match="Another"),
    ):
        train(tiny_run.path)


@pytest.mark.parametrize("rate", [1e3, 1e30])
def test_divergence_stops_and_keeps_sound_checkpoints(rate, tmp_path):
    with pytest.raises(InputError, match="diverged at step"):
        train(tmp_path, overrides={"learning_rate": rate})
    assert interp.load(tmp_path).model().W_E.isfinite().all()


def test_training_further_keeps_the_history_and_the_parent(tiny_run, tmp_path):
    before = contents(tiny_run.path)
    more = train(tmp_path / "more", start_from=tiny_run.path, steps=5)
    assert (more.steps[:4], more.steps[-1]) == (tiny_run.steps, 17)
    assert torch.equal(more.model(12).W_E, tiny_run.model().W_E)
    assert not torch.equal(more.model().W_E, tiny_run.model().W_E)
    with pytest.raises(InputError, match="width"):
        train(tmp_path / "wider", start_from=tiny_run, overrides={"width": 8})
    with pytest.raises(InputError, match="new folder"):
        train(tiny_run.path, start_from=tiny_run)
    assert contents(tiny_run.path) == before


def test_a_missing_gpu_is_named(tmp_path):
    with pytest.raises(InputError, match="no cuda:99 device"):
        train(tmp_path, device="cuda:99")

"""Shared machines: read-only installs, limits on memory, and file systems without flock."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import interp
from interp.cli.commands import app
from interp.runs import folder
from interp.training import loop
from probes import InputError
from tests.known import TINY

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_nothing_can_be_written_beside_the_code_or_in_home(tmp_path):
    # Permissions do not stop root, but a file in the place of each folder does.
    for package in ("interp", "probes"):
        shutil.copytree(ROOT / package, tmp_path / package, ignore=lambda *_: ["__pycache__"])
    for code in tmp_path.rglob("__init__.py"):
        (code.parent / "__pycache__").touch()
    (home := tmp_path / "home").touch()
    kept = {key: value for key, value in os.environ.items() if not key.startswith(("XDG", "NUMBA"))}
    script = (
        "import interp, interp.training.backends.cpu; print(interp.__file__);"
        "print(interp.source('dirichlet').sample(2, 5).tokens.tolist())"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, env=kept | {"HOME": str(home)}, text=True
    )
    assert printed.splitlines() == [
        str(tmp_path / "interp" / "__init__.py"),
        str(interp.source("dirichlet").sample(2, 5).tokens.tolist()),
    ]


@pytest.mark.parametrize("allocate", [np.empty, torch.empty, bytearray])
def test_an_allocation_that_fails_gets_a_message(allocate, monkeypatch, tmp_path):
    monkeypatch.setattr(loop, "_bayes_floor", lambda _: allocate(2**58))
    result = CliRunner().invoke(app, ["train", "skip", "--out", str(tmp_path)])
    assert result.exit_code == 2
    assert "error: There is not enough memory" in result.stderr


@pytest.mark.parametrize("answer", ["ENOSYS", "ENOLCK", "EOPNOTSUPP"])
def test_without_flock_the_file_is_the_lock_and_the_message_names_it(answer, monkeypatch, tmp_path):
    fcntl = pytest.importorskip("fcntl")

    def unsupported(*_):
        raise OSError(getattr(errno, answer), answer)

    with folder.locked(tmp_path), pytest.raises(InputError, match=r"another folder\.$"):
        interp.train(TINY, tmp_path, progress=False)
    monkeypatch.setattr(fcntl, "flock", unsupported)
    (tmp_path / ".lock").write_text("1\nanother-node\n")
    with pytest.raises(InputError, match=f"no flock.*remove {tmp_path / '.lock'}"):
        interp.train(TINY, tmp_path, progress=False)
    (tmp_path / ".lock").unlink()
    with folder.locked(tmp_path), pytest.raises(InputError, match="Another process"):
        interp.train(TINY, tmp_path, progress=False)
    assert interp.train(TINY, tmp_path, progress=False).steps[-1] == 12

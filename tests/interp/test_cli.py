import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import interp
from interp.cli.commands import app

ROOT = Path(__file__).parents[2]


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True, **options)


@pytest.mark.parametrize("module", ["interp", "interp.report"])
def test_help_imports_nothing_heavy(module):
    result = python("-X", "importtime", "-m", module, "--help")
    assert "Usage: python -m interp" in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "pandas", "transformer_lens"}


def test_train_takes_its_flags(tmp_path):
    flags = ["--seed", "3", "--steps", "2", "--set", "length=8", "--set", "source.p=0.1"]
    result = CliRunner().invoke(app, ["train", "skip", "--out", str(tmp_path), *flags])
    assert (result.exit_code, result.stdout) == (0, "")
    run = interp.load(tmp_path)
    assert (run.config["seed"], run.steps[-1], run.length, run.source.p) == (3, 2, 8, 0.1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["bigrm"], "Did you mean 'bigram'"),
        (["skip", "--set", "layer=1"], "Did you mean 'layers'"),
        (["skip", "--set", "layers"], "KEY=VALUE"),
        (["skip", "--set", "source.p=1.5"], "p = 1.5"),
        (["skip", "--steps", "0"], "steps = 0"),
    ],
)
def test_a_mistake_exits_with_2(arguments, message, tmp_path):
    result = CliRunner().invoke(app, ["train", *arguments, "--out", str(tmp_path / "run")])
    assert result.exit_code == 2
    assert message in result.stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_the_wheel_reports_away_from_the_checkout(tmp_path):
    python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), site := tmp_path / "site", "zip")
    assert python("-c", "import interp; print(interp.__file__)", cwd=site).stdout.startswith(
        str(site)
    )
    few = ["--sequences", 16, "--length", 48]
    assert "closest to bigram" in python("-m", "interp.report", *few, cwd=site).stdout
    assert (site / "interp" / "data" / "recipes" / "skip.toml").exists()

"""Whole commands, each from the start of Python to its exit, against one another."""

import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import pandas as pd

import interp

_ROUNDS = 3
_RUNS: dict[str, dict[str, Any]] = {
    "4 layers of 12 heads": {"layers": 4, "heads": 12, "width": 48},
    "500 checkpoints": {"checkpoints": 500},
    "length 2048": {"length": 2048, "batch": 4, "steps": 400, "checkpoints": 2},
}


@cache
def _scratch() -> TemporaryDirectory[str]:
    return TemporaryDirectory()


def _seconds(*commands: Sequence[str]) -> float:
    """Until the last of them ends. They all start at once."""
    start, quiet = perf_counter(), subprocess.DEVNULL
    started = [
        subprocess.Popen([sys.executable, *each], stdout=quiet, stderr=quiet) for each in commands
    ]
    statuses = [process.wait() for process in started]
    if any(statuses):
        raise RuntimeError(f"One of {commands} failed.")
    return perf_counter() - start


def _report(name: str, *arguments: str) -> list[str]:
    return ["-m", "interp.report", *arguments, "-o", str(Path(_scratch().name, f"{name}.html"))]


def report_table() -> pd.DataFrame:
    contenders = {
        "import transformer_lens": [["-c", "import transformer_lens"]],
        "default report": [_report("one")],
        "two side by side": [_report("one"), _report("two")],
    }
    # Once unmeasured, so that the compiled routines and the libraries are cached.
    _seconds(_report("one"))
    rounds = [{name: _seconds(*each) for name, each in contenders.items()} for _ in range(_ROUNDS)]
    seconds = {name: median(each[name] for each in rounds) for name in contenders}
    for name, overrides in _RUNS.items():
        folder = Path(_scratch().name, name)
        interp.train("bigram", folder, overrides=overrides, progress=False)
        seconds[name] = _seconds(_report("one", str(folder)))
    table = pd.DataFrame({"seconds": seconds})
    table["/ import"] = table["seconds"] / seconds["import transformer_lens"]
    table["/ default"] = table["seconds"] / seconds["default report"]
    return table


def checkpoints_table() -> pd.DataFrame:
    """The same 2,000 steps of `skip` each time. Linear growth adds as much for each checkpoint."""

    def seconds_with(checkpoints: int) -> float:
        with TemporaryDirectory() as folder:
            start, overrides = perf_counter(), {"checkpoints": checkpoints, "batch": 8}
            interp.train("skip", folder, steps=2000, overrides=overrides, progress=False)
            return perf_counter() - start

    seconds_with(2)
    table = pd.DataFrame({"seconds": {count: seconds_with(count) for count in (2, 200, 2000)}})
    added = table["seconds"] - table["seconds"][2]
    table["added ms a checkpoint"] = 1000 * added / table.index
    table["/ 200"] = table["seconds"] / table["seconds"][200]
    return table.rename(index="{} checkpoints".format)

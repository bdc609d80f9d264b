"""Whole commands, each from the start of Python to its exit, against one another."""

import sys
from collections.abc import Sequence
from statistics import median
from subprocess import DEVNULL, Popen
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


def _seconds(*commands: Sequence[str]) -> float:
    """Start the commands at once, and time them until the last one ends."""
    start = perf_counter()
    started = [Popen([sys.executable, *each], stdout=DEVNULL, stderr=DEVNULL) for each in commands]
    statuses = [process.wait() for process in started]
    if any(statuses):
        raise RuntimeError(f"One of {commands} failed.")
    return perf_counter() - start


def report_table() -> pd.DataFrame:
    """Seconds for a report on several runs, against an import and against the default report."""
    with TemporaryDirectory() as scratch:
        one = ["-m", "interp.report", "-o", f"{scratch}/one.html"]
        two = ["-m", "interp.report", "-o", f"{scratch}/two.html"]
        importing = ["-c", "import transformer_lens"]
        commands = {
            "import transformer_lens": [importing],
            "two imports side by side": [importing, importing],
            "default report": [one],
            "two side by side": [one, two],
        }
        # Once unmeasured, so that the compiled routines and the libraries are cached.
        _seconds(one)
        rounds = [{key: _seconds(*each) for key, each in commands.items()} for _ in range(_ROUNDS)]
        seconds = {name: median(each[name] for each in rounds) for name in commands}
        for name, overrides in _RUNS.items():
            run = interp.train("bigram", f"{scratch}/{name}", overrides=overrides, progress=False)
            seconds[name] = _seconds([*one, str(run.path)])
    table = pd.DataFrame({"seconds": seconds})
    table["/ import"] = table["seconds"] / seconds["import transformer_lens"]
    table["/ default"] = table["seconds"] / seconds["default report"]
    return table


def checkpoints_table() -> pd.DataFrame:
    """Seconds for 2,000 steps of `skip` by its checkpoints, each of which should add as much."""

    def seconds_with(checkpoints: int) -> float:
        with TemporaryDirectory() as folder:
            overrides = {"checkpoints": checkpoints, "batch": 8}
            start = perf_counter()
            interp.train("skip", folder, steps=2000, overrides=overrides, progress=False)
            return perf_counter() - start

    seconds_with(2)
    table = pd.DataFrame({"seconds": {count: seconds_with(count) for count in (2, 200, 2000)}})
    added = table["seconds"] - table["seconds"][2]
    table["added ms a checkpoint"] = 1000 * added / table.index
    table["/ 200"] = table["seconds"] / table["seconds"][200]
    return table.rename(index="{} checkpoints".format)

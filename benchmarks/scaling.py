"""Peak memory, in training and in a report on GPT-2. Each has a process of its own."""

import json
import resource
import runpy
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout, suppress
from io import StringIO
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import pandas as pd


def _peak_megabytes() -> float:
    status = Path("/proc/self/status")
    if status.exists():
        # On Linux, getrusage would include the peak of the process that started this one.
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1024
    units_a_megabyte = 2**20 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / units_a_megabyte


def _alone(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _training_memory(length: int) -> dict[str, float]:
    from benchmarks.speed import tuned_step, workload

    # Imports and compiled code are not the memory of training.
    tuned_step(workload("long", {"length": 16}))()
    before = _peak_megabytes()
    step = tuned_step(workload("long", {"length": length}))
    for _ in range(3):
        step()
    return {"added MB": _peak_megabytes() - before, "process MB": _peak_megabytes()}


def training_memory_table() -> pd.DataFrame:
    """Megabytes for training at two lengths, one ten times the other."""
    table = pd.DataFrame({f"length {n}": _alone(_training_memory, n) for n in (1024, 10_240)})
    return table.assign(ratio=table.iloc[:, 1] / table.iloc[:, 0])


def _report(folder: Path, *arguments: str) -> dict[str, float]:
    findings = folder / "findings.json"
    sys.argv = ["report", *arguments, "-o", str(folder / "report.html"), "--json", str(findings)]
    with redirect_stdout(StringIO()), redirect_stderr(StringIO()), suppress(SystemExit):
        runpy.run_module("interp.report", run_name="__main__")
    circuit = json.loads(findings.read_bytes())["circuit"]
    return {
        **{f"circuit's {name}": len(circuit[name]) for name in ("heads", "mlps", "edges")},
        "peak MB": _peak_megabytes(),
        "page MB": (folder / "report.html").stat().st_size / 2**20,
    }


def gpt2_table() -> pd.DataFrame:
    """The time and memory of a report on GPT-2. The first run includes the download."""
    with TemporaryDirectory() as scratch:
        start = perf_counter()
        row = _alone(_report, Path(scratch), "hf:gpt2", "--source=dirichlet:states=4,order=1")
        return pd.DataFrame({"hf:gpt2": row | {"seconds": perf_counter() - start}})

"""Running a sweep's jobs, and gathering their table."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from time import perf_counter

import pandas as pd

from interp.files import parse_json, write_atomically
from interp.models import checked_device
from interp.runs import locked
from interp.sweeps import workers as pools
from interp.sweeps.grid import Job
from interp.sweeps.measuring import Row, failure, perform
from interp.training.planning import TRAINING_DEVICES
from probes import InputError

COLUMNS = ["probed_on", "step", "measure", "value", "low", "high", "label"]
_MEASURED = 2
"""Raise this when measures change, so that stored rows are measured again."""


def run_jobs(
    jobs: Sequence[Job],
    folder: Path,
    scheduler: str | None = None,
    workers: int | None = None,
    device: str = "cpu",
    progress: bool = True,
) -> pd.DataFrame:
    """Finished jobs are skipped, interrupted ones resume, and failed ones are tried again."""
    if workers is not None and workers < 1:
        raise InputError(f"workers must be at least 1, not {workers}.")
    if scheduler is None:
        checked_device(device, TRAINING_DEVICES)
    folder = folder.resolve()
    with locked(folder / "runs"):
        rows = {job.name: found for job in jobs if (found := _stored(folder, job)) is not None}
        todo = list({job.name: job for job in jobs if job.name not in rows}.values())
        calls = [(job, folder / "runs" / job.name, device) for job in todo]
        if progress:
            print(f"{len(todo)} run(s) to do; {len(rows)} already done.", file=sys.stderr)
        if scheduler is None or not todo:
            outcomes = pools.locally(perform, calls, workers)
        else:
            outcomes = pools.on_cluster(perform, calls, scheduler)
        start = perf_counter()
        for done, (index, outcome) in enumerate(outcomes, start=1):
            job = todo[index]
            rows[job.name] = [failure(outcome)] if isinstance(outcome, BaseException) else outcome
            record = {"measured": _MEASURED, "probe_on": [*job.probe_on], "rows": rows[job.name]}
            record["insides"] = job.insides
            write_atomically(_record_path(folder, job), json.dumps(record).encode())
            if progress:
                place = ", ".join(f"{k}={v}" for k, v in {**job.keys, "seed": job.seed}.items())
                error = _error(rows[job.name])
                state = f"FAILED: {error}" if error else "done"
                print(
                    f"[{done}/{len(todo)}, {perf_counter() - start:.0f} s] {place}: {state}",
                    file=sys.stderr,
                )
    keys = list(dict.fromkeys(key for job in jobs for key in job.keys))
    table = pd.DataFrame(
        [
            {"run": job.name, **job.keys, "seed": job.seed, **row}
            for job in jobs
            for row in rows[job.name]
        ],
        columns=["run", *keys, "seed", *COLUMNS],
    )
    return table.astype({"step": "Int64", "value": float, "low": float, "high": float})


def _record_path(folder: Path, job: Job) -> Path:
    return folder / "runs" / f"{job.name}.json"


def _error(rows: list[Row]) -> str | None:
    return rows[-1]["label"] if rows[-1]["measure"] == "error" else None


def _stored(folder: Path, job: Job) -> list[Row] | None:
    try:
        record = parse_json(_record_path(folder, job).read_bytes())
        is_current = record["measured"] == _MEASURED and set(job.probe_on) <= set(
            record["probe_on"]
        )
        is_current &= record.get("insides", True) == job.insides
        unwanted = set(record["probe_on"]) - set(job.probe_on)
        if not is_current or _error(record["rows"]):
            return None
        return [row for row in record["rows"] if row["probed_on"] not in unwanted]
    except (OSError, ValueError, LookupError, TypeError):
        return None

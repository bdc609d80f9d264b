"""Running a sweep's jobs, and gathering their table."""

import sys
from collections.abc import Sequence
from pathlib import Path
from time import perf_counter

import pandas as pd

from interp.models import checked_device
from interp.runs import locked
from interp.support.outputs import check_output
from interp.sweeps.grid import Job, with_stored_names
from interp.sweeps.measuring import failure, perform
from interp.sweeps.records import RECORD, error_in, record_path, store_rows, stored_rows
from interp.sweeps.tables import COLUMNS
from interp.sweeps.workers import run_calls
from interp.training.planning import TRAINING_DEVICES
from probes import InputError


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
    runs = folder.resolve() / "runs"
    with locked(runs):
        jobs = with_stored_names(jobs, runs)
        rows = {job.name: found for job in jobs if (found := stored_rows(runs, job)) is not None}
        todo = list({job.name: job for job in jobs if job.name not in rows}.values())
        for job in todo:
            check_output(record_path(runs, job), RECORD)
        calls = [(job, runs / job.name, device) for job in todo]
        if progress:
            print(f"{len(todo)} run(s) to do; {len(rows)} already done.", file=sys.stderr)
        outcomes = run_calls(perform, calls, scheduler, workers)
        start = perf_counter()
        for done, (index, outcome) in enumerate(outcomes, start=1):
            job = todo[index]
            rows[job.name] = [failure(outcome)] if isinstance(outcome, BaseException) else outcome
            store_rows(runs, job, rows[job.name])
            if progress:
                place = ", ".join(f"{k}={v}" for k, v in {**job.keys, "seed": job.seed}.items())
                error = error_in(rows[job.name])
                state = f"FAILED: {error}" if error else "done"
                print(
                    f"[{done}/{len(todo)}, {perf_counter() - start:.0f} s] {place}: {state}",
                    file=sys.stderr,
                )
    keys = list(dict.fromkeys(["variant", *(key for job in jobs for key in job.keys)]))
    table = pd.DataFrame(
        [
            {"run": job.name, **job.keys, "seed": job.seed, **row}
            for job in jobs
            for row in rows[job.name]
        ],
        columns=["run", *keys, "seed", *COLUMNS],
    )
    return table.astype({"step": "Int64", "value": float, "low": float, "high": float})

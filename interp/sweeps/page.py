"""A sweep from its file to its table and its report."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from interp.analysis import Probes, named_probes
from interp.report.layout import PAGE_MARKUP, render
from interp.support.console import say
from interp.support.files import csv_text
from interp.support.outputs import check_outputs, page_kind, stamped_page, write_output
from interp.sweeps import user_probes
from interp.sweeps.grid import read_grid, read_jobs
from interp.sweeps.running import run_jobs
from interp.sweeps.sections import cautions_on, sections_of, sources_of
from interp.sweeps.tables import TIDY_TABLE
from interp.training.loop import Callback

TABLE, PAGE = "results.csv", "report.html"
_SWEEP_PAGE = page_kind("page of a sweep", "Sweep .*", PAGE_MARKUP)


def sweep(
    grid: str | PathLike[str] | Mapping[str, Any],
    out: str | PathLike[str],
    *,
    model: Any = None,
    callback: Callback | None = None,
    probes: Probes = (),
    scheduler: str | None = None,
    workers: int | None = None,
    device: str = "cpu",
    progress: bool = True,
) -> pd.DataFrame:
    """Train and probe every run of a grid, in parallel. The same call resumes it.

    Args:
        grid: A TOML file, or the same as a table.
        out: The folder for the runs, the table and the report.
        model: A model that every run starts from, as in `interp.train`.
        callback: As in `interp.train`, but called in the worker processes. Its dict also has the
            `run`, its `seed` and its keys in the grid.
        probes: Your own functions of a model and a batch, as a list or by name. Each is run at
            every checkpoint, in the worker processes, and its name is the `measure` of its rows.
        scheduler: The address of a Dask cluster that shares that folder.
        workers: How many local processes; by default one a core.
        device: "cpu", "cuda" or "cuda:N".
        progress: Show progress on standard error.

    Returns:
        One tidy DataFrame. A run that fails has a row whose measure is "error".
    """
    own_probes = named_probes(probes)
    user_probes.check_names(own_probes)
    jobs = read_jobs(grid, model, callback)
    folder = Path(out).expanduser()
    written, _ = read_grid(grid)
    check_outputs([(folder / TABLE, TIDY_TABLE), (folder / PAGE, _SWEEP_PAGE)])
    table = run_jobs(jobs, folder, scheduler, workers, device, progress)
    built_in = table
    if own_probes:
        runs = folder.resolve() / "runs"
        probe_on = next(job.probe_on for job in jobs if job.recipe)
        table = user_probes.with_probes(table, runs, own_probes, probe_on, scheduler, workers)
    write_output(folder / TABLE, TIDY_TABLE, csv_text(table).encode())
    sections = list(sections_of(built_in, written, jobs))
    for probe in own_probes:
        sections.append(user_probes.section(table, probe))
        for problem in user_probes.problems(table, probe):
            say(f"note: {problem}")
    page = render(
        "sweep.html",
        name=folder.resolve().name,
        runs=table["run"].nunique(),
        seeds=table["seed"].nunique(),
        failed=int((table["measure"] == "error").sum()),
        recipe=written.recipe if isinstance(written.recipe, str) else None,
        sources=sources_of(jobs),
        cautions=cautions_on(jobs),
        table=TABLE,
        sections=sections,
    )
    write_output(folder / PAGE, _SWEEP_PAGE, stamped_page(page, _SWEEP_PAGE).encode())
    return table

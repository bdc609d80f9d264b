"""A sweep from its file to its table and its report."""

from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from interp.files import write_atomically, write_csv
from interp.report.layout import Figure, Section, Table, render
from interp.sweeps import figures
from interp.sweeps.grid import read_jobs
from interp.sweeps.measuring import OWN_SOURCE
from interp.sweeps.running import run_jobs
from interp.sweeps.tables import by_run
from interp.training.loop import Callback
from interp.views.blend_plots import has_weights
from interp.views.caps import SWEEP_PANELS
from interp.views.charts import plot
from interp.views.grid_keys import setting, varying_keys
from interp.views.images import to_markup
from probes import InputError

TABLE, PAGE = "results.csv", "report.html"


def sweep(
    grid: str | PathLike[str] | Mapping[str, Any],
    out: str | PathLike[str],
    *,
    model: Any = None,
    callback: Callback | None = None,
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
        scheduler: The address of a Dask cluster that shares that folder.
        workers: How many local processes; by default one a core.
        device: "cpu", "cuda" or "cuda:N".
        progress: Show progress on standard error.

    Returns:
        One tidy DataFrame. A run that fails has a row whose measure is "error".
    """
    jobs, folder = read_jobs(grid, model, callback), Path(out).expanduser()
    for name in (TABLE, PAGE):
        if (folder / name).exists() and not (folder / "runs").is_dir():
            raise InputError(f"{folder} has a {name} that is not a sweep's. Use another folder.")
    table = run_jobs(jobs, folder, scheduler, workers, device, progress)
    write_csv(folder / TABLE, table)
    page = render(
        "sweep.html",
        name=folder.resolve().name,
        runs=table["run"].nunique(),
        seeds=table["seed"].nunique(),
        failed=int((table["measure"] == "error").sum()),
        sections=list(_sections(table)),
    )
    write_atomically(folder / PAGE, page.encode())
    return table


def _sections(table: pd.DataFrame) -> Iterator[Section]:
    keys, errors = varying_keys(table), table[table["measure"] == "error"]
    if len(errors):
        rows = zip(setting(errors, keys), errors["seed"], errors["label"], strict=True)
        yield Section("failures", "Failed runs", [Table(["setting", "seed", "error"], list(rows))])
    for index, (source, own) in enumerate(table.groupby("probed_on", sort=False)):
        title = "On the training source" if source == OWN_SOURCE else f"On {source}"
        runs = by_run(own, source)
        items = [
            _endings(runs, keys),
            *_phase_diagram(own),
            *_heat_map(runs, keys),
            _curves(own, keys),
            *_transitions(own, keys),
        ]
        yield Section(f"source-{index}", title, items)


def _tally(labels: pd.Series) -> str:
    counts = labels.value_counts().items()
    return ", ".join(f"{label} ({count})" for label, count in counts) or "not measured"


def _spread(values: pd.Series, spec: str) -> str:
    if values.isna().all():
        return "unknown"
    return f"{values.mean():{spec}} [{values.min():{spec}}, {values.max():{spec}}]"


def _endings(runs: pd.DataFrame, keys: list[str]) -> Table:
    runs = runs.reindex(columns=[*keys, "closest label", "loss", "bayes gap", "induction order"])
    rows = [
        [
            name,
            _tally(own["closest label"]),
            _spread(own["loss"], ".3f"),
            _spread(own["bayes gap"], ".4f"),
            _tally(own["induction order"].dropna().astype(int)),
        ]
        for name, own in runs.groupby(setting(runs, keys), sort=False)
    ]
    header = ["setting", "closest (seeds)", "loss, nats", "Bayes gap, nats", "head order (seeds)"]
    return Table(header, rows, "Where the runs ended.")


def _phase_diagram(table: pd.DataFrame) -> list[Figure]:
    caption = (
        "The heaviest algorithm, by its mean weight over the seeds; paler is a smaller weight. "
        "Pool and unigram retrieval pick among memorised chains, and the counters work in context."
    )
    return [Figure(to_markup(plot(table)), caption)] if has_weights(table) else []


def _heat_map(runs: pd.DataFrame, keys: list[str]) -> list[Figure]:
    if len(keys) < 2:
        return []
    x, y, *others = sorted(keys, key=lambda key: key == "variant")
    value = "bayes gap" if "bayes gap" in runs else "loss"
    chart = figures.heat_map(runs, x, y, value, others)
    return [
        Figure(
            to_markup(chart), f"The final {value} in nats, averaged over seeds; lower is better."
        )
    ]


def _curves(table: pd.DataFrame, keys: list[str]) -> Figure:
    caption = (
        "The lowest curve is the closest strategy. Bands span the seeds. "
        f"Up to {SWEEP_PANELS} settings are drawn; {TABLE} has them all."
    )
    return Figure(to_markup(figures.curves(table, keys)), caption)


def _transitions(table: pd.DataFrame, keys: list[str]) -> list[Figure | Table | str]:
    found = figures.transition_rows(table, keys)
    if found.empty:
        return ["No run has a transition."]
    rows = [
        [*names, _spread(own["step"], ".0f"), own["seed"].nunique()]
        for names, own in found.groupby(["setting", "transition"], sort=False)
    ]
    return [
        Figure(
            to_markup(figures.transition_steps(found)),
            "When each run changed strategy: a dot a seed.",
        ),
        Table(["setting", "transition", "step", "seeds that have it"], rows),
    ]

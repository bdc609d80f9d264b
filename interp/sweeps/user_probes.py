"""A user's own probes on a sweep's runs.

Their rows are never stored: nothing can tell whether a function has changed since the last call.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import pandas as pd
from pandas.api.types import is_float_dtype

from interp.analysis import UserProbe
from interp.figures.sweep_plots import table_plot
from interp.report.layout import Item, Section, chart
from interp.runs import load
from interp.sweeps.measuring import OWN_SOURCE, failure, measure_run
from interp.sweeps.rows import LEFT_OUT, Row, left_out, row
from interp.sweeps.tables import COLUMNS
from interp.sweeps.workers import run_calls
from probes import Estimate, InputError, Source

_BUILT_IN_MEASURE = re.compile(
    "loss|closest|phases|transition|algorithm|bayes gap|gain|induction order|error|beliefs"
    "|checked phases|(kl|layer|head|source|fresh|beliefs) .*"
)


def check_names(probes: Sequence[UserProbe]) -> None:
    """Refuse a probe whose rows could not be told from built-in ones."""
    for probe in probes:
        if _BUILT_IN_MEASURE.fullmatch(probe.name):
            raise InputError(
                f"A sweep has a measure of its own called {probe.name!r}. Give your probe another "
                'name, as in probes={"my probe": function}.'
            )


def with_probes(
    table: pd.DataFrame,
    runs: Path,
    probes: Sequence[UserProbe],
    probe_on: Mapping[str, Source],
    scheduler: str | None,
    workers: int | None,
) -> pd.DataFrame:
    """The table, and after it the probes' rows for each run that did not fail."""
    failed = table.loc[table["measure"] == "error", "run"]
    finished = table[~table["run"].isin(failed)]
    if finished.empty:
        return table
    last_steps = finished.groupby("run", sort=False)["step"].max()
    calls = [(runs / name, probes, probe_on) for name in last_steps.index]
    outcomes = dict(run_calls(_probe_run, calls, scheduler, workers))
    rows = []
    for index, (name, last) in enumerate(last_steps.items()):
        found = outcomes[index]
        if isinstance(found, BaseException):
            reason = failure(found)["label"]
            found = [
                left_out(last, probe.name, f"The probe {probe.name} could not be run. {reason}")
                for probe in probes
            ]
        rows += [{"run": name, "probed_on": OWN_SOURCE, **each} for each in found]
    places = finished.drop(columns=COLUMNS).drop_duplicates()
    added = places.merge(pd.DataFrame(rows, columns=["run", *COLUMNS]), on="run")
    types = table.dtypes[["step", "value", "low", "high"]].to_dict()
    return pd.concat([table, added.astype(types)], ignore_index=True)


def _probe_run(
    folder: Path, probes: Sequence[UserProbe], probe_on: Mapping[str, Source]
) -> list[Row]:
    run = load(folder)
    rows = []
    for name, source in {OWN_SOURCE: run.source, **probe_on}.items():
        analysis = measure_run(run, source, [probe.measurement for probe in probes])
        for probe in probes:
            if skipped := analysis.skipped(probe.measurement):
                own = [left_out(run.steps[-1], probe.name, skipped.reason)]
            else:
                own = list(_rows(probe.name, analysis[probe.measurement]))
            rows += [{"probed_on": name, **each} for each in own]
    return rows


def _rows(name: str, by_step: Mapping[int, Estimate | pd.DataFrame]) -> Iterator[Row]:
    for step, result in by_step.items():
        if isinstance(result, Estimate):
            yield row(step, name, result)
            continue
        for words, value in _cells(result):
            if isinstance(value, Estimate | int | float | None):
                yield row(step, name, value, " ".join(words) or None)
            else:
                yield row(step, name, None, " ".join([*words, str(value)]))


def _cells(frame: pd.DataFrame) -> Iterator[tuple[list[str], Any]]:
    """Each cell of a table, after the words that tell it from the others.

    Columns x, x_low and x_high are one estimate. The columns before the first that holds floats
    name the rows.
    """
    keys = []
    if len(frame) > 1:
        keys = list(takewhile(lambda name: not is_float_dtype(frame[name]), frame.columns[:-1]))
    estimates = [name for name in frame if {f"{name}_low", f"{name}_high"} <= set(frame)]
    ends = [f"{name}_{end}" for name in estimates for end in ("low", "high")]
    names = frame.columns.drop([*keys, *ends])
    are_rows_named = len(frame) == 1 or (keys and not frame[keys].astype(str).duplicated().any())
    for index, cells in enumerate(frame.to_dict("records")):
        place = [f"{key}={cells[key]}" for key in keys]
        if not are_rows_named:
            place.append(f"row={index}")
        for name in names:
            words = [*place, name] if len(names) > 1 else place
            if name in estimates:
                yield words, Estimate(cells[name], cells[f"{name}_low"], cells[f"{name}_high"])
            else:
                yield words, cells[name]


def problems(table: pd.DataFrame, probe: UserProbe) -> list[str]:
    """A sentence for each reason that the probe was left out of some runs."""
    rows = table[table["measure"] == probe.name]
    rows = rows[rows["label"].astype(str).str.startswith(LEFT_OUT, na=False)]
    counts = rows.groupby("label")["run"].nunique()
    return [f"In {n} run(s): {label.removeprefix(LEFT_OUT)}" for label, n in counts.items()]


def section(table: pd.DataFrame, probe: UserProbe) -> Section:
    """The probe's part of the sweep's page."""
    items: list[Item] = [probe.description] if probe.description else []
    items += problems(table, probe)
    rows = table[table["measure"] == probe.name].dropna(subset="value")
    if not rows.empty:
        title = f"{probe.name} over training"
        caption = "The probe at each checkpoint, on held-out sequences."
        items.append(chart(title, partial(table_plot, rows), rows, caption, is_half=False))
    return Section(f"probe-{probe.name}", f"Your probe: {probe.name}", items)

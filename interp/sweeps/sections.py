"""The sections of a sweep's page."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import pandas as pd

from interp.figures import blend_plots, sweep_plots
from interp.figures.grid_keys import setting, varying_keys
from interp.figures.labels import with_two_digits
from interp.figures.panels import over_seeds
from interp.report.formats import NONE
from interp.report.layout import Command, Item, Links, Section, Table, chart
from interp.runs import CAUTION_ON_STAGES, source_name
from interp.sources import as_source
from interp.sweeps.grid import Grid, Job, dotted_keys
from interp.sweeps.measuring import OWN_SOURCE
from interp.sweeps.tables import by_run
from interp.training.recipes import Recipe
from probes.core import hedged


def sections_of(table: pd.DataFrame, grid: Grid, jobs: Sequence[Job]) -> Iterator[Section]:
    """The page's sections: failures, results on each source, settings and runs."""
    keys = varying_keys(table)
    errors = table[table["measure"] == "error"]
    if len(errors):
        rows = zip(setting(errors, keys), errors["seed"], errors["label"], strict=True)
        yield Section("failures", "Failed runs", [Table(["setting", "seed", "error"], list(rows))])
    for index, (source, own) in enumerate(table.groupby("probed_on", sort=False)):
        name = "the training source" if source == OWN_SOURCE else source
        runs = by_run(own, source)
        items = [
            *_verdicts(runs, keys),
            _endings(runs, keys),
            *_phase_diagram(own),
            *_heat_map(runs, keys),
            _curves(own, keys),
            *_transitions(own, keys),
        ]
        yield Section(f"source-{index}", f"On {name}", items)
    yield Section("settings", "Settings", [_settings(grid, jobs)])
    yield Section("runs", "Runs", _runs(table.dropna(subset="probed_on"), keys))


def sources_of(jobs: Sequence[Job]) -> list[str]:
    """The names of the sources that the jobs train on, each once."""
    recipes = [job.recipe for job in jobs if job.recipe is not None]
    names = (_source_of(each, stage) for each in recipes for stage in each.stages or [{}])
    return [*dict.fromkeys(names)]


def cautions_on(jobs: Sequence[Job]) -> list[str]:
    """What a reader must know before trusting the transitions."""
    has_stages = any(job.recipe is not None and len(job.recipe.stages) > 1 for job in jobs)
    return [f"Training had stages. {CAUTION_ON_STAGES}"] if has_stages else []


def _settings(grid: Grid, jobs: Sequence[Job]) -> Table:
    rows = [
        [key, f"varies: {', '.join(map(_written, values))}"]
        for key, values in dotted_keys(grid.grid)
    ]
    rows += [[f"variant {name}", _written(changes)] for name, changes in grid.variants.items()]
    rows += [["seeds", ", ".join(map(str, grid.seeds))]]
    first, *others = [_parts(job.recipe) for job in jobs if job.recipe is not None]
    for name, part in first.items():
        if name == "model" and jobs[0].model is not None:
            rows.append([name, "given in memory"])
            continue
        for other in others:
            theirs = other.get(name, {})
            part = {key: value for key, value in part.items() if theirs.get(key) == value}
        rows.append([name, _written(part)])
    return Table(["key", "value"], rows, "What varies, and then what every run's recipe has.")


def _parts(recipe: Recipe) -> dict[str, dict[str, Any]]:
    """The model's settings, and those of training or, if it has stages, of each stage."""
    stored = recipe.model_dump()
    training = {"length": stored["length"], **stored["training"]}
    stages = {
        f"stage {index}": training | stage | {"source": _source_of(recipe, stage)}
        for index, stage in enumerate(recipe.stages)
    }
    return {"model": stored["model"], **(stages or {"training": training})}


def _source_of(recipe: Recipe, stage: Mapping[str, Any]) -> str:
    return source_name(as_source(stage.get("source", recipe.source)))


def _written(value: Any) -> str:
    """A value as a recipe would write it."""
    if not isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    pairs = [f"{key} = {_written(each)}" for key, each in dotted_keys(value) if each is not None]
    return ", ".join(pairs) or "no changes"


def _runs(table: pd.DataFrame, keys: list[str]) -> list[Item]:
    runs = table.drop_duplicates(["run", *keys])
    if runs.empty:
        return ["No run was measured."]
    rows = [
        [name, Links([(f"seed {r.seed}", f"runs/{r.run}/") for r in own.itertuples()])]
        for name, own in runs.groupby(setting(runs, keys), sort=False)
    ]
    return [
        "Each link opens a run's folder. From the sweep's folder, this gives a run's own report:",
        Command(f"python -m interp.report runs/{runs['run'].iloc[0]} --open"),
        Table(["setting", "runs"], rows),
    ]


def _tally(labels: pd.Series) -> str:
    counts = labels.value_counts().items()
    return "; ".join(f"{label} ({count})" for label, count in counts) or NONE


def _mean_and_range(values: pd.Series, write: Callable[[float], str] = with_two_digits) -> str:
    if values.count() == 0:
        return "unknown"
    if values.count() == 1:
        return write(values.mean())
    return f"{write(values.mean())} [{write(values.min())}, {write(values.max())}]"


def _verdicts(runs: pd.DataFrame, keys: list[str]) -> list[Table]:
    columns = {}
    if "algorithm label" in runs:
        order = runs.get("algorithm", pd.Series(index=runs.index, dtype=float))
        suffix = order.map(", order {:.0f}".format).where(order.notna(), "")
        columns["algorithm"] = runs["algorithm label"] + suffix
    for name in runs.filter(regex=r"^layer \d+ verdict$"):
        measured = runs.dropna(subset=name)
        verdicts = measured[f"{name} label"].combine(measured[name] == 1, hedged)
        columns[name.replace("verdict", "needs")] = verdicts
    if not columns:
        return []
    rows = [
        [name, *(_tally(own[column]) for column in columns)]
        for name, own in pd.DataFrame(columns, runs.index).groupby(setting(runs, keys), sort=False)
    ]
    caption = "The verdicts on each run's last checkpoint."
    if columns.keys() - {"algorithm"}:
        caption += (
            " A layer needs attention, the skip path, both, or either one; neither means that the "
            "model is no better than a constant."
        )
    return [Table(["setting", *columns], rows, caption)]


def _endings(runs: pd.DataFrame, keys: list[str]) -> Table:
    runs = runs.reindex(columns=[*keys, "closest label", "loss", "bayes gap", "induction order"])
    rows = [
        [
            name,
            _tally(own["closest label"]),
            _mean_and_range(own["loss"]),
            _mean_and_range(own["bayes gap"]),
            _tally(own["induction order"].dropna().map("{:.0f}".format).replace("0", "none")),
        ]
        for name, own in runs.groupby(setting(runs, keys), sort=False)
    ]
    header = ["setting", "closest strategy", "loss, nats", "Bayes gap, nats", "induction order"]
    caption = "Where the runs ended. The Bayes gap is the loss above the best possible."
    return Table(header, rows, caption)


def _phase_diagram(table: pd.DataFrame) -> list[Item]:
    if not blend_plots.has_weights(table):
        return []
    leaders = blend_plots.leading_algorithms(table)
    caption = (
        "The heaviest algorithm, by its mean weight over the seeds; paler is a smaller weight. "
        + blend_plots.meanings(leaders["strategy"])
    )
    draw = partial(blend_plots.phase_diagram, table)
    return [chart("Leading algorithm", draw, leaders, caption, is_half=False)]


def _heat_map(runs: pd.DataFrame, keys: list[str]) -> list[Item]:
    if len(keys) < 2:
        return []
    x, y, *others = sorted(keys, key=lambda key: key == "variant")
    value = "bayes gap" if "bayes gap" in runs else "loss"
    name = value.replace("bayes", "Bayes")
    draw = partial(sweep_plots.heat_map, runs, x, y, value, others)
    caption = f"The {name} in nats, averaged over the seeds; lower is better."
    return [chart(f"Final {name}", draw, runs[[*keys, "seed", value]], caption, is_half=False)]


def _curves(table: pd.DataFrame, keys: list[str]) -> Item:
    rows = sweep_plots.distance_rows(table, keys)
    summary = over_seeds(rows, ["setting", "series", "step"]).rename(columns={"series": "strategy"})
    caption = "The lowest curve is the closest strategy. Each panel has its own logarithmic scale."
    draw = partial(sweep_plots.curves, table, keys)
    return chart("Distance from each strategy", draw, summary, caption, is_half=False)


def _transitions(table: pd.DataFrame, keys: list[str]) -> list[Item]:
    found = sweep_plots.transition_rows(table, keys)
    if found.empty:
        return ["No run has a transition."]
    found["transition"] = _as_checked(table).loc[found.index]
    rows = [
        [name, change.replace(">", "→"), _when(own), own["seed"].nunique()]
        for (name, change), own in found.groupby(["setting", "transition"], sort=False)
    ]
    draw = partial(sweep_plots.transition_steps, found)
    caption = (
        "A band spans the checkpoints around one seed's transition. Where they are near each "
        "other, a dot marks its step."
    )
    return [
        chart("Transitions", draw, found, caption, is_half=False),
        Table(["setting", "transition", "step", "seeds that have it"], rows),
    ]


def _as_checked(table: pd.DataFrame) -> pd.Series:
    """Each transition's label, with "nearest to" where the verdict does not agree."""
    labels: dict[int, str] = {}
    for _, own in table.groupby(["run", *varying_keys(table)], sort=False, dropna=False):
        names = "".join(own.loc[own["measure"] == "checked phases", "label"]).split(" > ")
        changes = own.index[own["measure"] == "transition"]
        labels |= dict(zip(changes, map(" > ".join, pairwise(names)), strict=False))
    return pd.Series(labels)


def _when(transitions: pd.DataFrame) -> str:
    if transitions["step"].hasnans:
        return f"between {transitions['low'].min():.0f} and {transitions['high'].max():.0f}"
    return _mean_and_range(transitions["step"], "{:.0f}".format)

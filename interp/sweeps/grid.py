"""A sweep file, and the runs that it asks for."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import product
from math import prod
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import Field

from interp import sources
from interp.runs import Manifest, digest_of, read_folder
from interp.sources import MarkovSource, SourceLike
from interp.support.fields import Seed
from interp.support.limits import MAX_SWEEP_RUNS, check_limit
from interp.support.settings import Settings, read_toml
from interp.training.loop import Callback
from interp.training.planning import make_plan
from interp.training.prepared import StartingModel, prepare
from interp.training.recipes import Recipe, built_in_recipes, read_recipe, refuse_model_keys
from probes import Batch, InputError

RUN_NAME = "run-[0-9a-f]{12}"


class Grid(Settings):
    """A sweep file. docs/sweeps.md describes each key."""

    recipe: str | dict[str, Any]
    seeds: tuple[Seed, ...] = Field(default=(0, 1, 2), min_length=1)
    probe_on: tuple[str, ...] = ()
    insides: bool = True
    set: dict[str, Any] = Field(default_factory=dict)
    grid: dict[str, Any] = Field(default_factory=dict)
    variants: dict[str, dict[str, Any]] = Field(default_factory=dict)


@dataclass(frozen=True)
class Job:
    """One run. `keys` are its place in the grid. With a `refusal`, it cannot be trained.

    Its sources hold what they read from files, which a worker may be unable to see.
    """

    name: str
    keys: Mapping[str, Any]
    seed: int
    recipe: Recipe | None
    probe_on: Mapping[str, MarkovSource] = field(default_factory=dict)
    refusal: str | None = None
    insides: bool = True
    model: StartingModel | None = None
    callback: Callback | None = None


def read_grid(sweep: str | PathLike[str] | Mapping[str, Any]) -> tuple[Grid, Path]:
    """The sweep, and the folder that its recipe's path starts from."""
    if isinstance(sweep, Mapping):
        return Grid.parse(sweep, "Sweep"), Path()
    path = Path(sweep).expanduser()
    return Grid.parse(read_toml(path), f"Sweep {path}"), path.parent


def read_jobs(
    sweep: str | PathLike[str] | Mapping[str, Any],
    model: Any = None,
    callback: Callback | None = None,
) -> list[Job]:
    """The runs that a sweep asks for: every seed, variant and point of its grid."""
    grid, home = read_grid(sweep)
    recipe: Any = grid.recipe
    if isinstance(recipe, str) and recipe not in built_in_recipes():
        recipe = home / recipe
    axes = dict(dotted_keys(grid.grid))
    _check_grid(grid, axes)
    probe_on = {str(source): source for source in map(sources.source, grid.probe_on)}
    prepared = None if model is None else prepare(model)
    points = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    jobs = []
    for seed, variant, point in product(grid.seeds, grid.variants or [None], points):
        overrides = dict(dotted_keys(grid.set))
        keys = {}
        if variant is not None:
            overrides.update(dotted_keys(grid.variants[variant]))
            keys["variant"] = variant
        for key, value in point.items():
            keys[key] = str(value) if isinstance(value, list | dict) else value
        job = _job(recipe, overrides | point | {"seed": seed}, keys, prepared)
        jobs.append(replace(job, probe_on=probe_on, insides=grid.insides, callback=callback))
    if all(job.refusal for job in jobs):
        raise InputError(str(jobs[0].refusal))
    return jobs


def _check_grid(grid: Grid, axes: dict[str, Any]) -> None:
    for key, values in {**axes, "seeds": list(grid.seeds)}.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"In [grid], {key} must be a list of values. Put one value in [set].")
        if len({repr(value) for value in values}) < len(values):
            raise InputError(f"In the sweep, {key} lists a value twice.")
    if any(
        "seed" in dict(dotted_keys(table))
        for table in (grid.grid, grid.set, *grid.variants.values())
    ):
        raise InputError("A sweep's seeds go at its top, as in seeds = [0, 1, 2].")
    count = len(grid.seeds) * max(len(grid.variants), 1) * prod(map(len, axes.values()))
    check_limit(count, MAX_SWEEP_RUNS, "The runs in this sweep", "Split it, or thin the grid.")


def _job(
    base: Any, overrides: dict[str, Any], keys: dict[str, Any], model: StartingModel | None
) -> Job:
    try:
        if model is not None:
            refuse_model_keys(overrides)
        recipe = _with_sources_read(read_recipe(base, overrides))
        plan = make_plan(recipe, None, prepared=model)
    except InputError as error:
        # One impossible corner of a grid is no reason to lose the rest.
        return Job(_hashed_name(overrides), keys, overrides["seed"], None, refusal=str(error))
    name = _run_name(plan.manifest, plan.stages[-1].sample)
    return Job(name, keys, recipe.seed, recipe, model=model)


def _run_name(manifest: Manifest, sample: Batch | None) -> str:
    """A hash of all that decides a run, so that a changed sweep never reuses a wrong one."""
    identity = manifest.identity()
    # Without stages, the manifest knows a user's own source only by its class.
    if sample is not None and not manifest.stages:
        tensors = (sample.tokens, sample.true_law, sample.bayes_law, *sample.strategies.values())
        # In float32, so that another machine's rounding gives the same name.
        identity["sample"] = digest_of(each.float() for each in tensors if each is not None)
    return _hashed_name(identity)


def with_stored_names(jobs: Sequence[Job], runs: Path) -> list[Job]:
    """The jobs, each named after the folder that already holds its run, if one does.

    Another release may hash the same run to another name, so folders are known by their contents.
    """
    wanted = {job.name for job in jobs}
    stored: dict[str, str] = {}
    for folder in sorted(runs.iterdir()):
        if folder.name in wanted:
            stored[folder.name] = folder.name
        elif re.fullmatch(RUN_NAME, folder.name):
            with suppress(InputError, OSError):
                stored.setdefault(_run_name(*read_folder(folder)), folder.name)
    return [replace(job, name=stored.get(job.name, job.name)) for job in jobs]


def _hashed_name(values: Mapping[str, Any]) -> str:
    text = json.dumps(values, sort_keys=True, default=str)
    return "run-" + hashlib.sha256(text.encode()).hexdigest()[:12]


def _with_sources_read(recipe: Recipe) -> Recipe:
    def read(spec: SourceLike | None) -> SourceLike | None:
        source = sources.as_source(spec)
        return source.model_dump() if isinstance(source, MarkovSource) else source

    stages = tuple(map(dict, recipe.stages))
    for stage in stages:
        if "source" in stage:
            stage["source"] = read(stage["source"])
    return recipe.model_copy(update={"source": read(recipe.source), "stages": stages})


def dotted_keys(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The dotted keys of nested tables, and their values. A source's table stays whole."""
    for key, value in table.items():
        if isinstance(value, Mapping) and "kind" not in value:
            yield from dotted_keys(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value

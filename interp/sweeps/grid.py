"""A sweep file, and the runs that it asks for."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from math import prod
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import Field

from interp import sources
from interp.sources import MarkovSource
from interp.support.fields import Seed
from interp.support.limits import MAX_SWEEP_RUNS, check_limit
from interp.support.settings import Settings, read_toml
from interp.training.loop import Callback
from interp.training.planning import make_plan
from interp.training.prepared import Prepared, prepare
from interp.training.recipes import Recipe, built_in_recipes, read_recipe, refuse_model_keys
from probes import Batch, InputError

RUN_NAME = "run-[0-9a-f]{12}"


class Grid(Settings):
    """See docs/sweeps.md for each key."""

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
    `former_name` is the one that a stored sweep may have for it.
    """

    name: str
    keys: Mapping[str, Any]
    seed: int
    recipe: Recipe | None
    probe_on: Mapping[str, MarkovSource] = field(default_factory=dict)
    refusal: str | None = None
    insides: bool = True
    model: Prepared | None = None
    callback: Callback | None = None
    former_name: str | None = None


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
    grid, home = read_grid(sweep)
    is_file = isinstance(grid.recipe, str) and grid.recipe not in built_in_recipes()
    recipe = home / str(grid.recipe) if is_file else grid.recipe
    axes = dict(flat(grid.grid))
    for key, values in {**axes, "seeds": list(grid.seeds)}.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"In [grid], {key} must be a list of values. Put one value in [set].")
        if len({repr(value) for value in values}) < len(values):
            raise InputError(f"In the sweep, {key} lists a value twice.")
    if any("seed" in dict(flat(table)) for table in (grid.grid, grid.set, *grid.variants.values())):
        raise InputError("A sweep's seeds go at its top, as in seeds = [0, 1, 2].")
    count = len(grid.seeds) * max(len(grid.variants), 1) * prod(map(len, axes.values()))
    check_limit(count, MAX_SWEEP_RUNS, "The runs in this sweep", "Split it, or thin the grid.")
    probe_on = {str(source): source for source in map(sources.source, grid.probe_on)}
    jobs, prepared = [], None if model is None else prepare(model)
    for seed, variant, values in product(
        grid.seeds, grid.variants or [None], product(*axes.values())
    ):
        point = dict(zip(axes, values, strict=True))
        changes = dict(flat(grid.variants[variant])) if variant is not None else {}
        overrides = dict(flat(grid.set)) | changes | point | {"seed": seed}
        keys = {} if variant is None else {"variant": variant}
        keys |= {
            key: str(value) if isinstance(value, list | dict) else value
            for key, value in point.items()
        }
        job = _job(recipe, overrides, keys, probe_on, prepared)
        jobs.append(replace(job, insides=grid.insides, callback=callback))
    if all(job.refusal for job in jobs):
        raise InputError(str(jobs[0].refusal))
    return jobs


def _job(
    base: Any,
    overrides: dict[str, Any],
    keys: dict[str, Any],
    probe_on: Mapping[str, MarkovSource],
    model: Prepared | None,
) -> Job:
    """A run is named after all that decides it, so a changed sweep never reuses a wrong one."""
    try:
        if model is not None:
            refuse_model_keys(overrides)
        recipe = _with_sources_read(read_recipe(base, overrides))
        plan = make_plan(recipe, None, prepared=model)
    except InputError as error:
        # One impossible corner of a grid is no reason to lose the rest.
        return Job(_digest(overrides), keys, overrides["seed"], None, refusal=str(error))
    identity, sample = plan.manifest.identity(), plan.stages[-1].sample
    job = Job(_digest(identity), keys, recipe.seed, recipe, probe_on, model=model)
    if sample is None or recipe.stages:
        return job
    # Without stages, the manifest knows a user's own source only by its class.
    name = _digest(identity | {"sample": _sample_digest(sample)})
    return replace(job, name=name, former_name=job.name)


def _sample_digest(sample: Batch) -> str:
    digest = hashlib.sha256()
    for each in (sample.tokens, sample.true_law, sample.bayes_law, *sample.strategies.values()):
        if each is not None:
            # In float32, so that another machine's rounding gives the same name.
            digest.update(each.float().numpy().tobytes())
    return digest.hexdigest()


def _with_sources_read(recipe: Recipe) -> Recipe:
    def read(spec: Any) -> Any:
        source = sources.as_source(spec)
        return source.model_dump() if isinstance(source, MarkovSource) else source

    stages = [s | {"source": read(s["source"])} if "source" in s else s for s in recipe.stages]
    return recipe.model_copy(update={"source": read(recipe.source), "stages": tuple(stages)})


def _digest(values: Mapping[str, Any]) -> str:
    return (
        "run-"
        + hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:12]
    )


def flat(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads an unquoted `model.width` as a nested table."""
    for key, value in table.items():
        if isinstance(value, Mapping) and "kind" not in value:
            yield from flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value

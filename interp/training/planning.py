"""Checking a request to train, before anything is written."""

import re
from dataclasses import dataclass
from typing import Any

import torch

from interp import models, runs
from interp.models import AnyModelSpec, ModelSpec, Weights, checked_device
from interp.runs import Manifest, Parent, Run, StageRecord
from interp.sources import MarkovSource, as_source
from interp.support.limits import MAX_TRAINING_CELLS, check_limit
from interp.support.settings import differences
from interp.training.backends import Backend, choose_backend
from interp.training.prepared import StartingModel
from interp.training.recipes import Recipe, Stage, Training
from interp.training.selection import frozen
from probes import Batch, InputError, Source

TRAINING_DEVICES = ("cuda",)


@dataclass(frozen=True)
class StagePlan:
    """A checked stage, from step `start` to `end`. `sample` is kept of a user's own source."""

    start: int
    source: Source
    sample: Batch | None
    states: int
    length: int
    training: Training
    backend: Backend

    @property
    def end(self) -> int:
        return self.start + self.training.steps


@dataclass(frozen=True)
class Plan:
    """A checked request to train. It starts from `parent`, from `prepared`, or from `seed`."""

    manifest: Manifest
    model_spec: AnyModelSpec
    stages: tuple[StagePlan, ...]
    seed: int
    parent: Run | None
    prepared: StartingModel | None
    device: torch.device

    @property
    def first_step(self) -> int:
        return self.stages[0].start

    @property
    def last_step(self) -> int:
        return self.stages[-1].end


def make_plan(
    recipe: Recipe,
    parent: Run | None,
    device_name: str = "cpu",
    prepared: StartingModel | None = None,
) -> Plan:
    """Check that a recipe can be trained, and describe the run that it makes."""
    device = checked_device(device_name, TRAINING_DEVICES)
    stages: list[StagePlan] = []
    start = parent.steps[-1] if parent else 0
    for stage in recipe.whole_stages():
        stages.append(_plan_stage(stage, start, recipe, prepared, device))
        start += stage.steps
    model_spec = _model_spec(recipe, stages, prepared)
    for each in stages:
        _check_memory(model_spec, each)
    if freezes := {each.training.freeze for each in stages} - {()}:
        model = models.build(model_spec)
        for names in sorted(freezes):
            frozen(model, names)  # Refuses a name that matches no weight.
    last = stages[-1]
    described = runs.describe_source(last.source)
    if recipe.stages:
        described["training"] = {"steps": last.end - stages[0].start}
        described["stages"] = tuple(map(_record, stages))
    else:
        described["training"] = _stored_keys(last.training)
    if parent is not None:
        described["parent"] = _describe_parent(parent, model_spec)
    if prepared is not None:
        described["prepared_sha256"] = _weights_digest(prepared.weights)
    manifest = Manifest(model=model_spec, length=last.length, seed=recipe.seed, **described)
    return Plan(manifest, model_spec, tuple(stages), recipe.seed, parent, prepared, device)


def _plan_stage(
    stage: Stage, start: int, recipe: Recipe, prepared: StartingModel | None, device: torch.device
) -> StagePlan:
    source = as_source(stage.source)
    if isinstance(source, MarkovSource):
        source.check_size(stage.batch, stage.length + 1)
    sample = runs.sample_to_keep(source, stage.length)
    settings = {key: getattr(stage, key) for key in Training.model_fields}
    shape: Any = recipe.model
    if prepared is not None:
        settings["freeze"] += prepared.frozen
        shape = getattr(prepared.model_spec, "architecture", None)
    backend = choose_backend(shape, device.type, stage.tuned, stage.dropout)
    described = sample or source
    assert isinstance(described, Batch | MarkovSource)
    states = described.states
    return StagePlan(start, source, sample, states, stage.length, Training(**settings), backend)


def _model_spec(
    recipe: Recipe, stages: list[StagePlan], prepared: StartingModel | None
) -> AnyModelSpec:
    states = [stage.states for stage in stages]
    longest = max(stage.length for stage in stages)
    if len(set(states)) > 1:
        raise InputError(f"The stages' sources must have the same states, but have {states}.")
    if prepared is None:
        sizes = {"states": states[0], "length": recipe.context or longest}
        return ModelSpec.parse({"architecture": recipe.model, **sizes}, "Recipe")
    own = prepared.model_spec
    if own.states != states[0]:
        raise InputError(
            f"The model predicts {own.states} states, but the source has {states[0]}. "
            "Give a source with the model's states."
        )
    if own.length < longest:
        raise InputError(
            f"The model's context is {own.length}, less than the recipe's length, {longest}. "
            f'Add overrides={{"length": {own.length}}}.'
        )
    return own


def _check_memory(model_spec: AnyModelSpec, stage: StagePlan) -> None:
    backend = stage.backend.name
    holds_scores = backend == "autograd"
    if isinstance(model_spec, ModelSpec):
        shape = model_spec.architecture
        per_token = shape.layers * (8 * shape.width + 2 * shape.d_mlp)
        heads = sum(shape.heads_by_layer)
        holds_scores |= backend == "fused" and bool(shape.relative or shape.window or shape.clamps)
    else:
        config = model_spec.config
        per_token = config["n_layers"] * (8 * config["d_model"] + 2 * (config.get("d_mlp") or 0))
        heads = config["n_layers"] * config["n_heads"]
    if holds_scores:
        per_token += 3 * heads * stage.length
    sequences = stage.training.batch
    if backend == "cpu":
        sequences = min(sequences, 8)  # It holds one for each thread, not the batch.
    cells = sequences * stage.length * per_token
    fix = "Lower training.batch or the length."
    check_limit(cells, MAX_TRAINING_CELLS, "The activations of one training step", fix)


def _stored_keys(training: Training) -> dict[str, Any]:
    """The `training` of a manifest, where the format has four of the keys only if they are set."""
    changed = training.model_dump(exclude_defaults=True)
    unused = {"learning_rate_floor", "weight_decay_on", "dropout", "freeze"} - changed.keys()
    return training.model_dump(mode="json", exclude=unused)


def _record(stage: StagePlan) -> StageRecord:
    described = runs.describe_source(stage.source)
    if stage.sample is not None:
        described["sample_sha256"] = runs.digest_of([stage.sample.tokens])
    training = _stored_keys(stage.training)
    steps = training.pop("steps")
    return StageRecord(length=stage.length, steps=steps, training=training, **described)


def _describe_parent(parent: Run, model_spec: AnyModelSpec) -> Parent:
    stored = parent.config["model"]
    if isinstance(parent.factory, runs.FromWeights):
        # With the defaults of the keys that its run.json lacks.
        stored = parent.factory.model_spec.model_dump(mode="json")
    changes = [
        re.sub("^length ", "context ", line)  # A model spec's length is a recipe's context.
        for line in differences(stored, model_spec.model_dump(mode="json"))
        if ".init_" not in line  # How the weights would have started no longer matters.
    ]
    if parent.config.get("tokens"):
        changes.append("its tokens, which are not the states")
    if changes:
        raise InputError(
            f"The model in {parent.path} is not the recipe's. It differs in "
            f"{'; '.join(changes[:4])}. Use the recipe and settings that made it, or in Python "
            "pass model=run.model()."
        )
    step = parent.steps[-1]
    return Parent(step=step, sha256=_weights_digest(parent.factory.weights(step)))


def _weights_digest(weights: Weights) -> str:
    return runs.digest_of(weights[name] for name in sorted(weights))

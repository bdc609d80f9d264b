"""Checking a request to train, before anything is written."""

import hashlib
import re
from dataclasses import dataclass
from typing import Any

import torch

from interp import models
from interp.models import AnyModelSpec, ModelSpec, Weights, checked_device
from interp.runs import Manifest, Parent, Run, StageRecord, describe_source, sample_to_keep
from interp.sources import MarkovSource, as_source
from interp.support.limits import MAX_TRAINING_CELLS, check_limit
from interp.support.settings import differences
from interp.training.backends import Backend, choose_backend
from interp.training.prepared import Prepared
from interp.training.recipes import Recipe, Stage, Training
from interp.training.selection import frozen
from probes import Batch, InputError

TRAINING_DEVICES = ("cuda",)


@dataclass(frozen=True)
class StagePlan:
    """It takes the model from step `start` to `end`. `sample` is kept of a user's own source."""

    start: int
    source: Any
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
    """Training starts from the `parent`'s weights or the `prepared` ones, or else from `seed`."""

    manifest: Manifest
    model_spec: AnyModelSpec
    stages: tuple[StagePlan, ...]
    seed: int
    parent: Run | None
    prepared: Prepared | None
    device: torch.device

    @property
    def first_step(self) -> int:
        return self.stages[0].start

    @property
    def last_step(self) -> int:
        return self.stages[-1].end


def make_plan(
    recipe: Recipe, parent: Run | None, device_name: str = "cpu", prepared: Prepared | None = None
) -> Plan:
    device, stages = checked_device(device_name, TRAINING_DEVICES), list[StagePlan]()
    for stage in recipe.whole_stages():
        start = stages[-1].end if stages else parent.steps[-1] if parent else 0
        stages.append(_plan_stage(stage, start, recipe, prepared, device))
    model_spec = _model_spec(recipe, stages, prepared)
    for each in stages:
        _check_memory(model_spec, each)
    if freezes := {each.training.freeze for each in stages} - {()}:
        model = models.build(model_spec)
        for names in sorted(freezes):
            frozen(model, names)
    last = stages[-1]
    total = {"steps": last.end - stages[0].start}
    manifest = Manifest.of(
        model=model_spec,
        length=last.length,
        seed=recipe.seed,
        training=total if recipe.stages else last.training.model_dump(mode="json"),
        stages=tuple(map(_record, stages)) if recipe.stages else (),
        parent=None if parent is None else _describe_parent(parent, model_spec),
        prepared_sha256=None if prepared is None else _digest(prepared.weights),
        **describe_source(last.source),
    )
    return Plan(manifest, model_spec, tuple(stages), recipe.seed, parent, prepared, device)


def _plan_stage(
    stage: Stage, start: int, recipe: Recipe, prepared: Prepared | None, device: torch.device
) -> StagePlan:
    source = as_source(stage.source)
    if isinstance(source, MarkovSource):
        source.check_size(stage.batch, stage.length + 1)
    sample = sample_to_keep(source, stage.length)
    settings = {key: getattr(stage, key) for key in Training.model_fields}
    shape: Any = recipe.model
    if prepared is not None:
        settings["freeze"] += prepared.frozen
        shape = getattr(prepared.model_spec, "architecture", None)
    backend = choose_backend(shape, device.type, stage.tuned, stage.dropout)
    states = (sample or source).states
    return StagePlan(start, source, sample, states, stage.length, Training(**settings), backend)


def _model_spec(recipe: Recipe, stages: list[StagePlan], prepared: Prepared | None) -> AnyModelSpec:
    states, longest = [stage.states for stage in stages], max(stage.length for stage in stages)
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
    backend, batch = stage.backend.name, stage.training.batch
    holds_scores = backend == "autograd"
    if isinstance(model_spec, ModelSpec):
        shape = model_spec.architecture
        layers, width, d_mlp = shape.layers, shape.width, shape.d_mlp
        heads = sum(shape.heads_by_layer)
        holds_scores |= backend == "fused" and bool(shape.relative or shape.window or shape.clamps)
    else:
        config = model_spec.config
        layers, width, d_mlp = config["n_layers"], config["d_model"], config.get("d_mlp") or 0
        heads = layers * config["n_heads"]
    per_token = layers * (8 * width + 2 * d_mlp) + holds_scores * 3 * heads * stage.length
    what, fix = "The activations of one training step", "Lower training.batch or the length."
    # The CPU backend holds one sequence for each thread, not the batch.
    held = min(batch, 8) if backend == "cpu" else batch
    check_limit(held * stage.length * per_token, MAX_TRAINING_CELLS, what, fix)


def _record(stage: StagePlan) -> StageRecord:
    return StageRecord(
        **describe_source(stage.source),
        sample_sha256=None if stage.sample is None else _digest({"": stage.sample.tokens}),
        length=stage.length,
        steps=stage.training.steps,
        training=stage.training.model_dump(mode="json", exclude={"steps"}),
    )


def _describe_parent(parent: Run, model_spec: AnyModelSpec) -> Parent:
    stored, wanted = parent.config["model"], model_spec.model_dump(mode="json")
    changes = [
        re.sub("^length ", "context ", line)  # A model spec's length is a recipe's context.
        for line in differences(stored, wanted)
        if ".init_" not in line  # How the weights would have started no longer matters.
    ]
    if "tokens" in parent.config:
        changes.append("its tokens, which are not the states")
    if changes:
        raise InputError(
            f"The model in {parent.path} is not the recipe's. It differs in "
            f"{'; '.join(changes[:4])}. Use the recipe and settings that made it, or in Python "
            "pass model=run.model()."
        )
    step = parent.steps[-1]
    return Parent(step=step, sha256=_digest(parent.factory.weights(step)))


def _digest(weights: Weights) -> str:
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(weights[name].numpy().tobytes())
    return digest.hexdigest()

"""Checking a request to train, before anything is built or written."""

import hashlib
from dataclasses import dataclass
from typing import Any

import torch

from interp.limits import MAX_TRAINING_CELLS, check_limit
from interp.models import Blueprint, Weights, checked_device
from interp.runs import Manifest, Parent, Run, describe_source, sample_to_keep
from interp.settings import differences
from interp.sources import MarkovSource, as_source
from interp.training.backends import Backend, choose_backend
from interp.training.recipes import Recipe, Training
from probes import Batch, InputError

TRAINING_DEVICES = ("cuda",)


@dataclass(frozen=True)
class Plan:
    manifest: Manifest
    blueprint: Blueprint
    training: Training
    seed: int
    source: Any
    sample: Batch | None
    parent: Run | None
    device: torch.device
    backend: Backend

    @property
    def first_step(self) -> int:
        return 0 if self.parent is None else self.parent.steps[-1]

    @property
    def last_step(self) -> int:
        return self.first_step + self.training.steps


def make_plan(recipe: Recipe, parent: Run | None, device_name: str = "cpu") -> Plan:
    source = as_source(recipe.source)
    if isinstance(source, MarkovSource):
        source.check_size(recipe.training.batch, recipe.length + 1)
    sample = sample_to_keep(source, recipe.length)
    shape = {"states": (sample or source).states, "length": recipe.length}
    blueprint = Blueprint.parse({"architecture": recipe.model, **shape}, "Recipe")
    device = checked_device(device_name, TRAINING_DEVICES)
    backend = choose_backend(recipe.model, device.type, recipe.training.tuned)
    _check_memory(blueprint, recipe.training.batch, backend)
    manifest = Manifest(
        model=blueprint,
        length=recipe.length,
        seed=recipe.seed,
        training=recipe.training.model_dump(mode="json"),
        parent=None if parent is None else _describe_parent(parent, blueprint),
        **describe_source(source),
    )
    return Plan(
        manifest, blueprint, recipe.training, recipe.seed, source, sample, parent, device, backend
    )


def _check_memory(blueprint: Blueprint, batch: int, backend: Backend) -> None:
    shape, length = blueprint.architecture, blueprint.length
    per_token = shape.layers * (8 * shape.width + 2 * shape.d_mlp)
    if backend.name == "autograd" or (backend.name == "fused" and (shape.relative or shape.window)):
        per_token += 3 * sum(shape.heads_by_layer) * length
    what, fix = "The activations of one training step", "Lower training.batch or the length."
    # The CPU backend holds one sequence for each thread, not the batch.
    held = min(batch, 8) if backend.name == "cpu" else batch
    check_limit(held * length * per_token, MAX_TRAINING_CELLS, what, fix)


def _describe_parent(parent: Run, blueprint: Blueprint) -> Parent:
    stored, wanted = parent.config["model"], blueprint.model_dump(mode="json")
    # How the weights would have started no longer matters.
    changes = [line for line in differences(stored, wanted) if ".init_" not in line]
    if "tokens" in parent.config:
        changes.append("its tokens, which are not the states")
    if changes:
        raise InputError(
            f"The model in {parent.path} is not the recipe's. It differs in "
            f"{'; '.join(changes[:4])}. Use the recipe and settings that made it."
        )
    step = parent.steps[-1]
    return Parent(step=step, sha256=_digest(parent.factory.weights(step)))


def _digest(weights: Weights) -> str:
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(weights[name].numpy().tobytes())
    return digest.hexdigest()

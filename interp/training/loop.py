"""Training a recipe into a run folder."""

import logging
from collections.abc import Mapping
from math import isfinite, log
from os import PathLike
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from interp import models
from interp.console import say
from interp.runs import (
    METRICS,
    RESUME,
    EarlierSource,
    Run,
    Writer,
    as_run,
    load,
    same_source,
    source_name,
    writing,
)
from interp.sources import MarkovSource
from interp.training.journal import Entry, Journal
from interp.training.planning import Plan, make_plan
from interp.training.progress import progress_bar
from interp.training.recipes import read_recipe
from interp.training.schedules import checkpoint_steps, learning_rate
from interp.training.trainer import Trainer, training_tokens
from probes import InputError
from probes.core import Tokens, bayes_loss, draw

DIVERGED_RATIO = 100
"""A loss this many times the first, or the uniform predictor's, counts as divergence."""

_FLOOR_CELLS = 2**19


@torch.inference_mode(False)
def train(
    recipe: str | PathLike[str] | Mapping[str, Any] = "bigram",
    out: str | PathLike[str] | None = None,
    *,
    seed: int | None = None,
    steps: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    source: Any = None,
    start_from: Run | str | PathLike[str] | None = None,
    device: str = "cpu",
    progress: bool = True,
) -> Run:
    """Train a recipe into a run folder. The same call resumes it, or opens it if it is finished.

    Args:
        recipe: A built-in name ("bigram", "unigram", "skip", "trapped", "order-2" to "order-8"), a
            TOML file, or the same as a table.
        out: The run folder: new, empty, or that of the same run.
        seed: Replaces the recipe's.
        steps: Replaces the recipe's.
        overrides: Other recipe keys, as in `{"model.layers": 1}`.
        source: Replaces the recipe's. It may be your own: anything with `sample`.
        start_from: A run or a checkpoint to train for `steps` more, with a new optimiser.
        device: "cpu", "cuda" or "cuda:N".
        progress: Show a progress bar on standard error.

    Returns:
        The `Run`.
    """
    if out is None:
        raise InputError('Say where the run goes, as in out="runs/bigram".')
    named = {"source": source, "seed": seed, "steps": steps}
    changes = {key: value for key, value in named.items() if value is not None}
    parent = None if start_from is None else as_run(start_from)
    plan = make_plan(read_recipe(recipe, changes | dict(overrides or {})), parent, device)
    folder = Path(out).expanduser()
    if parent is not None and parent.path.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{folder} is the run to start from. Train it further into a new folder.")
    model = models.moved(models.build(plan.blueprint, plan.seed), plan.device)
    with writing(folder, plan.manifest, plan.sample) as writer:
        finished = writer.checkpoint_path(plan.last_step).exists() and (folder / METRICS).exists()
        if not finished or (folder / RESUME).exists():
            with torch.enable_grad():
                _train(plan, Trainer(model, plan.training, plan.backend), writer, progress)
    return load(folder)


def _train(plan: Plan, trainer: Trainer, writer: Writer, progress: bool) -> None:
    def tokens_at(step: int) -> Tokens:
        return training_tokens(plan.source, plan.blueprint, plan.training.batch, plan.seed, step)

    for note in plan.source.notes if isinstance(plan.source, MarkovSource) else ():
        say(f"note: {note}")
    if plan.backend.fallback:
        logging.getLogger("interp").warning(plan.backend.fallback)
    floor, floor_text = _bayes_floor(plan)
    first, journal = plan.first_step, Journal(writer)
    journal.resume(trainer)
    if not journal.entries:
        _inherit(plan, trainer, writer)
        loss = trainer.loss(tokens_at(first))
        _check_sound(trainer, loss, float("inf"), first, writer)
        journal.record(trainer, Entry(first, loss, floor, 0.0))
    ceiling = DIVERGED_RATIO * max(journal.entries[0].loss, log(plan.blueprint.states))
    saves = set(checkpoint_steps(plan.training))
    resumed, losses = journal.entries[-1].step - first, []
    with progress_bar(resumed, plan.training.steps, floor_text, progress) as show:
        for done in range(resumed, plan.training.steps):
            rate = learning_rate(plan.training, done)
            losses.append(trainer.step(tokens_at(first + done), rate))
            step = first + done + 1
            if done + 1 in saves or not losses[-1] <= ceiling:
                _check_sound(trainer, losses[-1], ceiling, step, writer)
            show(done + 1, losses[-1])
            if done + 1 in saves:
                journal.record(trainer, Entry(step, fmean(losses), floor, rate))
                losses = []
    journal.finish()


def _inherit(plan: Plan, trainer: Trainer, writer: Writer) -> None:
    """Start from the parent's weights, and copy its history so that the timeline is whole."""
    if plan.parent is None:
        return
    if (earlier := _earlier_sources(plan, plan.parent)) is not None:
        writer.save_earlier_sources(earlier)
    for step in plan.parent.steps[:-1]:
        writer.save_checkpoint(step, plan.parent.factory.weights(step))
    models.set_weights(
        trainer.model, plan.parent.factory.weights(plan.first_step), str(plan.parent.path)
    )


def _earlier_sources(plan: Plan, parent: Run) -> tuple[EarlierSource, ...] | None:
    """None if some of them are unknown."""
    before = parent.training_source
    if before is None or parent.earlier_sources is None:
        return None
    if same_source(before, plan.source, plan.blueprint.states):
        return parent.earlier_sources
    return *parent.earlier_sources, EarlierSource(until=plan.first_step, source=source_name(before))


def _bayes_floor(plan: Plan) -> tuple[float | None, str]:
    length, states = plan.blueprint.length, plan.blueprint.states
    if plan.sample is not None:
        batches = [plan.sample]
    else:
        # In training-sized batches, which are known to be within the limits.
        size = min(plan.training.batch, 256)
        repeats = min(64, max(1, _FLOOR_CELLS // (size * length * states)))
        batches = [draw(plan.source, size, length, seed) for seed in range(repeats)]
    losses = [loss.mean() for batch in batches if (loss := bayes_loss(batch, "all")) is not None]
    if not losses:
        return None, "Bayes floor unknown"
    floor = fmean(losses)
    return floor, f"Bayes floor {'' if batches[0].bayes_exact else 'about '}{floor:.4f}"


def _check_sound(trainer: Trainer, loss: float, ceiling: float, step: int, writer: Writer) -> None:
    # NaN attention is replaced by zeros, so the loss alone can look healthy.
    finite = all(weight.isfinite().all() for weight in trainer.model.parameters())
    if finite and isfinite(loss) and loss <= ceiling:
        return
    cause = f"the loss is {loss:.3g}" if finite else "the weights are no longer finite"
    raise InputError(
        f"Training diverged at step {step}: {cause}. Earlier checkpoints are kept in "
        f"{writer.folder}. Try a lower training.learning_rate or model.init_std, in a new folder."
    )

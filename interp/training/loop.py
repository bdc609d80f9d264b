"""The training loop: stage by stage, from wherever the run had got to."""

import logging
from collections.abc import Callable
from dataclasses import asdict
from math import isfinite, log
from statistics import fmean
from typing import Any

from interp import models
from interp.runs import EarlierSource, Run, Writer, same_source, source_name
from interp.sources import MarkovSource
from interp.support.console import say
from interp.training.journal import Entry, Journal
from interp.training.planning import Plan, StagePlan
from interp.training.progress import Show, progress_bar
from interp.training.schedules import checkpoint_steps, learning_rate
from interp.training.trainer import Trainer
from probes import InputError
from probes.core import bayes_loss, draw

DIVERGED_RATIO = 100
"""A loss this many times the first, or the uniform predictor's, counts as divergence."""

_FLOOR_CELLS = 2**19

Callback = Callable[[dict[str, Any]], object]


def run_plan(
    plan: Plan, model: Any, writer: Writer, callback: Callback | None, progress: bool
) -> None:
    built_in = [stage.source for stage in plan.stages if isinstance(stage.source, MarkovSource)]
    for note in dict.fromkeys(note for source in built_in for note in source.notes):
        say(f"note: {note}")
    for fallback in dict.fromkeys(filter(None, (stage.backend.fallback for stage in plan.stages))):
        logging.getLogger("interp").warning(fallback)
    trainer, journal, first = Trainer(model, plan.seed), Journal(writer), plan.first_step
    journal.resume(trainer)
    if not journal.entries:
        _set_start(plan, trainer, writer)
        trainer.begin(plan.stages[0])
        loss = trainer.loss(first)
        _check_sound(trainer, loss, float("inf"), first, writer)
        journal.record(trainer, Entry(first, loss, _bayes_floor(plan.stages[0])[0], 0.0))
    with progress_bar(journal.entries[-1].step - first, plan.last_step - first, progress) as show:
        for index, stage in enumerate(plan.stages):
            if journal.entries[-1].step < stage.end:
                _train_stage(plan, index, trainer, journal, writer, callback, show)
    journal.finish()


def _train_stage(
    plan: Plan,
    index: int,
    trainer: Trainer,
    journal: Journal,
    writer: Writer,
    callback: Callback | None,
    show: Show,
) -> None:
    stage, resumed = plan.stages[index], journal.entries[-1].step
    trainer.begin(stage, new_optimiser=resumed == stage.start)
    floor, beside = _bayes_floor(stage)
    if len(plan.stages) > 1:
        beside += f", stage {index}"
    ceiling = DIVERGED_RATIO * max(journal.entries[0].loss, log(stage.states))
    saves, losses = {stage.start + done for done in checkpoint_steps(stage.training)}, []
    for step in range(resumed + 1, stage.end + 1):
        rate = learning_rate(stage.training, step - 1 - stage.start)
        losses.append(loss := trainer.step(step - 1, rate))
        if step in saves or not loss <= ceiling:
            _check_sound(trainer, loss, ceiling, step, writer)
        show(step - plan.first_step, loss, beside)
        if step in saves:
            # Weights that came from elsewhere may have been trained at any length.
            if plan.parent is None and plan.prepared is None:
                trainer.extend_lags(max(each.length for each in plan.stages[: index + 1]))
            journal.record(trainer, Entry(step, fmean(losses), floor, rate, index))
            losses = []
        if callback is not None:
            saved = str(writer.checkpoint_path(step)) if step in saves else None
            callback(asdict(Entry(step, loss, floor, rate, index)) | {"checkpoint": saved})


def _set_start(plan: Plan, trainer: Trainer, writer: Writer) -> None:
    """Take given weights. A parent's history is copied too, so that the timeline is whole."""
    if plan.prepared is not None:
        models.set_weights(trainer.model, plan.prepared.weights, "The model")
    if plan.parent is None:
        return
    if (earlier := _earlier_sources(plan.stages[0], plan.parent)) is not None:
        writer.save_earlier_sources(earlier)
    for step in plan.parent.steps[:-1]:
        writer.save_checkpoint(step, plan.parent.factory.weights(step))
    models.set_weights(
        trainer.model, plan.parent.factory.weights(plan.first_step), str(plan.parent.path)
    )


def _earlier_sources(stage: StagePlan, parent: Run) -> tuple[EarlierSource, ...] | None:
    """None if some of them are unknown."""
    before = parent.training_source
    if before is None or parent.earlier_sources is None:
        return None
    spans = [(span.end, span.source) for span in parent.stages if span.start < stage.start]
    spans = spans or [(stage.start, source_name(before))]
    is_same = spans[-1][1] == source_name(before) and same_source(
        before, stage.source, stage.states
    )
    following = [name for _, name in spans[1:]] + [spans[-1][1] if is_same else None]
    return parent.earlier_sources + tuple(
        EarlierSource(until=min(end, stage.start), source=name)
        for (end, name), after in zip(spans, following, strict=True)
        if name != after
    )


def _bayes_floor(stage: StagePlan) -> tuple[float | None, str]:
    if stage.sample is not None:
        batches = [stage.sample]
    else:
        # In training-sized batches, which are known to be within the limits.
        size = min(stage.training.batch, 256)
        repeats = min(64, max(1, _FLOOR_CELLS // (size * stage.length * stage.states)))
        repeats = min(repeats, stage.source.most_sequences(stage.length) // size)
        batches = [draw(stage.source, size, stage.length, seed) for seed in range(repeats)]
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

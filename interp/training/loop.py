"""The training loop: stage by stage, from wherever the run had got to."""

import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass
from itertools import pairwise
from math import inf, isfinite, log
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
    """Train the model through whatever part of the plan the writer's folder lacks."""
    built_in = [stage.source for stage in plan.stages if isinstance(stage.source, MarkovSource)]
    for note in dict.fromkeys(note for source in built_in for note in source.notes):
        say(f"note: {note}")
    for fallback in dict.fromkeys(stage.backend.fallback for stage in plan.stages):
        if fallback:
            logging.getLogger("interp").warning(fallback)
    _Loop(plan, Trainer(model, plan.seed), writer, Journal(writer), callback).run(progress)


@dataclass(frozen=True)
class _Loop:
    plan: Plan
    trainer: Trainer
    writer: Writer
    journal: Journal
    callback: Callback | None

    def run(self, progress: bool) -> None:
        first = self.plan.first_step
        self.journal.resume(self.trainer)
        if not self.journal.entries:
            self._load_starting_weights()
            self.trainer.begin(self.plan.stages[0])
            loss = self.trainer.loss(first)
            self._check_not_diverged(first, loss, inf)
            floor, _ = _bayes_floor(self.plan.stages[0])
            self.journal.record(self.trainer, Entry(first, loss, floor, learning_rate=0.0))
        done = self.journal.entries[-1].step - first
        with progress_bar(done, self.plan.last_step - first, progress) as show:
            for index, stage in enumerate(self.plan.stages):
                if self.journal.entries[-1].step < stage.end:
                    self._train_stage(index, show)
        self.journal.finish()

    def _load_starting_weights(self) -> None:
        """Take given weights. A parent's history is copied too, so that the timeline is whole."""
        if self.plan.prepared is not None:
            models.set_weights(self.trainer.model, self.plan.prepared.weights, "The model")
        parent = self.plan.parent
        if parent is None:
            return
        if (earlier := _earlier_sources(self.plan.stages[0], parent)) is not None:
            self.writer.save_earlier_sources(earlier)
        for step in parent.steps[:-1]:
            self.writer.save_checkpoint(step, parent.factory.weights(step))
        weights = parent.factory.weights(self.plan.first_step)
        models.set_weights(self.trainer.model, weights, str(parent.path))

    def _train_stage(self, index: int, show: Show) -> None:
        plan = self.plan
        stage = plan.stages[index]
        resumed = self.journal.entries[-1].step
        self.trainer.begin(stage, new_optimiser=resumed == stage.start)
        floor, caption = _bayes_floor(stage)
        if len(plan.stages) > 1:
            caption += f", stage {index}"
        ceiling = DIVERGED_RATIO * max(self.journal.entries[0].loss, log(stage.states))
        saves = {stage.start + done for done in checkpoint_steps(stage.training)}
        losses = []
        for step in range(resumed + 1, stage.end + 1):
            rate = learning_rate(stage.training, step - 1 - stage.start)
            loss = self.trainer.step(step - 1, rate)
            losses.append(loss)
            if step in saves or not loss <= ceiling:
                self._check_not_diverged(step, loss, ceiling)
            show(step - plan.first_step, loss, caption)
            saved = None
            if step in saves:
                # Weights that came from elsewhere may have been trained at any length.
                if plan.parent is None and plan.prepared is None:
                    self.trainer.extend_lags(max(each.length for each in plan.stages[: index + 1]))
                self.journal.record(self.trainer, Entry(step, fmean(losses), floor, rate, index))
                saved = str(self.writer.checkpoint_path(step))
                losses.clear()
            if self.callback is not None:
                self.callback(asdict(Entry(step, loss, floor, rate, index)) | {"checkpoint": saved})

    def _check_not_diverged(self, step: int, loss: float, ceiling: float) -> None:
        # NaN attention is replaced by zeros, so the loss alone can look healthy.
        finite = all(weight.isfinite().all() for weight in self.trainer.model.parameters())
        if finite and isfinite(loss) and loss <= ceiling:
            return
        cause = f"the loss is {loss:.3g}" if finite else "the weights are no longer finite"
        raise InputError(
            f"Training diverged at step {step}: {cause}. Earlier checkpoints are kept in "
            f"{self.writer.folder}. Try a lower training.learning_rate or model.init_std, in a new "
            "folder."
        )


def _earlier_sources(stage: StagePlan, parent: Run) -> tuple[EarlierSource, ...] | None:
    """The other sources that the parent was trained on; None if some of them are unknown."""
    before = parent.training_source
    if before is None or parent.earlier_sources is None:
        return None
    spans = [(span.end, span.source) for span in parent.stages if span.start < stage.start]
    spans = spans or [(stage.start, source_name(before))]
    # Of consecutive spans on one source, only the last is listed.
    ended = [span for span, following in pairwise(spans) if span[1] != following[1]]
    _, last = spans[-1]
    if last != source_name(before) or not same_source(before, stage.source, stage.states):
        ended.append(spans[-1])
    added = (EarlierSource(until=min(end, stage.start), source=name) for end, name in ended)
    return (*parent.earlier_sources, *added)


def _bayes_floor(stage: StagePlan) -> tuple[float | None, str]:
    """The least loss possible on the stage's source, and how the progress bar words it."""
    if stage.sample is not None:
        batches = [stage.sample]
    else:
        assert isinstance(stage.source, MarkovSource)
        # In training-sized batches, which are known to be within the limits.
        size = min(stage.training.batch, 256)
        repeats = min(64, max(1, _FLOOR_CELLS // (size * stage.length * stage.states)))
        repeats = min(repeats, stage.source.most_sequences(stage.length) // size)
        batches = [draw(stage.source, size, stage.length, seed) for seed in range(repeats)]
    by_batch = [bayes_loss(batch, "all") for batch in batches]
    losses = [loss.mean() for loss in by_batch if loss is not None]
    if not losses:
        return None, "Bayes floor unknown"
    floor = fmean(losses)
    about = "" if batches[0].bayes_exact else "about "
    return floor, f"Bayes floor {about}{floor:.4f}"

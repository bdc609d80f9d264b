"""Running, once, every probe that a model supports."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

import pandas as pd
import torch

import probes
from interp.analysis.attention_records import AttentionRecord, Patterns, top_heads, windows_of
from interp.analysis.checkpoints import Checkpoints, for_probing
from interp.analysis.effort import (
    KEPT_HEADS,
    KEPT_SEQUENCES,
    LARGE_LENGTH,
    Effort,
    effort_for,
    held_out,
    is_large,
)
from interp.analysis.history import History, trace, with_stages
from interp.analysis.insides import INSIDES, Insides
from interp.analysis.latents import Latents, pool_of, read_beliefs, remembered_early
from interp.analysis.measurements import measure
from interp.analysis.setting import Setting, setting_for
from interp.models import checked_device
from interp.runs import (
    DEFAULT_LENGTH,
    InMemory,
    ModelFactory,
    Run,
    length_from_predictions,
    open_run,
    source_name,
)
from interp.sources import MarkovSource, as_source, infer_source
from probes import Batch, Estimate, InputError
from probes.behaviour import (
    AlgorithmResult,
    ClosedForm,
    StrategyResult,
    losses_by_position,
)
from probes.core import MIN_LOSS_GAIN, LossGain, Note, OutOfScope, one_thread, working
from probes.heads import HeadCounting, HeadResult
from probes.models import Inspectable, Predictor, as_predictor, check_states, predictor_for
from probes.timelines import Timeline, timeline_of


@dataclass(frozen=True)
class Analysis:
    """Everything that a report says of a model. All but `history` is of its last checkpoint.

    `run` is None for a model in memory, and `step` for one that has no step.
    """

    run: Run | None
    step: int | None
    source: Any
    has_runs_source: bool
    setting: Setting
    notes: tuple[Note, ...]
    algorithm: AlgorithmResult
    strategy: StrategyResult
    loss_gain: Estimate
    losses: pd.DataFrame
    closed_form: ClosedForm | None
    insides: Insides
    latents: Latents
    history: History | None
    attention: AttentionRecord | None

    @property
    def batch(self) -> Batch:
        return self.setting.batch

    @property
    def timeline(self) -> Timeline | None:
        return None if self.history is None else self.history.timeline

    @property
    def source_name(self) -> str:
        return "Batch" if isinstance(self.source, Batch) else source_name(self.source)

    def carries(self, head: HeadResult) -> int | None:
        found = self.insides.carriers
        return None if found is None else found.carries(head.layer, head.head)

    @property
    def assumptions(self) -> list[str]:
        return [note.text for note in self.notes if note.prominent]

    @property
    def is_worse_than_constant(self) -> bool:
        return self.loss_gain.value <= -MIN_LOSS_GAIN and self.loss_gain.high < 0

    @property
    def has_insides(self) -> bool:
        return all(note.topic != INSIDES for note in self.notes)

    def why_left_out(self, probe: str) -> str:
        return next(note.text for note in self.notes if note.topic in (probe, INSIDES))

    def counting_of(self, head: HeadResult) -> HeadCounting | None:
        found = self.insides.counting.heads if self.insides.counting else ()
        return next((c for c in found if (c.layer, c.head) == (head.layer, head.head)), None)


@one_thread()
@working("report")
def analyse(
    subject: Any, source: Any, length: int | None, sequences: int | None, device: str | torch.device
) -> Analysis:
    """`subject` is a run, a path to one, a model, or `{step: model}`."""
    source, place = as_source(source), checked_device(device)
    length = source.length if isinstance(source, Batch) else length
    if length is not None and length < 2:
        raise InputError(f"The length must be at least 2, not {length}.")
    if isinstance(subject, str | PathLike):
        subject = open_run(subject, source, length=length)
    run = subject if isinstance(subject, Run) else None
    factory = InMemory.of(subject) if run is None else run.factory
    notes = _model_notes(run, factory, source, length)
    has_runs_source = run is not None and source is None
    finds_length = length is None and _is_first_chance(run, source)
    if run is not None:
        source = run.source if source is None and not run.infers_source else source
        length = run.length if length is None else length
    last = for_probing(factory.model(factory.steps[-1], place, length), factory)
    model = as_predictor(last, length)
    length = length or _longest_default(model)
    if finds_length:
        trained = length_from_predictions(model, source, length)
        if run is None or trained.length < length:
            notes = [*(note for note in notes if note.topic != "length"), trained.note]
        length = trained.length
    if source is None:
        inferred = infer_source(model, length)
        source = inferred.source
        notes = [inferred.note, *(note for note in notes if note.topic != "source")]
    model, setting, effort = _prepare(model, run, source, length, sequences, notes)
    batch, pool, history = setting.batch, pool_of(setting), None
    checkpoints = Checkpoints(factory, model, place, length)
    found = measure(checkpoints, setting, effort, pool, notes)
    insides = found.insides
    kept = top_heads(insides.induction, KEPT_HEADS) if insides.induction else []
    heads = [(head.layer, head.head) for head in kept]
    has_remembered = False
    if found.scores:
        timeline = with_stages(timeline_of(found.scores, model, batch), run)
        with_reliance = insides.reliance is not None and not effort.is_large
        history = trace(checkpoints, timeline, setting, effort, heads, with_reliance)
        home = run.training_source if run is not None and setting.is_elsewhere else source
        has_remembered = remembered_early(checkpoints, timeline, found.blends, home, pool)
    beliefs = read_beliefs(checkpoints, batch, source, effort, notes)
    log_probs = model.log_probs(batch.tokens)
    return Analysis(
        run=run,
        step=factory.steps[-1] if factory.has_steps else None,
        source=source,
        has_runs_source=has_runs_source,
        setting=setting,
        notes=tuple(notes),
        algorithm=found.algorithm,
        strategy=probes.strategy(model, batch),
        loss_gain=insides.reliance.gain
        if insides.reliance
        else LossGain(batch, log_probs).estimate,
        losses=losses_by_position(batch, log_probs),
        closed_form=found.closed_form,
        insides=insides,
        latents=Latents(beliefs, found.blends, has_remembered),
        history=history,
        attention=_attention(model, batch, heads, history),
    )


def _model_notes(
    run: Run | None, factory: ModelFactory, source: Any, length: int | None
) -> list[Note]:
    """What was assumed about the model, less what the request itself settles."""
    if run is not None:
        settled = {"source": source is not None, "length": length is not None}
        return [note for note in run.notes if not settled.get(note.topic)]
    if len({id(factory.model(step)) for step in factory.steps}) < len(factory.steps):
        advice = "To keep a model as it is at a step, store copy.deepcopy(model)."
        return [Note(f"Several steps have one and the same model. {advice}")]
    return []


def _is_first_chance(run: Run | None, source: Any) -> bool:
    """To find the trained length. A run has found its own, but a source makes that sharper."""
    if run is None:
        return True
    return run.infers_source and source is not None and run.origin.length is None


def _longest_default(model: Predictor) -> int:
    """A TransformerLens model's context is usually its training length. Other models' is not."""
    context = model.max_length or DEFAULT_LENGTH
    if not isinstance(model, Inspectable):
        return min(context, DEFAULT_LENGTH)
    return min(context, LARGE_LENGTH) if is_large(model) else context


def _prepare(
    model: Predictor,
    run: Run | None,
    source: Any,
    length: int,
    sequences: int | None,
    notes: list[Note],
) -> tuple[Predictor, Setting, Effort]:
    """The model, with its insides if it has them; the held-out batch; and what it can afford."""
    if isinstance(source, MarkovSource):
        check_states(model, source.states, length)
        notes += source.notes
    states = model.count_states(length)
    try:
        model = model.inspectable(length)
    except OutOfScope as reason:
        notes.append(Note(f"{reason} Those sections are left out.", INSIDES))
    effort = effort_for(model, length, sequences)
    batch = held_out(source, states, length, effort.sequences)
    model, setting = predictor_for(model, batch), setting_for(batch, source, run)
    notes += setting.notes
    return model, setting, effort


def _attention(
    model: Predictor, batch: Batch, heads: Sequence[tuple[int, int]], history: History | None
) -> AttentionRecord | None:
    if not (heads and isinstance(model, Inspectable)):
        return None
    viewed = batch[:KEPT_SEQUENCES]
    patterns: dict[int | None, Patterns]
    patterns = history.patterns if history else {None: windows_of(model, viewed, heads)}
    transitions = history.timeline.transitions if history else ()
    return AttentionRecord(viewed, heads, len(model.heads), patterns, transitions)

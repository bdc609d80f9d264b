"""From what a user gives to an empty `Analysis`: the model, the length, the source, the batch."""

from dataclasses import replace
from os import PathLike
from typing import Any

import torch

from interp.analysis import batches, machines
from interp.analysis.budget import LARGE_LENGTH, budget_for, is_large
from interp.analysis.checkpoints import Checkpoints, as_probed
from interp.analysis.history import checkpoint_scores
from interp.analysis.measurement import Analysis, Skipped
from interp.models import checked_device
from interp.runs import (
    DEFAULT_LENGTH,
    InMemory,
    ModelFactory,
    Run,
    length_from_predictions,
    open_run,
    same_source,
    source_name,
)
from interp.sources import Inferred, MarkovSource, SourceLike, as_source, infer_source
from probes import Batch, InputError, Source
from probes.core import RELIABLE_SEQUENCES, Note, OutOfScope, one_thread
from probes.models import Inspectable, Predictor, check_states, predictor_for

_ONE_CHECKPOINT = Skipped("Phases need at least two checkpoints.", prominent=False)


@one_thread()
def prepare(
    subject: Any,
    source: SourceLike | Batch | None = None,
    length: int | None = None,
    sequences: int | None = None,
    device: str | torch.device = "cpu",
) -> tuple[Analysis, Checkpoints]:
    """Open a run, a path, a model or `{step: model}`, and find out what was not given."""
    given = as_source(source)
    place = checked_device(device)
    if isinstance(given, Batch):
        length = given.length
    if length is not None and length < 2:
        raise InputError(f"The length must be at least 2, not {length}.")
    if isinstance(subject, str | PathLike):
        subject = open_run(subject, given, length=length)
    run = subject if isinstance(subject, Run) else None
    factory = run.factory if run else InMemory.of(subject)
    notes = _model_notes(run, factory, given, length)

    known = given
    if run and given is None and not run.infers_source:
        known = run.source
    likely_length = length or (run.length if run else None)
    network = factory.model(factory.steps[-1], place, likely_length)
    model = as_probed(network, factory, likely_length)
    likely_length = likely_length or _default_length(model)
    if length is None and _should_find_length(run, given):
        trained = length_from_predictions(model, known, likely_length)
        if run is None or trained.length < likely_length:
            notes = [*_without("length", notes), trained.note]
        likely_length = trained.length
    length = likely_length
    inferred = None
    if known is None:
        inferred = infer_source(model, length)
        known = inferred.source
        notes = [inferred.note, *_without("source", notes)]

    analysis, model = _on_source(model, factory, known, length, sequences)
    analysis = replace(analysis, run=run, has_runs_source=bool(run) and given is None)
    if inferred is not None:
        analysis = _with_inferred(analysis, inferred)
    caveats = [*_batch_notes(analysis.batch), *_length_notes(run, length)]
    analysis = with_training_source(analysis)
    notes += [*analysis.notes, *caveats]
    if len(factory.steps) == 1:
        analysis = analysis.with_results({checkpoint_scores: _ONE_CHECKPOINT})
    return replace(analysis, notes=notes), Checkpoints(factory, model, length, place)


def _with_inferred(analysis: Analysis, inferred: Inferred) -> Analysis:
    results = {} if inferred.machine is None else {machines.machine: inferred.machine}
    return replace(analysis.with_results(results), has_inferred_source=True)


def _without(topic: str, notes: list[Note]) -> list[Note]:
    return [note for note in notes if note.topic != topic]


def _model_notes(
    run: Run | None, factory: ModelFactory, source: Source | Batch | None, length: int | None
) -> list[Note]:
    """What was assumed about the model, less what the request itself settles."""
    if run is not None:
        is_settled = {"source": source is not None, "length": length is not None}
        return [note for note in run.notes if not is_settled.get(note.topic)]
    distinct = {id(factory.model(step)) for step in factory.steps}
    if len(distinct) < len(factory.steps):
        advice = "To keep a model as it is at a step, store copy.deepcopy(model)."
        return [Note(f"Several steps have one and the same model. {advice}")]
    return []


def _should_find_length(run: Run | None, source: Source | Batch | None) -> bool:
    """A run has found its own trained length, but a source makes that search sharper."""
    if run is None:
        return True
    return run.infers_source and source is not None and run.origin.length is None


def _default_length(model: Predictor) -> int:
    """A TransformerLens model's context is usually its training length. Other models' is not."""
    context = model.max_length or DEFAULT_LENGTH
    if not isinstance(model, Inspectable):
        return min(context, DEFAULT_LENGTH)
    if is_large(model):
        return min(context, LARGE_LENGTH)
    return context


def _on_source(
    model: Predictor,
    factory: ModelFactory,
    source: Source | Batch,
    length: int,
    sequences: int | None,
) -> tuple[Analysis, Predictor]:
    """The analysis with its batch and budget, and the model with its heads if it has them."""
    notes: tuple[Note, ...] = ()
    if isinstance(source, MarkovSource):
        check_states(model, source.states, length)
        notes = source.notes
    states = model.count_states(length)
    why_no_heads = ""
    try:
        model = model.inspectable(length)
    except OutOfScope as reason:
        why_no_heads = str(reason)
    budget = budget_for(model, length, sequences)
    batch = batches.held_out(source, states, length, budget.sequences)
    analysis = Analysis(
        steps=factory.steps,
        source=source,
        batch=batch,
        training_batch=batch,
        budget=budget,
        has_steps=factory.has_steps,
        why_no_heads=why_no_heads,
        notes=notes,
    )
    return analysis, predictor_for(model, batch)


def with_training_source(analysis: Analysis) -> Analysis:
    """On a source that the model was not trained on, that of its training competes too."""
    batch = analysis.batch
    training = analysis.run.training_source if analysis.run else None
    if training is None or training.states != batch.states:
        return analysis
    if same_source(training, analysis.source, batch.states):
        return analysis
    training_batch = batches.training_batch_like(batch, training)
    trained = batches.trained_strategies(training_batch, batch)
    if not isinstance(analysis.source, MarkovSource):
        training_batch = batches.with_strategies_of(training_batch, batch)
    note = Note(
        f"The model was trained on {source_name(training)}, and is probed here on "
        f"{source_name(analysis.source)}, which it has not seen. Its algorithm is judged on fresh "
        "chains and its training source; every other number describes it on the new source."
    )
    return replace(
        analysis,
        batch=batch.with_strategies(trained),
        training_batch=training_batch,
        trained_strategies=list(trained),
        notes=[*analysis.notes, note],
    )


def _length_notes(run: Run | None, length: int) -> list[Note]:
    if run is None or run.training_source is None:
        return []
    config = run.config
    # Weights that came from elsewhere may have been trained at any length.
    if not config.get("training") or config.get("parent") or config.get("prepared_sha256"):
        return []
    longest = max(stage["length"] for stage in config.get("stages") or [config])
    if length <= longest:
        return []
    return [Note(f"The model was trained on at most {longest} tokens, and is probed on {length}.")]


def _batch_notes(batch: Batch) -> list[Note]:
    texts = []
    if len(batch) < RELIABLE_SEQUENCES:
        texts.append(
            f"With only {len(batch)} sequences the intervals are unreliable: they are widened, but "
            f"still cover less than 95% of the time. Use at least {RELIABLE_SEQUENCES}."
        )
    # A source with beliefs and no order is a hidden chain, which has none to give.
    if batch.order is None and batch.belief_function is None:
        texts.append(
            "The source does not give its order, so the reference counters stop at the trigram."
        )
    if batch.bayes_law is None:
        texts.append("The source's Bayes law is unknown, so there is no Bayes gap or floor.")
    elif not batch.bayes_exact:
        texts.append("The source's Bayes law is approximate, and so are the Bayes gap and floor.")
    return [Note(text) for text in texts]

"""Probes over a run's checkpoints, and over several models."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from typing import Any

import pandas as pd

import probes
from interp.analysis.attention_records import AttentionRecord, windows_of
from interp.analysis.checkpoints import Checkpoints, for_probing
from interp.analysis.effort import KEPT_HEADS, KEPT_SEQUENCES, held_out
from interp.analysis.history import key_steps, with_stages
from interp.runs import CPU, InMemory, Run, as_run, same_source, source_name
from probes import Batch, InputError, Result
from probes.behaviour import StrategyResult, Transition
from probes.core import as_tokens, columns, one_thread, probe
from probes.models import Model, as_predictor, inspectable_for, parse_parts, predictor_for
from probes.timelines import Timeline, score_checkpoint, timeline_of


@probe
def timeline(
    run: Run | str | PathLike[str] | Mapping[int, Model], batch: Batch | None = None
) -> Timeline:
    """Find the phases of training, the transitions between them, and when each head formed.

    Args:
        run: A run, a path to one, or `{step: model}` with any models from token ids to logits.
        batch: The sequences to score on; by default held-out ones of the run's source. Models in
            memory need it.

    Returns:
        A `Timeline`, as from `probes.transitions`. `interp.plot` draws it.
    """
    if isinstance(run, Mapping):
        if batch is None:
            raise InputError("Models in memory have no source, so pass the batch to score on.")
        return probes.transitions(run, batch)
    opened = as_run(run)
    if batch is None:
        batch = held_out(opened.source, opened.states, opened.length)
    length = getattr(batch, "length", opened.length)
    network = for_probing(opened.factory.model(opened.steps[-1], CPU, length), opened.factory)
    last = predictor_for(network, batch)
    checkpoints = Checkpoints(opened.factory, last, CPU, length)
    scores = checkpoints.measure(partial(score_checkpoint, batch=batch), opened.steps)
    return with_stages(timeline_of(scores, last, batch), opened)


@dataclass(frozen=True)
class Comparison(Result):
    """Each model's `strategy`, all on one batch."""

    results: Mapping[str, StrategyResult]

    def to_frame(self) -> pd.DataFrame:
        """One row for each model and strategy."""
        frames = {
            name: result.to_frame().assign(
                **columns(result.loss, "loss"), **columns(result.bayes_gap, "bayes_gap")
            )
            for name, result in self.results.items()
        }
        return pd.concat(frames, names=["model"]).reset_index("model").reset_index(drop=True)


@probe
def compare(models: Mapping[str, Any], batch: Batch | None = None) -> Comparison:
    """Measure `probes.strategy` for several models on one batch.

    Args:
        models: By name: a run or a path to one, any model from token ids to logits, or
            `{step: model}`. Of several checkpoints, the last is taken.
        batch: The sequences to score on; by default held-out ones of the runs' common source.

    Returns:
        A `Comparison`, whose `results` are by name. `interp.plot` draws it.
    """
    if not isinstance(models, Mapping) or not models:
        raise InputError('compare takes named runs or models, as in {"one": run, "two": other}.')
    opened = {
        name: as_run(each) if isinstance(each, str | PathLike) else each
        for name, each in models.items()
    }
    factories = {
        name: each.factory if isinstance(each, Run) else InMemory.of(each)
        for name, each in opened.items()
    }
    length = getattr(batch, "length", None)
    last = {name: each.model(each.steps[-1], CPU, length) for name, each in factories.items()}
    if batch is None:
        runs = [each for each in opened.values() if isinstance(each, Run)]
        batch = _common_batch(runs, [as_predictor(model).max_length for model in last.values()])
    return Comparison({name: probes.strategy(model, batch) for name, model in last.items()})


def _common_batch(runs: list[Run], contexts: list[int | None]) -> Batch:
    if not runs:
        raise InputError("No run is given, so pass the batch to compare on.")
    # An inferred source is a finding about one model, and no reason to refuse.
    first, *others = [run for run in runs if not run.infers_source] or runs[:1]
    for other in others:
        if not same_source(first.source, other.source, first.states):
            raise InputError(
                f"The runs have different sources ({source_name(first.source)} in {first.path}; "
                f"{source_name(other.source)} in {other.path}), so pass the batch to compare on."
            )
    length = min([run.length for run in runs] + [each for each in contexts if each])
    return held_out(first.source, first.states, length)


@one_thread()
def record_attention(
    subject: Any, tokens: Any, labels: Sequence[str], heads: Any
) -> AttentionRecord:
    """For a run of several checkpoints, at its key steps."""
    run = subject if isinstance(subject, Run) else None
    length = tokens.length if isinstance(tokens, Batch) else as_tokens(tokens).shape[1]
    last = as_predictor(subject if run is None else run.model(), length).inspectable(length)
    if isinstance(tokens, Batch):
        batch = replace(tokens[:KEPT_SEQUENCES], labels=tuple(labels) or tokens.labels)
    else:
        batch = Batch.from_tokens(tokens, last.states, labels=labels)[:KEPT_SEQUENCES]
    if not last.heads:
        raise InputError("The model has no attention heads.")
    parts = parse_parts(last.heads[:KEPT_HEADS] if heads is None else heads, last)
    shown = [(part.layer, part.head) for part in parts if part.head is not None]
    if not len(parts) == len(shown) or not 0 < len(shown) <= KEPT_HEADS:
        raise InputError(f"heads must name 1 to {KEPT_HEADS} heads, as in [(0, 0), (1, 0)].")
    models: Iterable[tuple[int | None, Model]] = [(None, last)]
    transitions: Sequence[Transition] = ()
    if run is not None and len(run.steps) > 1:
        phases = timeline(run)
        models = ((step, run.model(step)) for step in key_steps(phases))
        transitions = phases.transitions
    patterns = {s: windows_of(inspectable_for(model, batch), batch, shown) for s, model in models}
    return AttentionRecord(batch, shown, len(last.heads), patterns, transitions)

"""Several models side by side, on one batch."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any

import pandas as pd

import probes
from interp.analysis.batches import held_out
from interp.runs import CPU, InMemory, Run, as_run, same_source, source_name
from probes import Batch, InputError, Result
from probes.behaviour import StrategyResult
from probes.core import columns, probe
from probes.models import as_predictor


@dataclass(frozen=True)
class Comparison(Result):
    """The result of `interp.compare`: each model's `strategy`, all on one batch."""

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
    length = getattr(batch, "length", None)
    runs = []
    last = {}
    for name, given in models.items():
        if isinstance(given, str | PathLike | Run):
            runs.append(as_run(given))
            factory = runs[-1].factory
        else:
            factory = InMemory.of(given)
        last[name] = factory.model(factory.steps[-1], CPU, length)
    if batch is None:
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

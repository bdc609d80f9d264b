"""How often the trained length and the hidden settings of other people's models are found.

`python -m benchmarks.recognition FOLDER [COUNT]` trains the models that the folder lacks.
"""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import torch
import typer

import interp
import probes
from benchmarks.foreign_models import Trial, trained_weights, trial, untrained
from interp.runs import length_from_predictions, open_run
from probes.core import divergence
from probes.models import as_predictor

FIRST_SEED = 1000
"""The rules and their thresholds were chosen on seeds under 100."""


def length_outcome(case: Trial, model: Any, length: int) -> str:
    """How a length compares with the trained one, and whether it changes the verdict."""
    if length == case.trained:
        return "exact"
    source = interp.source(case.source)
    batches = (source.sample(128, each, seed=1) for each in (length, case.trained))
    found, right = (probes.algorithm(model, batch) for batch in batches)
    is_same = (found.kind, found.lags) == (right.kind, right.lags)
    side = "too short" if length < case.trained else "too long"
    verdict = "the same" if is_same else "another"
    return f"{side}, {verdict} verdict"


def settings_outcome(case: Trial, model: Any, path: Path, source: probes.Source | None) -> str:
    """How near the model that is opened from `path` comes to the one that was saved."""
    try:
        opened = open_run(path, source, length=case.trained).model()
    except probes.InputError:
        return "asked"
    tokens = interp.source(case.source).sample(256, case.trained, seed=1).tokens
    own, theirs = (probes.Adapter(each).log_probs(tokens) for each in (model, opened))
    distance = float(divergence(own.exp(), theirs).mean())
    limits = (limit for limit in (1e-5, 0.001, 0.005) if distance < limit)
    return next((f"within {limit:.5f} nats" for limit in limits), "wrong")


def main(folder: Path, count: Annotated[int, typer.Argument()] = 100) -> None:
    """Print how often each outcome occurs."""
    folder.mkdir(parents=True, exist_ok=True)
    tally: Counter[tuple[str, str, str]] = Counter()
    for case in map(trial, range(FIRST_SEED, FIRST_SEED + count)):
        path = folder / f"{case.seed}.pt"
        if not path.exists():
            torch.save(trained_weights(case, "cpu"), path)
        model = untrained(case)
        model.load_state_dict(torch.load(path))
        tally["length", "whole context", length_outcome(case, model, case.context)] += 1
        for given, source in (("source", interp.source(case.source)), ("no source", None)):
            found = length_from_predictions(as_predictor(model), source, case.context)
            tally["length", given, length_outcome(case, model, found.length)] += 1
            tally["settings", given, settings_outcome(case, model, path, source)] += 1
    for outcome, times in sorted(tally.items()):
        print(*outcome, times, sep=" | ")


if __name__ == "__main__":
    typer.run(main)

"""The measurements that need no other's result, and so can be made side by side."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import probes
from interp.analysis.checkpoints import Checkpoints
from interp.analysis.effort import Effort
from interp.analysis.insides import Insides, find_circuit, look_inside, unless_refused
from interp.analysis.setting import Setting
from probes import Batch
from probes.behaviour import AlgorithmResult, BlendResult, ClosedForm
from probes.core import Note
from probes.models import Inspectable, Predictor
from probes.timelines import CheckpointScores, score_checkpoint

R = TypeVar("R")


@dataclass(frozen=True)
class Measurements:
    """`scores` is empty for a lone checkpoint, and `blends` for a source that is no pool."""

    algorithm: AlgorithmResult
    insides: Insides
    closed_form: ClosedForm | None
    scores: dict[int, CheckpointScores]
    blends: dict[int, BlendResult]


def measure(
    checkpoints: Checkpoints,
    setting: Setting,
    effort: Effort,
    pool: Batch | None,
    notes: list[Note],
) -> Measurements:
    model, batch, steps = checkpoints.last, setting.batch, checkpoints.steps

    def judge() -> tuple[AlgorithmResult, Insides]:
        """One job, since these share their passes. It runs in this process, so it can add notes."""
        verdict = probes.algorithm(model, setting.home, sequences=effort.for_algorithm)
        if not isinstance(model, Inspectable):
            return verdict, Insides()
        return verdict, look_inside(model, setting, effort, notes)

    def score(each: Predictor) -> tuple[CheckpointScores | None, BlendResult | None]:
        scores = score_checkpoint(each, batch) if len(steps) > 1 else None
        return scores, None if pool is None else probes.blend(each, pool)

    jobs: list[Callable[[], Any]] = [
        judge,
        partial(_with_notes, "circuit", partial(find_circuit, model, batch)),
        partial(_with_notes, "closed form", partial(probes.closed_form, model, batch)),
        *checkpoints.jobs(score, steps),
    ]
    (verdict, insides), (circuit, on_circuit), (closed_form, on_form), *scored = checkpoints.run(
        "probes and checkpoints", jobs
    )
    # Without heads, a note already says why there is no circuit.
    if insides.induction is not None:
        insides = replace(insides, circuit=circuit)
        notes += on_circuit
    notes += on_form
    scores, blends = (
        {step: each for step, each in zip(steps, column, strict=True) if each is not None}
        for column in zip(*scored, strict=True)
    )
    return Measurements(verdict, insides, closed_form, scores, blends)


def _with_notes(topic: str, probe: Callable[[], R]) -> tuple[R | None, list[Note]]:
    notes: list[Note] = []
    return unless_refused(notes, topic, probe), notes

"""Judging `probes.algorithm` and `probes.carriers` on the zoo and the black boxes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import probes
from interp.sources import as_source
from interp.studies.calibration.black_boxes import BlackBox, black_boxes
from interp.studies.calibration.hand_tests import Label, label
from interp.studies.calibration.zoo import SetName, Specimen, specimens
from probes.behaviour import AlgorithmResult
from probes.core import draw
from probes.models import Model

_SEQUENCES = 256


@dataclass(frozen=True)
class Judgement:
    """A model's label beside the probes' verdict. `carried` is the order that a head carries."""

    name: str
    label: Label | None
    found: AlgorithmResult
    has_heads: bool = False
    carried: int | None = None

    @property
    def mark(self) -> str:
        """One of ok, unsure, WRONG and no label. A false or missed carrier is wrong too."""
        if self.label is None:
            return "no label"
        is_right = self.found.kind == self.label.kind and self.found.order in self.label.orders
        if not self.found.certain or (self.found.kind == "unexplained" and not is_right):
            return "unsure"
        needs_carrier = self.has_heads and self.found.kind == "counts" and self.found.order
        expected = self.found.order if needs_carrier else None
        return "ok" if is_right and self.carried == expected else "WRONG"

    def __str__(self) -> str:
        found = self.found
        truth = _described(self.label.kind, self.label.orders) if self.label else ""
        explained = f"{found.explained.value:.2f}" if found.explained else ""
        return (
            f"  {self.mark:10}{self.name:28}{truth:20}{_described(found.kind, [found.order]):16}"
            f"{float(found.counting or 0):<10.2f}{explained:11}{self.carried or ''}"
        )


def judge_specimen(specimen: Specimen, model: Model, seed: int = 1) -> Judgement:
    """Label a trained model by the hand-made inputs, and probe it."""
    batch = draw(as_source(specimen.source), _SEQUENCES, specimen.length, seed)
    truth = label(model, batch.states, batch.length, specimen.hidden_law)
    found = probes.algorithm(model, batch, seed=seed)
    if specimen.is_recurrent:
        return Judgement(specimen.name, truth, found)
    carriers = probes.carriers(model, batch, seed=seed)
    carried = carriers.order if carriers.heads else None
    return Judgement(specimen.name, truth, found, has_heads=True, carried=carried)


def judge_box(box: BlackBox, seed: int = 1) -> Judgement:
    """Probe a black box, whose label is known."""
    batch = draw(box.source, _SEQUENCES, box.length, seed)
    return Judgement(box.name, box.label, probes.algorithm(box, batch, seed=seed))


def _judgements(which: SetName, folder: Path, seed: int) -> Iterator[Judgement]:
    for specimen, training_seed in specimens(which, seed):
        yield judge_specimen(specimen, specimen.trained(folder / which, training_seed), seed)
    for box in black_boxes(which, seed):
        yield judge_box(box, seed)


def _described(kind: str, orders: Sequence[int | None]) -> str:
    return f"{kind} {'/'.join(str(order) for order in orders if order is not None)}"


def print_zoo(folder: Path, seed: int = 1) -> bool:
    """Train what `folder` lacks, and judge both sets. True if no confident verdict is wrong."""
    wrong = 0
    for which in get_args(SetName):
        print(f"\n{which:40}{'label':20}{'found':16}counting  explained  carried", flush=True)
        marks = []
        for judgement in _judgements(which, folder, seed):
            print(judgement, flush=True)
            marks.append(judgement.mark)
        counts = (f"{marks.count(mark)} {mark}" for mark in ("ok", "unsure", "WRONG", "no label"))
        print(f"Of {len(marks)} models: {', '.join(counts)}.")
        wrong += marks.count("WRONG")
    return not wrong

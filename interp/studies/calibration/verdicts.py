"""Judging `probes.algorithm` and `probes.carriers` on the zoo and the black boxes."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import probes
from interp.sources import as_source
from interp.studies.calibration.black_boxes import BlackBox, black_boxes
from interp.studies.calibration.hand_tests import Label, label
from interp.studies.calibration.zoo import SetName, Specimen, specimens
from probes.behaviour import AlgorithmResult
from probes.core import draw

_SEQUENCES = 256


@dataclass(frozen=True)
class Judgement:
    """`carried` is the order that some head carries: None if none does, or it has no heads."""

    name: str
    label: Label | None
    found: AlgorithmResult
    has_heads: bool = False
    carried: int | None = None

    @property
    def mark(self) -> str:
        """An unsure verdict is neither right nor wrong. A false or missed carrier is wrong."""
        if self.label is None:
            return "no label"
        is_right = self.found.kind == self.label.kind and self.found.order in self.label.orders
        if not self.found.certain or (self.found.kind == "unexplained" and not is_right):
            return "unsure"
        counted = self.found.order if self.found.kind == "counts" and self.has_heads else None
        return "ok" if is_right and self.carried == (counted or None) else "WRONG"


def judge_specimen(specimen: Specimen, model: Any, seed: int = 1) -> Judgement:
    batch = draw(as_source(specimen.source), _SEQUENCES, specimen.length, seed)
    truth = label(model, batch.states, batch.length, specimen.hidden_law)
    found = probes.algorithm(model, batch, seed=seed)
    if specimen.is_recurrent:
        return Judgement(specimen.name, truth, found)
    carriers = probes.carriers(model, batch, seed=seed)
    return Judgement(specimen.name, truth, found, True, carriers.order if carriers.heads else None)


def judge_box(box: BlackBox, seed: int = 1) -> Judgement:
    batch = draw(box.source, _SEQUENCES, box.length, seed)
    return Judgement(box.name, box.label, probes.algorithm(box, batch, seed=seed))


def _judgements(which: SetName, folder: Path, seed: int) -> Iterator[Judgement]:
    for specimen, training_seed in specimens(which, seed):
        yield judge_specimen(specimen, specimen.trained(folder / which, training_seed), seed)
    for box in black_boxes(which, seed):
        yield judge_box(box, seed)


def _described(kind: str, orders: Any) -> str:
    return f"{kind} {'/'.join(str(order) for order in orders if order is not None)}"


def print_zoo(folder: Path, seed: int = 1) -> bool:
    """Train what `folder` lacks, and judge both sets. True if no confident verdict is wrong."""
    marks: list[str] = []
    sets: tuple[SetName, ...] = ("tuning", "judging")
    for which in sets:
        print(f"\n{which:40}{'label':20}{'found':16}counting  explained  carried", flush=True)
        first = len(marks)
        for each in _judgements(which, folder, seed):
            found, truth = each.found, each.label
            print(
                f"  {each.mark:10}{each.name:28}"
                f"{'' if truth is None else _described(truth.kind, truth.orders):20}"
                f"{_described(found.kind, [found.order]):16}{float(found.counting or 0):<10.2f}"
                f"{'' if found.explained is None else f'{found.explained.value:.2f}':11}"
                f"{each.carried or ''}",
                flush=True,
            )
            marks.append(each.mark)
        counts = (f"{marks[first:].count(m)} {m}" for m in ("ok", "unsure", "WRONG", "no label"))
        print(f"Of {len(marks) - first} models: {', '.join(counts)}.")
    return "WRONG" not in marks

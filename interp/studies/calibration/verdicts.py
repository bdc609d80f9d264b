"""Judging `probes.algorithm` and `probes.carriers` on the zoo and the black boxes."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar, get_args

import probes
from interp.sources import as_source
from interp.studies.calibration.black_boxes import black_boxes
from interp.studies.calibration.boxes import BlackBox
from interp.studies.calibration.hand_tests import label
from interp.studies.calibration.labels import Label, written
from interp.studies.calibration.zoo import SetName, Specimen, specimens
from probes.behaviour import AlgorithmResult
from probes.core import draw
from probes.models import Model

MARKS = ("ok", "named", "unsure", "WRONG", "no label")
_SEQUENCES = 256
_Member = TypeVar("_Member")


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
        """One of `MARKS`. A right verdict is ok if it is certain, and named if it is not.

        Any other is WRONG if it is certain of a kind, and else unsure.
        A false or missed carrier makes a certain verdict wrong too.
        """
        if self.label is None:
            return "no label"
        is_right = self.label.accepts(self.found)
        if not self.found.certain:
            return "named" if is_right else "unsure"
        if not is_right:
            return "unsure" if self.found.kind == "unexplained" else "WRONG"
        needs_carrier = self.has_heads and self.found.kind == "counts" and self.found.order
        expected = self.found.order if needs_carrier else None
        return "ok" if self.carried == expected else "WRONG"

    def __str__(self) -> str:
        found = self.found
        lags = "" if found.lags is None else written(found.lags)
        verdict = f"{found.kind} {lags}{' forgets' if found.memory else ''}"
        explained = f"{found.explained.value:.2f}" if found.explained else ""
        return (
            f"  {self.mark:10}{self.name:28}{verdict:24} {explained:11}"
            f"{self.carried or '':<9}{self.label or ''}"
        )


def judge_specimen(specimen: Specimen, model: Model, seed: int = 1) -> Judgement:
    """Label a trained model by the hand-made inputs, and probe it."""
    batch = draw(as_source(specimen.source), _SEQUENCES, specimen.length, seed)
    truth = label(model, batch.states, batch.length, specimen.hidden_law, specimen.source)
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


def judge_specimens(
    which: SetName, folder: Path, seed: int = 1, names: Collection[str] | None = None
) -> Iterator[Judgement]:
    """Judge a set's trained models, or those in `names`. What `folder` lacks is trained."""
    members = {each.name: (each, training_seed) for each, training_seed in specimens(which, seed)}
    for specimen, training_seed in _named(members, names):
        yield judge_specimen(specimen, specimen.trained(folder / which, training_seed), seed)


def judge_boxes(
    which: SetName, seed: int = 1, names: Collection[str] | None = None
) -> Iterator[Judgement]:
    """Judge a set's exact predictors, or those in `names`."""
    for box in _named({box.name: box for box in black_boxes(which, seed)}, names):
        yield judge_box(box, seed)


def _named(members: Mapping[str, _Member], names: Collection[str] | None) -> list[_Member]:
    return [members[name] for name in (members if names is None else names)]


def totals(judgements: Iterable[Judgement]) -> str:
    """How many have each mark."""
    marks = [judgement.mark for judgement in judgements]
    return ", ".join(f"{marks.count(mark)} {mark}" for mark in MARKS)


def print_zoo(folder: Path, seed: int = 1) -> bool:
    """Train what `folder` lacks, and judge both sets. True if no confident verdict is wrong."""
    is_sound = True
    for which in get_args(SetName):
        for group, judgements in (
            ("trained models", judge_specimens(which, folder, seed)),
            ("exact predictors", judge_boxes(which, seed)),
        ):
            print(f"\n{f'{which}: {group}':40}{'found':25}explained  carried  label", flush=True)
            judged = []
            for judgement in judgements:
                print(judgement, flush=True)
                judged.append(judgement)
            print(f"Of {len(judged)} {group}: {totals(judged)}.")
            is_sound &= all(each.mark != "WRONG" for each in judged)
    return is_sound

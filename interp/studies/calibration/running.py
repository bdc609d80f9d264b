"""Running the cases, and printing expected against found."""

from dataclasses import dataclass
from typing import Any

from interp.constructions import assemble
from interp.studies.calibration.cases import CASES, Case
from interp.studies.calibration.checks import ask

SEQUENCES, LENGTH = 128, 100


@dataclass(frozen=True)
class Outcome:
    question: str
    expected: Any
    found: Any

    @property
    def right(self) -> bool:
        return bool(self.found == self.expected)


def run_case(case: Case, seed: int = 1, sequences: int = SEQUENCES) -> list[Outcome]:
    model, source = assemble(case.construction, length=LENGTH, **case.options)
    answer = ask(model, source.sample(sequences, LENGTH, seed))
    return [Outcome(question, right, answer(question)) for question, right in case.expected.items()]


def _shown(answer: Any) -> str:
    if isinstance(answer, dict):
        answer = [f"{head}: {value}" for head, value in answer.items()]
    return "; ".join(answer) or "none" if isinstance(answer, list) else str(answer)


def print_calibration(seed: int = 1) -> bool:
    """True if every answer is right."""
    outcomes = []
    print(f"{'':8}{'question':16}{'expected':36}found")
    for case in CASES:
        print(f"\n{case}", flush=True)
        for each in run_case(case, seed):
            mark = "ok" if each.right else "WRONG"
            print(f"  {mark:6}{each.question:16}{_shown(each.expected):34}  {_shown(each.found)}")
            outcomes.append(each.right)
    print(f"\n{sum(outcomes)} of {len(outcomes)} answers are right, on {len(CASES)} models.")
    return all(outcomes)

"""Running the cases, and printing expected against found."""

from typing import Any

from interp.constructions import assemble
from interp.studies.calibration.cases import CASES, Case
from interp.studies.calibration.checks import answers

SEQUENCES = 128
LENGTH = 100


def run_case(case: Case, seed: int = 1, sequences: int = SEQUENCES) -> dict[str, Any]:
    """Build a case's model, and return the probes' answer to each of its questions."""
    model, source = assemble(case.construction, length=LENGTH, **case.options)
    return answers(model, source.sample(sequences, LENGTH, seed), case.expected)


def _shown(answer: Any) -> str:
    if isinstance(answer, dict):
        answer = [f"{head}: {value}" for head, value in answer.items()]
    if isinstance(answer, list):
        return "; ".join(answer) or "none"
    return str(answer)


def print_calibration(seed: int = 1) -> bool:
    """Print each case's expected and found answers. True if every one is right."""
    marks = []
    print(f"{'':8}{'question':16}{'expected':36}found")
    for case in CASES:
        print(f"\n{case}", flush=True)
        for question, found in run_case(case, seed).items():
            expected = case.expected[question]
            mark = "ok" if found == expected else "WRONG"
            print(f"  {mark:6}{question:16}{_shown(expected):34}  {_shown(found)}")
            marks.append(mark)
    print(f"\n{marks.count('ok')} of {len(marks)} answers are right, on {len(CASES)} models.")
    return "WRONG" not in marks

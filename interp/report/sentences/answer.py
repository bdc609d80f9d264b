"""One question, and what the report says to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Answer:
    """`doubts` say what is uncertain or conflicts. `evidence` maps a section's id to its name."""

    question: str
    headline: str
    details: Sequence[str]
    doubts: Sequence[str]
    evidence: Mapping[str, str]


def unexamined(question: str, reason: str) -> Answer:
    return Answer(question, "That was not measured.", [reason], [], {})

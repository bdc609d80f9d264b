"""A topic: one thing that a report tells, as sentences, as a section and as findings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from interp.analysis import Analysis, Measurement, NotMeasured
from interp.report.layout import Item, Section
from interp.report.serialising import as_json
from probes.core import Verdict


@dataclass(frozen=True)
class Answer:
    """What a topic says to its question. Topics that share a question add to one answer.

    Attributes:
        sentences: Each claims only what was measured. The first of all is the headline.
        doubts: What is uncertain, or in conflict.
        brief: The headline in fewer words, for the page's first screen.
    """

    sentences: Sequence[str]
    doubts: Sequence[str] = ()
    brief: str = ""

    @classmethod
    def of_verdict(
        cls, verdict: Verdict, headline: str, details: Sequence[str], brief: str = ""
    ) -> "Answer":
        """An answer that states a verdict, and says first if that is in doubt."""
        brief = brief or headline
        if not verdict.certain:
            headline = uncertain(headline)
            brief = uncertain(brief)
        return cls([headline, *details], [note.text for note in verdict.notes], brief)


def uncertain(sentence: str) -> str:
    """The sentence, with a first word that puts it in doubt."""
    return f"Uncertain: {sentence[0].lower()}{sentence[1:]}"


@dataclass(frozen=True)
class Picture:
    """A small SVG for the first screen. A fallback yields to another topic's picture."""

    svg: str
    is_fallback: bool = False


@dataclass(frozen=True)
class Topic:
    """What a report says of one subject. Its functions see only the results in `needs`.

    If one of them reads a result that was skipped, the report gives the reason in its place.

    Attributes:
        name: For `only=`, and the id of its section.
        title: That of its section.
        needs: The measurements that it reads.
        on_request: Further ones, which are slow, and are made only if `only=` names it.
        question: The question that `answer` speaks to, at the top of the page.
        picture: What stands beside the answer there.
        section: The figures, tables and paragraphs. With none, there is no section.
        findings: For each key of the JSON, what it holds: results, or lists and dicts of them.
    """

    name: str
    title: str = ""
    needs: Sequence[Measurement[Any]] = ()
    on_request: Sequence[Measurement[Any]] = ()
    question: str = ""
    answer: Callable[[Analysis], Answer] = lambda analysis: Answer([])
    picture: Callable[[Analysis], Picture | None] = lambda analysis: None
    section: Callable[[Analysis], Sequence[Item]] = lambda analysis: []
    findings: Mapping[str, Callable[[Analysis], Any]] = field(default_factory=dict)

    def as_requested(self) -> "Topic":
        """The topic when `only=` names it."""
        return replace(self, needs=[*self.needs, *self.on_request])

    def answer_for(self, analysis: Analysis, leads: bool, was_asked: bool) -> Answer:
        """Its sentences. The topic that `leads` its question says so if nothing was measured."""
        try:
            return self.answer(analysis.narrowed_to(self.needs))
        except NotMeasured as error:
            if leads and (error.skipped.applies or was_asked):
                return Answer(["That was not measured.", error.skipped.reason])
            return Answer([])

    def picture_for(self, analysis: Analysis) -> Picture | None:
        """Its picture, if it has one and that was measured."""
        try:
            return self.picture(analysis.narrowed_to(self.needs))
        except NotMeasured:
            return None

    def section_for(self, analysis: Analysis, was_asked: bool) -> Section:
        """Its section. A reason that stands at the top of the page is not given again."""
        try:
            items = self.section(analysis.narrowed_to(self.needs))
        except NotMeasured as error:
            skipped = error.skipped
            is_told_here = not skipped.prominent and (skipped.applies or was_asked)
            items = [skipped.reason] if is_told_here else []
        return Section(self.name.replace("_", "-"), self.title, items)

    def findings_for(self, analysis: Analysis) -> dict[str, Any]:
        """Its findings as JSON, with null for what was not measured."""
        found = {}
        for key, value_of in self.findings.items():
            try:
                found[key] = as_json(value_of(analysis.narrowed_to(self.needs)))
            except NotMeasured:
                found[key] = None
        return found

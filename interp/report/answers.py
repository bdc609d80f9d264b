"""Joining the topics' sentences into answers, and printing each as soon as it is known."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from interp.analysis import Analysis, NotYetMeasured
from interp.report.topic import Answer, Topic
from interp.report.topics import FIRST_QUESTIONS
from interp.support.console import say, show
from probes.core import line_cleared


@dataclass(frozen=True)
class Questions:
    """Those that some topics answer. `were_chosen` is whether the user named the topics."""

    topics: Sequence[Topic]
    were_chosen: bool

    def answers(self, analysis: Analysis) -> dict[str, Answer]:
        """For each question, what all its topics say."""
        found = {question: self.answer(question, analysis) for question in self.in_order}
        return {question: answer for question, answer in found.items() if answer.sentences}

    @property
    def in_order(self) -> list[str]:
        own = [topic.question for topic in self.topics if topic.question]
        return list(dict.fromkeys([*FIRST_QUESTIONS, *own]))

    def topics_of(self, question: str) -> list[Topic]:
        return [topic for topic in self.topics if topic.question == question]

    def parts(self, question: str, analysis: Analysis) -> dict[str, Answer]:
        """What each topic adds to the answer, by its name."""
        said: set[str] = set()
        parts = {}
        for index, topic in enumerate(self.topics_of(question)):
            part = topic.answer_for(analysis, index == 0, self.were_chosen)
            # Two topics may have to say the same, so that each can stand alone.
            new = [each for each in part.sentences if each not in said]
            parts[topic.name] = replace(part, sentences=new)
            said.update(new)
        return parts

    def answer(self, question: str, analysis: Analysis) -> Answer:
        parts = self.parts(question, analysis).values()
        sentences = [each for part in parts for each in part.sentences]
        return Answer(sentences, [each for part in parts for each in part.doubts])


def paragraph(question: str, answer: Answer) -> str:
    """An answer as plain text, with its doubts just after its headline."""
    headline, *details = answer.sentences
    return "\n  ".join([question, headline, *answer.doubts, *details]) + "\n"


@dataclass
class Announcer:
    """Call it with the analysis so far. It prints the notes and the whole answers that are new."""

    questions: Questions
    _notes: set[str] = field(default_factory=set)
    _settled: set[str] = field(default_factory=set)

    def __call__(self, analysis: Analysis) -> None:
        for note in analysis.assumptions:
            if note not in self._notes:
                with line_cleared():
                    say(f"note: {note}")
                self._notes.add(note)
        for question in self.questions.in_order:
            if question not in self._settled:
                with suppress(NotYetMeasured):
                    self._announce(question, self.questions.answer(question, analysis))

    def _announce(self, question: str, answer: Answer) -> None:
        self._settled.add(question)
        if answer.sentences:
            with line_cleared():
                show(paragraph(question, answer).replace("→", "->"))

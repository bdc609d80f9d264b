"""The first screen: for each question, one short sentence and a small picture."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from interp.analysis import Analysis
from interp.report.answers import Questions
from interp.report.layout import Caution, Item, Section
from interp.report.topic import Answer, Topic


@dataclass(frozen=True)
class Card:
    """One answer on the first screen.

    Attributes:
        picture: An SVG, which is trusted; or nothing.
        details: The rest of an answer that has no figure or table to stand beside.
        evidence: The sections that hold the rest.
    """

    question: str
    headline: str
    picture: str
    details: Sequence[str]
    doubts: Sequence[str]
    evidence: Sequence[Section]


def cards_and_sections(
    questions: Questions, analysis: Analysis, sections: Mapping[str, Section]
) -> tuple[list[Card], list[Section]]:
    """Share out each answer between its card and its topics' `sections`, which are by name."""
    told = dict(sections)
    cards = []
    for question in questions.in_order:
        parts = questions.parts(question, analysis)
        speaking = [name for name, part in parts.items() if part.sentences]
        if not speaking:
            continue
        lead = parts[speaking[0]]
        stays_on_card = all(isinstance(item, str) for item in sections[speaking[0]].items)
        for name, part in parts.items():
            if not (part is lead and stays_on_card):
                told[name] = _opened_by(part, sections[name])
        topics = questions.topics_of(question)
        cards.append(
            Card(
                question,
                lead.brief or lead.sentences[0],
                _picture(topics, analysis),
                details=lead.sentences[1:] if stays_on_card else (),
                doubts=[doubt for part in parts.values() for doubt in part.doubts],
                evidence=[told[name] for name in parts if told[name].items],
            )
        )
    return cards, [section for section in told.values() if section.items]


def _opened_by(answer: Answer, section: Section) -> Section:
    """The section, with its topic's sentences and doubts before the evidence."""
    opening: list[Item] = []
    if answer.sentences:
        opening.append(" ".join(answer.sentences))
    if answer.doubts:
        opening.append(Caution(" ".join(answer.doubts)))
    return replace(section, items=[*opening, *section.items])


def _picture(topics: Sequence[Topic], analysis: Analysis) -> str:
    """That of the first topic that has one, but a fallback only if there is no other."""
    pictures = [picture for topic in topics if (picture := topic.picture_for(analysis))]
    return min(pictures, key=lambda each: each.is_fallback).svg if pictures else ""

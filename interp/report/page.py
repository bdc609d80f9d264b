"""The report: its topics' answers, its findings, and one offline HTML file."""

import json
from collections.abc import Iterable, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from interp.analysis import Analysis, Probes, measure, named_probes, prepare
from interp.report.answers import Announcer, Questions, paragraph
from interp.report.layout import PAGE_MARKUP, render
from interp.report.opening import cards_and_sections
from interp.report.topic import Topic
from interp.report.topics import (
    TOPICS,
    checked_names,
    fit,
    provenance,
    user_probe,
)
from interp.report.topics.provenance import Request
from interp.runs import PREFIX, Run
from interp.sources import SourceLike
from interp.support.outputs import Kind, check_output, page_kind, stamped_page, write_output
from probes import Batch
from probes.core import working

FORMAT = 1

_KEYS_OF_EVERY_RELEASE = {
    *("format", "step", "assumptions", "batch"),
    *("loss", "bayes_gap", "strategy", "heads"),
}


def _are_findings(content: bytes) -> bool:
    """With a key of another name, or one too few, the file was edited by someone."""
    keys = json.loads(content).keys()
    always = {"format", "assumptions", "probes", *fit.TOPIC.findings}
    of_topics = {key for topic in TOPICS for key in topic.findings}
    is_whole = keys >= always or keys >= _KEYS_OF_EVERY_RELEASE
    return is_whole and keys <= always | of_topics


REPORT = page_kind("report", "What .* has learnt", PAGE_MARKUP)
FINDINGS = Kind("findings file", (b"{",), _are_findings)


class Report:
    """What `build` found, as a page, as sentences and as JSON."""

    def __init__(
        self,
        analysis: Analysis,
        topics: Sequence[Topic],
        user_topics: Sequence[Topic],
        request: Request,
    ) -> None:
        self._analysis = analysis
        self._topics = topics
        self._user_topics = user_topics
        self._request = request
        self._questions = Questions([*topics, *user_topics], request.only is not None)

    @property
    def findings(self) -> dict[str, Any]:
        """What `--json` writes."""
        found = {"format": FORMAT, "assumptions": self._analysis.assumptions}
        found |= self._findings_of(self._topics)
        return found | {"probes": self._findings_of(self._user_topics)}

    def _findings_of(self, topics: Sequence[Topic]) -> dict[str, Any]:
        found = [topic.findings_for(self._analysis) for topic in topics]
        return {key: value for each in found for key, value in each.items()}

    @property
    def failures(self) -> list[str]:
        """A sentence on each probe that raised an error. The rest of the report stands."""
        return [each.reason for each in self._analysis.failures]

    @property
    def summary(self) -> str:
        """The answers in full, as plain text."""
        answers = self._questions.answers(self._analysis)
        return "\n".join(paragraph(*each) for each in answers.items())

    @cached_property
    def html(self) -> str:
        """The whole page."""
        questions = self._questions
        last = provenance.topic_for(self._request, bool(self._user_topics))
        with working("drawing"):
            by_topic = {
                topic.name: topic.section_for(self._analysis, questions.were_chosen)
                for topic in (*questions.topics, last)
            }
            cards, sections = cards_and_sections(questions, self._analysis, by_topic)
            page = render(
                "report.html",
                name=_name(self._analysis.run),
                findings=self.findings,
                has_heads=not self._analysis.why_no_heads,
                cards=cards,
                sections=sections,
            )
        return stamped_page(page, REPORT)

    def save(self, path: str | PathLike[str]) -> Path:
        """Write the page as one file that needs no network.

        Args:
            path: The HTML file. It must be new, or an earlier report.

        Returns:
            Its path.
        """
        check_output(Path(path), REPORT)
        return write_output(path, REPORT, self.html.encode())

    def save_json(self, path: str | PathLike[str]) -> Path:
        """Write the findings as strict JSON.

        Args:
            path: The JSON file. It must be new, or earlier findings.

        Returns:
            Its path.
        """
        text = json.dumps(self.findings, indent=2, allow_nan=False) + "\n"
        return write_output(path, FINDINGS, text.encode())

    def __repr__(self) -> str:
        return "".join(f"note: {note}\n" for note in self._analysis.assumptions) + self.summary


def _name(run: Run | None) -> str:
    if run is None:
        return "this model"
    if str(run.path).startswith(PREFIX):
        return str(run.path).removeprefix(PREFIX)
    name = run.path.resolve().name
    return name if run.path.is_file() else f"the {name} run"


def build(
    subject: Any,
    source: SourceLike | Batch | None = None,
    *,
    length: int | None = None,
    sequences: int | None = None,
    device: str | torch.device = "cpu",
    probes: Probes = (),
    only: str | Iterable[str] | None = None,
    verbose: bool = False,
) -> Report:
    """Run every probe that a model supports, and write up what it has learnt.

    A model that gives only its predictions gets the behavioural sections, and a note says so.

    Args:
        subject: A run or a path to one; any module or function from token ids to logits; or
            `{step: model}`, which gives the phases too.
        source: A spec, a source or a `Batch` to probe on. A run has its own, and any other
            model's is inferred from its predictions.
        length: Of the held-out sequences. By default the training length, or else 100.
        sequences: How many; by default up to 256.
        device: Where a run's models are put: "cpu", "cuda", "cuda:N" or "mps". A model in memory
            runs where it is.
        probes: Your own functions of a model and a batch, as a list or by name. Each is run at
            every checkpoint, and gets a section, a curve and `findings["probes"][name]`.
        only: The names of the topics to run, such as ["algorithm", "phases"]; by default all.
        verbose: Prints each note and each answer as soon as it is known, as the command does.

    Returns:
        A `Report`: `.summary`, `.findings`, `.save(path)` and `.save_json(path)`.
    """
    user_probes = named_probes(probes)
    user_topics = [user_probe.topic_for(each) for each in user_probes]
    topics = [fit.TOPIC, *TOPICS]
    names = None
    if only is not None:
        names = checked_names(only, [each.name for each in user_probes])
        topics = [fit.TOPIC, *(topic.as_requested() for topic in TOPICS if topic.name in names)]
    wanted = [need for topic in (*topics, *user_topics) for need in topic.needs]
    watch = None
    if verbose:
        watch = Announcer(Questions([*topics, *user_topics], names is not None))
    with working("report"):
        analysis, checkpoints = prepare(subject, source, length, sequences, device)
        analysis = measure(analysis, checkpoints, wanted, survives_errors=True, watch=watch)
    return Report(analysis, topics, user_topics, Request(names, length, sequences, str(device)))

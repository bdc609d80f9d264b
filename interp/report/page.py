"""The report: one offline HTML file, and its findings."""

import json
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from interp.analysis import Analysis, analyse
from interp.report.findings import findings
from interp.report.layout import PAGE_MARKUP, render
from interp.report.sections import sections_of
from interp.report.sentences import answers
from interp.runs import PREFIX, Run
from interp.support.outputs import Kind, check_output, page_kind, stamped_page, write_output
from probes.core import working

_FIRST_KEYS = {"format", "step", "assumptions", "batch", "loss", "bayes_gap", "strategy", "heads"}
_LATER_KEYS = {
    *("commit", "algorithm", "gain", "reliance", "matching_heads", "carriers", "circuit"),
    *("closed_form", "beliefs", "blend", "phases", "transitions", "worse_than_constant"),
}


def _are_findings(content: bytes) -> bool:
    """With a key of any other name, the file holds someone's own work too."""
    return _FIRST_KEYS <= json.loads(content).keys() <= _FIRST_KEYS | _LATER_KEYS


REPORT = page_kind("report", "What .* has learnt", PAGE_MARKUP)
FINDINGS = Kind("findings file", (b"{",), _are_findings)


class Report:
    """What `build` found, as a page, as sentences and as JSON."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis

    @property
    def findings(self) -> dict[str, Any]:
        """What `--json` writes."""
        return findings(self._analysis)

    @property
    def summary(self) -> str:
        """The sentences that the page opens with."""
        return "\n".join(
            "\n  ".join([answer.question, answer.headline, *answer.doubts, *answer.details]) + "\n"
            for answer in answers(self._analysis)
        )

    @cached_property
    def html(self) -> str:
        """The whole page."""
        analysis, run = self._analysis, self._analysis.run
        with working("drawing"):
            page = render(
                "report.html",
                name="this model" if run is None else _name(run),
                findings=self.findings,
                answers=answers(analysis),
                sections=sections_of(analysis),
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


def _name(run: Run) -> str:
    if str(run.path).startswith(PREFIX):
        return str(run.path).removeprefix(PREFIX)
    name = run.path.resolve().name
    return name if run.path.is_file() else f"the {name} run"


def build(
    subject: Any,
    source: Any = None,
    *,
    length: int | None = None,
    sequences: int | None = None,
    device: str | torch.device = "cpu",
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

    Returns:
        A `Report`: `.summary`, `.findings`, `.save(path)` and `.save_json(path)`.
    """
    return Report(analyse(subject, source, length, sequences, device))

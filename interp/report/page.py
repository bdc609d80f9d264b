"""The report: one offline HTML file, and its findings."""

import json
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from interp.analysis import Analysis, analyse
from interp.files import write_atomically
from interp.report.findings import findings
from interp.report.layout import render
from interp.report.sections import sections_of
from interp.report.sentences import answers
from interp.runs import PREFIX, Run, refuse_run_file
from probes.core import working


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
            return render(
                "report.html",
                name="this model" if run is None else _name(run),
                findings=self.findings,
                answers=answers(analysis),
                sections=sections_of(analysis),
            )

    def save(self, path: str | PathLike[str]) -> Path:
        """Write the page as one file that needs no network.

        Args:
            path: The HTML file.

        Returns:
            Its path.
        """
        return _write(path, self.html)

    def save_json(self, path: str | PathLike[str]) -> Path:
        """Write the findings as strict JSON.

        Args:
            path: The JSON file.

        Returns:
            Its path.
        """
        return _write(path, json.dumps(self.findings, indent=2, allow_nan=False) + "\n")

    def __repr__(self) -> str:
        return "".join(f"note: {note}\n" for note in self._analysis.assumptions) + self.summary


def _name(run: Run) -> str:
    if str(run.path).startswith(PREFIX):
        return str(run.path).removeprefix(PREFIX)
    name = run.path.resolve().name
    return name if run.path.is_file() else f"the {name} run"


def _write(path: str | PathLike[str], text: str) -> Path:
    target = Path(path).expanduser()
    refuse_run_file(target)
    write_atomically(target, text.encode(errors="replace"))
    return target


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

"""What training writes at each checkpoint, and reads back to resume."""

import json
from dataclasses import dataclass

import pandas as pd

from interp import models
from interp.runs import METRICS, RESUME, Writer, read_tensors, write_tensors
from interp.support.files import write_atomically
from interp.training.trainer import Trainer
from probes import InputError

_ROWS_A_CHECKPOINT = 100
"""The most rows that are rewritten, on average, for each checkpoint."""


@dataclass(frozen=True)
class Entry:
    """A row of the metrics. `loss` is the mean training loss since the last checkpoint."""

    step: int
    loss: float
    bayes_floor: float | None
    learning_rate: float
    stage: int = 0


class Journal:
    """Writes a run's checkpoints and metrics, and the file from which it resumes.

    That file is written last and stands alone, so any crash leaves a consistent one.
    """

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._resume = writer.folder / RESUME
        self.entries: list[Entry] = []
        self._unwritten = 0

    def record(self, trainer: Trainer, entry: Entry) -> None:
        """Save a checkpoint and its row."""
        self.entries.append(entry)
        self._writer.save_checkpoint(entry.step, models.weights_of(trainer.model))
        self._unwritten += 1
        # Both files hold every row, so writing them at every checkpoint would take quadratic time.
        if self._unwritten > len(self.entries) // _ROWS_A_CHECKPOINT:
            self._write_metrics()
            write_tensors(self._resume, trainer.state(), json.dumps([*map(vars, self.entries)]))

    def _write_metrics(self) -> None:
        table = pd.DataFrame(map(vars, self.entries))
        if not self._writer.manifest.stages:
            del table["stage"]
        text = table.to_csv(index=False, lineterminator="\n")
        write_atomically(self._writer.folder / METRICS, text.encode())
        self._unwritten = 0

    def resume(self, trainer: Trainer) -> None:
        """Put the trainer and the entries back as they last were, if training had begun."""
        if not self._resume.exists():
            return
        try:
            tensors, header = read_tensors(self._resume)
            self.entries = [Entry(**row) for row in json.loads(header)]
            trainer.restore(tensors, str(self._resume))
        except (KeyError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"Cannot resume, because {self._resume} is damaged. Delete it to train this run "
                "again from its start."
            ) from error

    def finish(self) -> None:
        """Write the remaining rows, and mark the run as finished by deleting its resume file."""
        if self._unwritten:
            self._write_metrics()
        self._resume.unlink(missing_ok=True)

"""Fixed chains from users' files. Each holds what it read, so a stored run needs no file."""

import zlib
from abc import abstractmethod
from base64 import b64decode, b64encode
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field, model_serializer, model_validator

from interp.chain_files.cells import read_content
from interp.chain_files.fitting import count_transitions, fitted_kernel
from interp.chain_files.matrices import Reading, read_matrix
from interp.chain_files.options import MatrixOptions, TextOptions
from interp.chain_files.sequences import split_text
from interp.sources.base import write_value
from interp.sources.fixed import GivenChain
from interp.sources.stationary import Kernel, transient_states
from interp.support.fields import Order, States
from interp.support.files import check_decoded, errors_about
from interp.support.limits import MAX_TEXT_BYTES, check_table
from interp.support.settings import Settings
from probes import InputError
from probes.core import Note

_FAR_FROM_TEXT = 0.1
_STRAY_SHARE = 0.01
_ALWAYS_STORED = {"path", "transpose", "normalise", "order", "split", "alphabet", "smoothing"}
"""Any other option is stored only if it is set, so a new one leaves stored runs as they are."""


class FromFile(GivenChain):
    """A chain that was read from a file. `table` is its float64 matrix, compressed, in base 64."""

    _Options: ClassVar[type[Settings]]

    states: States
    order: Order
    labels: tuple[str, ...]
    # The notes on how the file was read, under the name that stored runs have for them.
    remarks: tuple[str, ...] = ()
    table: str = Field(repr=False)

    @classmethod
    @abstractmethod
    def _read(cls, options: Any) -> Reading: ...

    @model_validator(mode="before")
    @classmethod
    def _read_once(cls, values: Any) -> Any:
        if "table" in values:
            return values
        given = {key: value for key, value in values.items() if key not in ("kind", "start")}
        options: Any = cls._Options.parse(given, "in its options")
        found = cls._read(options)
        packed = zlib.compress(np.ascontiguousarray(found.table, dtype="<f8").tobytes())
        return options.model_dump() | {
            "start": values.get("start", "stationary"),
            "states": len(found.labels),
            "order": found.order,
            "labels": found.labels,
            "remarks": found.notes,
            "table": b64encode(packed).decode(),
        }

    @model_serializer(mode="wrap")
    def _stored(self, dump: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
        unused = self._Options.model_fields.keys() - {*self._set_options(), *_ALWAYS_STORED}
        return {key: value for key, value in dump(self).items() if key not in unused}

    def _set_options(self) -> list[str]:
        fields = self._Options.model_fields
        return [key for key in fields if getattr(self, key) != fields[key].default]

    def _unpacked(self) -> Kernel:
        cells = self.states ** (self.order + 1)
        try:
            packed = zlib.decompressobj().decompress(b64decode(self.table), 8 * cells)
            table = np.frombuffer(packed, dtype="<f8").reshape(self.states**self.order, self.states)
        except (ValueError, zlib.error):
            raise InputError("The stored table is damaged.") from None
        if not (np.isfinite(table).all() and table.min() >= 0 and table.any()):
            raise InputError("The stored table is damaged.")
        return table

    @property
    def notes(self) -> tuple[Note, ...]:
        return (*map(Note, self.remarks), *super().notes)

    def __str__(self) -> str:
        """The spec that reads the file again."""
        options = self._spec_options()
        keys = [key for key in (*self._set_options(), "start") if key in options and key != "path"]
        written = [options["path"], *(f"{key}={write_value(options[key])}" for key in keys)]
        return f"{self.kind}:{','.join(written)}"


class MatrixFile(FromFile, MatrixOptions):
    """A transition matrix of any order, in a CSV, TSV, JSON, .xlsx or .npy file."""

    _Options: ClassVar[type[Settings]] = MatrixOptions

    kind: Literal["file"] = "file"

    @classmethod
    def _read(cls, options: MatrixOptions) -> Reading:
        return read_matrix(options)

    def _kernel(self) -> Kernel:
        return fitted_kernel(self._unpacked(), 0)


class TextFile(FromFile, TextOptions):
    """The chain of one order that fits the sequences in a file best."""

    _Options: ClassVar[type[Settings]] = TextOptions
    _HINT: ClassVar[str] = "Add start=uniform, or smoothing=1 to give every move a small chance."

    kind: Literal["text"] = "text"

    @classmethod
    def _read(cls, options: TextOptions) -> Reading:
        notes: list[str] = []
        text = read_content(options, MAX_TEXT_BYTES, notes)
        with errors_about(Path(options.path).expanduser()):
            sequences = split_text(text, options, notes)
            check_decoded(sequences.labels.values(), notes)
            check_table(len(sequences.labels), options.order)
            counts = count_transitions(sequences, options.order)
        return Reading(counts, list(sequences.labels.values()), options.order, notes)

    def _kernel(self) -> Kernel:
        return fitted_kernel(self._unpacked(), self.smoothing)

    def _lost_states(self) -> list[str]:
        """A stray symbol at the start of a long text is not worth a question."""
        uses = self._unpacked().reshape(self.states, -1).sum(1)
        share = uses[transient_states(self.matrix)].sum() / uses.sum()
        return super()._lost_states() if share > _STRAY_SHARE else []

    @property
    def notes(self) -> tuple[Note, ...]:
        counts = self._unpacked().sum(0)
        shares = counts / counts.sum()
        if not self._is_stationary or np.abs(shares - self.stationary).sum() / 2 <= _FAR_FROM_TEXT:
            return super().notes
        unlike = "The fitted chain's long-run frequencies are far from the text's."
        return (*super().notes, Note(f"{unlike} More text, or more smoothing, brings them closer."))

"""Files as they were when a run was opened. `torch.save` rewrites a file in place."""

import io
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from probes import InputError

HELD_BYTES = 2**27
"""How much of a run is kept in memory. Past that, a file is read when it is needed."""


@dataclass(frozen=True)
class Snapshot:
    """A file as it first was. Reading gives those bytes or an error, never other bytes."""

    path: Path
    _location: Path
    _version: tuple[int, int]
    _content: bytes | None = field(repr=False)

    @property
    def size(self) -> int:
        return self._version[0]

    @property
    def is_held(self) -> bool:
        """Whether the content is in memory."""
        return self._content is not None

    def open(self) -> BinaryIO:
        """Open the content. If it is not held, call `check_unchanged` again after reading."""
        if self._content is not None:
            return io.BytesIO(self._content)
        self.check_unchanged()
        try:
            return self._location.open("rb")
        except OSError as error:
            raise _unreadable(self.path, error) from None

    def read(self) -> bytes:
        with self.open() as file:
            content = file.read()
        self.check_unchanged()
        return content

    def check_unchanged(self) -> None:
        """Refuse a file that is not held, and has changed or gone."""
        if self.is_held:
            return
        if not self._location.exists() or _size_and_mtime(self._location) != self._version:
            raise InputError(
                f"{self.path} was rewritten or removed after the run was opened, and was too large "
                "to keep in memory. Open the run again."
            )


def snapshots(paths: Iterable[Path]) -> list[Snapshot]:
    """Snapshots of the files. Later ones are held first: the last checkpoint gets rewritten."""
    found = []
    room = HELD_BYTES
    for path in reversed(list(paths)):
        content = None
        try:
            size, mtime = _size_and_mtime(path)
            if size <= room:
                content = path.read_bytes()
                room -= len(content)
        except OSError as error:
            raise _unreadable(path, error) from None
        found.append(Snapshot(path, path.absolute(), (size, mtime), content))
    return found[::-1]


def snapshot(path: Path) -> Snapshot:
    """A snapshot of one file."""
    return snapshots([path])[0]


def _size_and_mtime(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _unreadable(path: Path, error: OSError) -> InputError:
    return InputError(f"Cannot read {path}: {error.strerror or error}.")

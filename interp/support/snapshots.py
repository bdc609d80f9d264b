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
    """Gives the bytes that `path` had at first, or an error; never other ones."""

    path: Path
    _location: Path
    _stamp: tuple[int, int]
    _content: bytes | None = field(repr=False)

    @property
    def size(self) -> int:
        return self._stamp[0]

    @property
    def is_held(self) -> bool:
        return self._content is not None

    def open(self) -> BinaryIO:
        """For a file that is not held, call `check_unchanged` again after reading."""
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
        if not self.is_held and (
            not self._location.exists() or _stamp(self._location) != self._stamp
        ):
            raise InputError(
                f"{self.path} was rewritten or removed after the run was opened, and was too large "
                "to keep in memory. Open the run again."
            )


def snapshots(paths: Iterable[Path]) -> list[Snapshot]:
    """Later paths are held first, since the last checkpoint is the one that gets rewritten."""
    found, room = [], HELD_BYTES
    for path in reversed(list(paths)):
        try:
            stamp = _stamp(path)
            content = path.read_bytes() if stamp[0] <= room else None
        except OSError as error:
            raise _unreadable(path, error) from None
        room -= len(content or b"")
        found.append(Snapshot(path, path.absolute(), stamp, content))
    return found[::-1]


def snapshot(path: Path) -> Snapshot:
    return snapshots([path])[0]


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _unreadable(path: Path, error: OSError) -> InputError:
    return InputError(f"Cannot read {path}: {error.strerror or error}.")

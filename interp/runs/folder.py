"""The layout of a run folder, and the only code that writes into one."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

import torch
from filelock import FileLock, SoftFileLock, Timeout

from interp.models import Weights
from interp.runs.lineage import EARLIER_SOURCES, EarlierSource
from interp.runs.manifest import Manifest
from interp.runs.samples import read_sample, write_sample
from interp.runs.tensor_files import write_tensors
from interp.support.files import PARTIAL, write_atomically
from interp.support.settings import differences
from interp.support.snapshots import snapshot
from probes import Batch, InputError

MANIFEST = "run.json"
METRICS = "metrics.csv"
RESUME = "resume.safetensors"
SAMPLE = "sample.safetensors"
SOURCES = "earlier-sources.json"
CHECKPOINTS = "checkpoints"
_LEFTOVER = re.compile(rf"\..+\.(safetensors|json|csv)\.\d+{PARTIAL}")
"""What a killed writer leaves of a run's file."""


def read_manifest(folder: Path) -> Manifest:
    """Read a run folder's run.json."""
    return Manifest.from_json((folder / MANIFEST).read_bytes(), folder / MANIFEST)


def read_folder(folder: Path) -> tuple[Manifest, Batch | None]:
    """A run folder's manifest, and the sample that it keeps if its source is a user's own."""
    if (folder / SAMPLE).exists():
        return read_manifest(folder), read_sample(snapshot(folder / SAMPLE))
    return read_manifest(folder), None


def checkpoint_files(folder: Path) -> dict[int, Path]:
    """A run folder's checkpoints, by step and in order."""
    named = {
        int(match[1]): path
        for path in (folder / CHECKPOINTS).glob("*")
        if (match := re.fullmatch(r"step-(\d+)\.safetensors", path.name))
    }
    return dict(sorted(named.items()))


@dataclass(frozen=True)
class Writer:
    """Writes into a run folder that `writing` has locked."""

    folder: Path
    manifest: Manifest

    def checkpoint_path(self, step: int) -> Path:
        return self.folder / CHECKPOINTS / f"step-{step:08d}.safetensors"

    def save_checkpoint(self, step: int, weights: Weights) -> None:
        header = self.manifest.model_copy(update={"step": step}).model_dump_json(exclude_unset=True)
        write_tensors(self.checkpoint_path(step), weights, header)

    def save_earlier_sources(self, earlier: tuple[EarlierSource, ...]) -> None:
        write_atomically(self.folder / SOURCES, EARLIER_SOURCES.dump_json(earlier, indent=2))


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create a folder, and keep other writers out of it."""
    file = folder / ".lock"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # The system releases a flock when its process dies. Without flock, the file is the lock.
        has_flock = _has_flock(folder)
        lock = FileLock(file) if has_flock else SoftFileLock(file)
        lock.acquire(blocking=False)
    except Timeout:
        text = f"Another process is writing to {folder}. Wait for it, or use another folder."
        if not has_flock:
            text += f" This file system has no flock, so if that process was killed, remove {file}."
        raise InputError(text) from None
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()


def _has_flock(folder: Path) -> bool:
    try:
        import fcntl

        with TemporaryFile(dir=folder) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
    except (ImportError, OSError):
        return os.name == "nt"
    return True


@contextmanager
def writing(folder: Path, manifest: Manifest, sample: Batch | None = None) -> Iterator[Writer]:
    """Claim `folder` for the run that `manifest` describes: a new one, or the same one again.

    `sample` is the sample to keep of a user's own source.
    """
    _refuse_other_files(folder)
    with locked(folder):
        if (folder / MANIFEST).exists():
            _refuse_other_run(folder, manifest, sample)
        else:
            description = manifest.model_dump_json(indent=2, exclude={"step"}) + "\n"
            write_atomically(folder / MANIFEST, description.encode())
        if sample is not None and not (folder / SAMPLE).exists():
            write_sample(folder / SAMPLE, sample)
        for place in (folder, folder / CHECKPOINTS):
            for leftover in place.glob(f".*{PARTIAL}"):
                if _LEFTOVER.fullmatch(leftover.name):
                    leftover.unlink(missing_ok=True)
        # Checkpoints repeat run.json as it is, so a run stays in the format that it began in.
        stored = read_manifest(folder)
        yield Writer(folder, stored.model_copy(update={"versions": manifest.versions}))


def _refuse_other_files(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. A run needs a new or empty folder.")
    others = [path for path in folder.glob("*") if not path.name.startswith(".")]
    if others and not (folder / MANIFEST).exists():
        raise InputError(
            f"{folder} is not a run, and holds other files ({others[0].name}). "
            "Use a new or empty folder."
        )


def _refuse_other_run(folder: Path, manifest: Manifest, sample: Batch | None) -> None:
    stored, kept = read_folder(folder)
    changes = differences(stored.identity(), manifest.identity())
    if sample is not None and kept is not None and not torch.equal(kept.tokens, sample.tokens):
        changes.append("the source (the same seed now gives other sequences)")
    if changes:
        raise InputError(
            f"{folder} holds a different run, which was left as it is. It differs in "
            f"{'; '.join(changes[:4])}. Use another folder; to train a run further, add --from."
        )

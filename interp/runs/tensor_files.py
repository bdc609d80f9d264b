"""Our safetensors files: tensors and a header, which open without running anything."""

import json
from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import load, save
from torch import Tensor

from interp.files import write_atomically
from interp.snapshots import Snapshot, snapshot
from probes import InputError

_KEY = "markov-interp"


def write_tensors(path: Path, tensors: Mapping[str, Tensor], header: str) -> None:
    write_atomically(path, save(dict(tensors), {_KEY: header}))


def is_ours(path: Path) -> bool:
    try:
        with safe_open(path, framework="pt") as file:
            return _KEY in (file.metadata() or {})
    except (OSError, SafetensorError):
        return False


def read_header(file: Snapshot) -> str:
    if file.size == 0:
        raise InputError(f"{file.path} is empty. Restore it, or use another checkpoint.")
    # safetensors gives metadata only from a path. It is in the JSON after the 8 bytes of its size.
    with file.open() as stream:
        index = stream.read(min(int.from_bytes(stream.read(8), "little"), file.size))
    try:
        header = json.loads(index).get("__metadata__", {}).get(_KEY)
    except (AttributeError, ValueError):
        raise _damaged(file.path, "its header is not a JSON table") from None
    if header is None:
        raise InputError(
            f"{file.path} was not written by markov-interp, unlike the files beside it. "
            "Move it away."
        )
    return header


def read_tensors(file: Path | Snapshot) -> tuple[dict[str, Tensor], str]:
    """The tensors in a file of ours, all finite, and its header."""
    file = file if isinstance(file, Snapshot) else snapshot(file)
    header = read_header(file)
    try:
        tensors = load(file.read())
    except SafetensorError as error:
        raise _damaged(file.path, str(error)) from None
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise InputError(
                f"{file.path} holds NaN or infinity in {name}. Use an earlier checkpoint."
            )
    return tensors, header


def _damaged(path: Path, cause: str) -> InputError:
    return InputError(
        f"{path} is truncated, damaged or not a safetensors file ({cause}). "
        "Restore it, or use another checkpoint."
    )

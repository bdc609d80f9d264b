"""Reading tensors from a file without running anything that it holds."""

import re
import warnings
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load

from interp.support.console import is_out_of_memory
from interp.support.limits import MAX_CHECKPOINT_BYTES, check_limit
from interp.support.snapshots import Snapshot
from probes import InputError

_CONFIG_CLASSES = (
    "transformer_lens.HookedTransformerConfig.HookedTransformerConfig",
    "transformer_lens.config.HookedTransformerConfig.HookedTransformerConfig",
    "transformer_lens.config.hooked_transformer_config.HookedTransformerConfig",
    "argparse.Namespace",
)
# What people save beside weights. An older scheduler's state holds a method, and so its optimiser.
_HARMLESS_CLASS = re.compile(
    r""".*(Config|Cfg|Args|Arguments|Namespace|[Pp]arams|Parameters|Settings|Options|Version)
    | (datetime|decimal|fractions|uuid|zoneinfo|pathlib|typing|omegaconf|torch\.optim)\..*
    | numpy\.random\..*
    | builtins\.(getattr|dict|list|tuple|int|float|str|range|slice|frozenset)
    """,
    re.VERBOSE,
)
# torch fills only a plain list or table, so these become one.
_LIST_CLASS = re.compile(r"collections\.deque")
_TABLE_CLASS = re.compile(r"collections\.defaultdict|.*\.(AttributeDict|AttrDict|EasyDict)")
_REFUSED_BY_TORCH = re.compile(r"GLOBAL (?P<name>\S+)|unrecognized function")


class PickledObject:
    """Stands in for a pickled object, and only takes its fields. The real class is never called."""

    def __init__(self, *_: Any) -> None: ...

    def __setstate__(self, state: Any) -> None:
        # An object with slots has a pair of tables, and pydantic nests its fields.
        tables = state if isinstance(state, tuple) else (state,)
        for table in tables:
            if isinstance(table, dict):
                vars(self).update(table.get("__dict__", table))


class _NewList:
    def __new__(cls, *_: Any) -> Any:
        return []


class _NewTable:
    def __new__(cls, *_: Any) -> Any:
        return OrderedDict()


def _allowed(named: list[str]) -> list[Any]:
    """NumPy's scalars and arrays, under NumPy 1's names too, and stand-ins for other objects."""
    rebuilders: list[Any] = [np.float64(0).__reduce__()[0], np.zeros(0).__reduce__()[0]]
    objects = (*_CONFIG_CLASSES, *filter(_HARMLESS_CLASS.fullmatch, named))
    tables = ("collections.defaultdict", *filter(_TABLE_CLASS.fullmatch, named))
    return [
        *((PickledObject, name) for name in objects),
        *((_NewList, name) for name in filter(_LIST_CLASS.fullmatch, named)),
        *((_NewTable, name) for name in tables),
        *(
            (rebuild, f"numpy.{core}.multiarray.{rebuild.__name__}")
            for rebuild in rebuilders
            for core in ("core", "_core")
        ),
        np.ndarray,
        np.dtype,
        *{type(np.dtype(code)) for code in "?bhilqBHILQefd"},
    ]


def looks_like_checkpoint(path: Path) -> bool:
    """Whether a file starts as a zip, a pickle or a safetensors file does."""
    with path.open("rb") as file:
        start = file.read(9)
    return start.startswith((b"PK\x03\x04", b"\x80\x02")) or _is_safetensors(start)


def _is_safetensors(start: bytes) -> bool:
    # The high bytes of the header's size, and the start of its JSON.
    return start[4:9] == b"\0\0\0\0{"


def read_file(file: Snapshot) -> Any:
    """Read a checkpoint into memory. Mapped tensors would change when the file is rewritten."""
    with file.open() as stream:
        start = stream.read(23)
        stream.seek(0)
        if start == b"version https://git-lfs":
            raise InputError(f"{file.path} is only a Git LFS pointer. Run git lfs pull.")
        try:
            if _is_safetensors(start):
                return load(stream.read())
            return _unpickle(stream, file.path)
        except InputError:
            raise
        # A damaged pickle can raise nearly anything.
        except Exception as error:
            if is_out_of_memory(error):
                raise
            raise _refusal(file.path, error) from None
        finally:
            file.check_unchanged()


def _refusal(path: Path, error: Exception) -> InputError:
    if asked := _REFUSED_BY_TORCH.search(str(error)):
        return InputError(
            f"{path} holds {asked['name'] or 'a call'}, and opening that could run code. Save "
            "the weights alone: torch.save(model.state_dict(), ...)."
        )
    if isinstance(error, SafetensorError):
        return _damaged(path, error)
    return _damaged(path, type(error).__name__)


def _damaged(path: Path, cause: object) -> InputError:
    return InputError(
        f"{path} is truncated, damaged or not a checkpoint ({cause}). Restore it, or use another."
    )


def _unpickle(stream: BinaryIO, path: Path) -> Any:
    named = []
    if zipfile.is_zipfile(stream):
        with zipfile.ZipFile(stream) as archive:
            size = sum(member.file_size for member in archive.infolist())
            check_limit(size, MAX_CHECKPOINT_BYTES, f"The bytes in {path}", "Use a smaller model.")
            # torch does not check the CRCs. If it was told to skip them, it wrote zeros.
            if any(member.CRC for member in archive.infolist()) and (bad := archive.testzip()):
                raise _damaged(path, f"{bad} fails its CRC check")
        stream.seek(0)
        named = torch.serialization.get_unsafe_globals_in_checkpoint(stream)
    stream.seek(0)
    with torch.serialization.safe_globals(_allowed(named)), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Detected pickle protocol")
        return torch.load(stream, map_location="cpu", weights_only=True)

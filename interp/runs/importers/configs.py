"""A checkpoint's config, from wherever it was put, and a record of what had to be assumed."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from interp.files import read_config
from interp.runs.importers.unpickling import PickledObject
from interp.settings import first_few, read_toml
from probes import InputError
from probes.core import Note

GivenConfig: TypeAlias = str | PathLike[str] | Mapping[str, Any] | None

BESIDE = ("config.json", "hooked_model_config.json", "train_config.json", "summary.json")
_NESTED = ("model_args", "model_config", "model", "cfg", "config", "args", "hyper_parameters")
_NUMBERS = re.compile(
    r"[nd]_\w+|num_\w+|\w+_(size|dim|base|cap|factor|range|theta)|attn_scale|eps|memory|order|p|q"
)
"""Python would take true for 1."""


class Config:
    """Tables of settings in order of authority, and notes on what they did not say.

    The keys of `given` are the user's own, so one that nothing asks for is reported.
    """

    def __init__(
        self,
        found: Sequence[Any],
        given: Mapping[str, Any] | None = None,
        files: Sequence[Path] = (),
    ) -> None:
        self._given = list(_tables(given))
        self._tables = [*self._given, *(table for each in found for table in _tables(each))]
        self._asked: set[str] = set()
        self.files = tuple(files)
        self.notes: list[Note] = []

    @classmethod
    def around(cls, checkpoint: Path, inside: Mapping[str, Any], given: GivenConfig) -> "Config":
        """The user's settings, the file's own, and then those beside it."""
        folders = [checkpoint.parent]
        if checkpoint.parent.name == "checkpoints":
            folders.append(checkpoint.parent.parent)
        paths = [checkpoint.with_suffix(".json"), *(f / n for f in folders for n in BESIDE)]
        beside = {path: read_config(path) for path in paths if path.is_file()}
        # NAME.json may hold an earlier report's findings instead.
        files = [
            p for p, each in beside.items() if not (isinstance(each, dict) and "bayes_gap" in each)
        ]
        found = [inside, *(beside[path] for path in files)]
        if isinstance(given, str | PathLike):
            files.append(Path(given).expanduser())
            given = _read_given(files[-1])
        return cls(found, given, files)

    def has(self, *keys: str) -> bool:
        self._asked.update(keys)
        return any(key in table for table in self._tables for key in keys)

    def get(self, *keys: str) -> Any:
        """The value under any of these names for one setting; None if there is none."""
        self._asked.update(keys)
        value = next((table[key] for table in self._tables for key in keys if key in table), None)
        value = _typed(value.item() if isinstance(value, np.generic) else value)
        if isinstance(value, bool) and _NUMBERS.fullmatch(keys[0]):
            raise InputError(f"In the config, {keys[0]} must be a number, not true or false.")
        return value

    def assume(self, keys: Collection[str], default: Any, what: str) -> Any:
        """The setting, or else `default` and a sentence that says so."""
        if self.has(*keys):
            return self.get(*keys)
        how = f"set {next(iter(keys))} with --config"
        self.notes.append(
            Note(f"The weights do not give {what}, so it is assumed to be {default} ({how}).")
        )
        return default

    def count(self, keys: Collection[str], default: int, what: str) -> int:
        value = self.assume(keys, default, what)
        if not isinstance(value, int) or value < 1:
            raise InputError(f"In the config, {what} must be a count from 1, not {value!r}.")
        return value

    def check_agrees(self, **sizes: int) -> None:
        for key, found in sizes.items():
            if (given := self.get(key)) not in (found, None, -1):
                raise InputError(
                    f"The config has {key} = {given!r}, but the weights have {found}. It is "
                    "another model's config."
                )

    def number(self, key: str) -> float | None:
        """TransformerLens would take any text for true, and fail on a number only when run."""
        if not isinstance(value := self.get(key), int | float | None):
            raise InputError(
                f"In the config, {key} must be a number, true or false, not {value!r}."
            )
        return value

    def unused_notes(self) -> list[Note]:
        """The user's keys that nothing asked for, which may be misspelt."""
        given = {key for table in self._given for key in table}
        unused = sorted(map(str, given - self._asked - {*_NESTED}))
        text = f"These keys of the given config were not used: {first_few(unused)}."
        return [Note(text)] if unused else []


def _typed(value: Any) -> Any:
    """A config that was dumped with `default=str`, or went through YAML, has numbers as text."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            value = json.loads(value.lower().replace("none", "null"))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _tables(table: Any, depth: int = 0) -> Iterator[Mapping[str, Any]]:
    """The model's own table comes before the training settings around it."""
    if not isinstance(table := _unpickled(table), Mapping) or depth > 3:
        return
    # Lightning stores a config object under whatever its argument was called.
    objects = (key for key, value in table.items() if isinstance(value, PickledObject))
    for key in dict.fromkeys([*_NESTED, *objects]):
        yield from _tables(table.get(key), depth + 1)
    yield {key: _unpickled(value) for key, value in table.items()}


def _unpickled(value: Any) -> Any:
    """An object's fields. OmegaConf wraps a table in `_content`, and each value in `_val`."""
    if not isinstance(value, PickledObject):
        return value
    return vars(value).get("_content", vars(value).get("_val", vars(value)))


def _read_given(path: Path) -> Mapping[str, Any]:
    table = read_toml(path) if path.suffix == ".toml" else read_config(path)
    if not isinstance(table, Mapping):
        raise InputError(f'{path} must hold a table of settings, such as {{"n_head": 2}}.')
    return table

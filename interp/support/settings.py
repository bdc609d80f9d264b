"""Frozen, validated settings, whose errors read as plain sentences."""

import reprlib
import tomllib
from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from interp.support.files import read_text
from interp.support.limits import MAX_CONFIG_BYTES
from probes import InputError


class Settings(BaseModel):
    """A frozen pydantic model that refuses unknown keys, NaN, and booleans for numbers."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="wrap")
    @classmethod
    def _true_is_no_number(cls, values: Any, validate: Callable[[Any], Self]) -> Self:
        parsed = validate(values)
        if isinstance(values, Mapping):
            for key, value in values.items():
                if _became_a_number(value, vars(parsed).get(key)):
                    raise InputError(f"{key} takes numbers, not true or false.")
        return parsed

    @classmethod
    def parse(cls, values: Any, what: str) -> Self:
        """Validate `values`; `what` says in an error where they came from."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problems = " ".join(cls._explain(problem) for problem in error.errors()[:3])
            raise InputError(f"{what}: {problems}") from None

    @classmethod
    def _explain(cls, problem: Mapping[str, Any]) -> str:
        path = [str(part) for part in problem["loc"]]
        key = ".".join(path)
        if problem["type"] == "extra_forbidden":
            return f"unknown key {key!r}. {suggestion(path[-1], cls._keys_at(path[:-1]))}"
        if problem["type"] == "missing":
            return f"{key} is missing."
        if problem["type"] == "value_error":
            return str(problem["ctx"]["error"])
        rule = problem["msg"].replace("Input should", "it should")
        return f"{key} = {reprlib.repr(problem['input'])} is not allowed: {rule}."

    @classmethod
    def _keys_at(cls, path: list[str]) -> list[str]:
        section: Any = cls
        for name in path:
            field = getattr(section, "model_fields", {}).get(name)
            section = field and field.annotation
        return [key for key in getattr(section, "model_fields", {}) if key != "kind"]


def _became_a_number(given: Any, parsed: Any) -> bool:
    if isinstance(given, list | tuple) and isinstance(parsed, tuple):
        return any(map(_became_a_number, given, parsed))
    return isinstance(given, bool) and type(parsed) in (int, float)


def read_toml(path: Path) -> dict[str, Any]:
    """The table in a TOML file."""
    try:
        return tomllib.loads(read_text(path, MAX_CONFIG_BYTES))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest of the known names, or else lists them all."""
    names = list(known)
    if close := get_close_matches(name, names, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(names)}." if names else ""


def first_few(names: Iterable[str], most: int = 8) -> str:
    """The first names, joined by commas, and "..." if there are more."""
    shown = list(islice(names, most + 1))
    if len(shown) > most:
        shown[most] = "..."
    return ", ".join(shown)


def differences(old: Any, new: Any, key: str = "") -> list[str]:
    """Where two nested tables differ, as "key (old, not new)"."""
    are_tables = isinstance(old, list) and all(isinstance(each, Mapping) for each in old)
    if are_tables and isinstance(new, list) and len(old) == len(new):
        return differences(dict(enumerate(old)), dict(enumerate(new)), key)
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        lines = []
        for name in {**old, **new}:
            lines += differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
        return lines
    if old == new:
        return []
    return [f"{key} ({str(old)[:60]}, not {str(new)[:60]})"]

"""Results as JSON. The documented keys are a public contract: add to them, and never rename one."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

from probes.causal import AblationResult
from probes.core import Head, Note, Verdict


def as_json(value: Any) -> Any:
    """Any result, or any list or dict of results, as plain values."""
    if isinstance(value, Head):
        return value._asdict()
    if isinstance(value, Note):
        return value.text
    if isinstance(value, AblationResult):
        # Its two whole comparisons with the strategies are too much to list for each head.
        brief = {"closest": value.closest, "kl": value.after.distance}
        return as_json(fields_of(value, without=["method", "before", "after"]) | brief)
    if is_dataclass(value):
        return as_json(fields_of(value))
    if isinstance(value, Mapping):
        return {key: as_json(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(each) for each in value]
    return value


def fields_of(result: Any, without: Collection[str] = ()) -> dict[str, Any]:
    """A result's fields by name. A verdict's notes become `certain` and `doubts`.

    Arrays and fitted maps, which results are not compared by, are left out.
    """
    found = {each.name: getattr(result, each.name) for each in fields(result) if each.compare}
    if isinstance(result, Verdict):
        found["certain"] = result.certain
        found["doubts"] = found.pop("notes")
    return {name: value for name, value in found.items() if name not in without}


def by_context(table: Mapping[tuple[str, ...], Sequence[Any]], name: str) -> list[dict[str, Any]]:
    """A table whose keys are contexts, which JSON cannot hold, as a list of rows."""
    return [{"context": context, name: row} for context, row in table.items()]

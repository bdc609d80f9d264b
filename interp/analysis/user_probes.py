"""A user's own probes, as measurements."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeAlias

import pandas as pd

from interp.analysis.history import every_step
from interp.analysis.measurement import Analysis, Measurement
from interp.runs import as_frame
from probes import Batch, Estimate, InputError

Probe: TypeAlias = Callable[[Any, Batch], Any]
Probes: TypeAlias = Iterable[Probe] | Mapping[str, Probe]
"""Functions of a model and a batch: a list, or by name."""


@dataclass(frozen=True)
class UserProbe:
    """A function of a model and a batch, and the name that its results go under."""

    name: str
    function: Probe

    @property
    def description(self) -> str:
        """The first paragraph of its docstring."""
        function = _unwrapped(self.function)
        docstring = inspect.getdoc(function) or ""
        return " ".join(docstring.split("\n\n")[0].split())

    @cached_property
    def measurement(self) -> Measurement[dict[int, Estimate | pd.DataFrame]]:
        """The probe at every checkpoint."""
        return Measurement(f"probe {self.name}", self._result, steps=every_step, is_users=True)

    def _result(self, model: Any, analysis: Analysis) -> Estimate | pd.DataFrame:
        # Tokens that it changed in place would reach the page, and its own next call.
        batch = replace(analysis.batch, tokens=analysis.batch.tokens.clone())
        result = self.function(model, batch)
        if result is None:
            raise InputError("It returned nothing. Return an estimate, a number or a table.")
        if isinstance(result, Estimate):
            return Estimate(float(result.value), float(result.low), float(result.high))
        frame = as_frame(result).rename(columns=str)
        if "step" in frame or frame.columns.has_duplicates:
            raise InputError("Each column of its table needs a name of its own, other than step.")
        return frame


def named_probes(probes: Probes) -> list[UserProbe]:
    """Check what was given as `probes=`, and name each probe."""
    if isinstance(probes, Mapping):
        pairs = list(probes.items())
    elif isinstance(probes, Iterable) and not isinstance(probes, str):
        pairs = [(_name_of(each), each) for each in probes]
    else:
        raise InputError("probes takes a list of functions, as in probes=[confidence].")
    named: dict[str, UserProbe] = {}
    advice = 'Name them, as in probes={"one": first, "two": second}.'
    for name, function in pairs:
        if not callable(function):
            raise InputError(f"A probe is a function of a model and a batch, not {function!r}.")
        if not isinstance(name, str) or name in ("", "<lambda>"):
            raise InputError(f"Each probe needs a name. {advice}")
        if name in named:
            raise InputError(f"Two probes are called {name}. {advice}")
        named[name] = UserProbe(name, function)
    return list(named.values())


def _unwrapped(function: Probe) -> Probe:
    return function.func if isinstance(function, partial) else function


def _name_of(function: Probe) -> str:
    inner = _unwrapped(function)
    return getattr(inner, "__name__", type(inner).__name__)

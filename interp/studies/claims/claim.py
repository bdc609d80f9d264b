"""What a claim is, and how it is judged."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf, isnan
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import pandas as pd

from interp.runs import Run, load
from interp.sweeps.measuring import OWN_SOURCE
from interp.sweeps.tables import by_run

SEEDS = (0, 1, 2)
NEW_SEEDS = tuple(range(10, 20))
"""For protocols that were changed after runs on SEEDS. Pilots use seeds from 100."""

Verdict = Literal["reproduced", "partly", "not reproduced"]


@dataclass(frozen=True)
class Check:
    """One measurement for each seed, which must lie from `low` to `high`. NaN never does.

    A control is a condition that the claim is measured against; alone it reproduces nothing.
    """

    what: str
    values: Iterable[float]
    low: float = -inf
    high: float = inf
    reference: str = ""
    control: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", tuple(map(float, self.values)))

    @property
    def passes(self) -> list[bool]:
        return [self.low <= value <= self.high for value in self.values]

    @property
    def rule(self) -> str:
        if self.low == self.high:
            return f"= {self.low:g}"
        if self.low == -inf:
            return "shown only" if self.high == inf else f"<= {self.high:g}"
        return f">= {self.low:g}" if self.high == inf else f"{self.low:g} to {self.high:g}"

    @property
    def is_judged(self) -> bool:
        return (self.low, self.high) != (-inf, inf)

    @property
    def ours(self) -> str:
        """The mean and the range over seeds."""
        found = [value for value in self.values if not isnan(value)]
        if not found:
            return "none"
        spread = "" if min(found) == max(found) else f" [{min(found):.3g}, {max(found):.3g}]"
        missing = len(self.passes) - len(found)
        return f"{fmean(found):.3g}{spread}" + (f", none on {missing}" if missing else "")


def verdict(checks: Sequence[Check]) -> Verdict:
    """Reproduced if all checks hold on all seeds; partly if one, not a control, holds on most."""
    judged = [check for check in checks if check.is_judged]
    if all(check.passes and all(check.passes) for check in judged):
        return "reproduced"
    mostly = (2 * sum(c.passes) > len(c.passes) for c in judged if not c.control)
    return "partly" if any(mostly) else "not reproduced"


@dataclass(frozen=True)
class Evidence:
    """The tidy tables of a claim's sweeps, and the folder of their runs."""

    tables: Mapping[str, pd.DataFrame]
    folder: Path

    def finals(self, sweep: str, probed_on: str = OWN_SOURCE) -> pd.DataFrame:
        """One row a run. `learnt` is the fraction reached of the gain that Bayes has."""
        frame = by_run(self.tables[sweep], probed_on)
        if "bayes gap" in frame:
            frame["learnt"] = frame["gain"] / (frame["gain"] + frame["bayes gap"])
        return frame

    def values(
        self, sweep: str, measure: str, variant: str | None = None, probed_on: str = OWN_SOURCE
    ) -> pd.Series:
        """A measure by seed; NaN where a run has none, such as a transition that never came."""
        frame = self.finals(sweep, probed_on)
        rows = frame if variant is None else frame[frame["variant"] == variant]
        return rows.set_index("seed").reindex(columns=[measure])[measure]

    def runs_algorithm(
        self, sweep: str, kind: str, order: int, variant: str | None = None
    ) -> pd.Series:
        """By seed, whether `probes.algorithm` names that kind and order, surely or not."""
        kinds = self.values(sweep, "algorithm label", variant).str.partition(" ")[0]
        return (kinds == kind) & (self.values(sweep, "algorithm", variant) == order)

    def runs(self, sweep: str, variant: str | None = None) -> list[Run]:
        return [load(self.folder / "runs" / name) for name in self.values(sweep, "run", variant)]


@dataclass(frozen=True)
class Outcome:
    """`figures` are Altair charts, and `tables` what was measured beyond the sweeps."""

    checks: Sequence[Check]
    figures: Mapping[str, Any] = field(default_factory=dict)
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)


@dataclass(frozen=True)
class Claim:
    """`minutes` is its cost from nothing on 2 cores; claims that share runs cost less together.

    `figures` and `tables`, with their columns, are those of its `Outcome`. They are named here so
    that a file in their way is found before the work starts.
    """

    number: int
    paper: str
    statement: str
    minutes: float
    sweeps: Mapping[str, Mapping[str, Any]]
    judge: Callable[[Evidence], Outcome]
    figures: Sequence[str] = ()
    tables: Mapping[str, Sequence[str]] = field(default_factory=dict)

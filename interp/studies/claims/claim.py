"""What a claim is, and how it is judged."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf, isnan
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, Self

import pandas as pd

from interp.figures import sweep_plots
from interp.runs import Run, load
from interp.sweeps.tables import by_run

SEEDS = (0, 1, 2)
NEW_SEEDS = tuple(range(10, 20))
"""For protocols that were changed after runs on SEEDS. Pilots use seeds from 100."""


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

    @classmethod
    def yes(cls, what: str, answers: Iterable[bool], control: bool = False) -> Self:
        """A check that the answer is yes on every seed."""
        return cls(what, answers, low=1, high=1, reference="yes", control=control)

    @property
    def passes(self) -> list[bool]:
        return [self.low <= value <= self.high for value in self.values]

    @property
    def rule(self) -> str:
        """The bounds, in words."""
        if not self.is_judged:
            return "shown only"
        if self.low == self.high:
            return f"= {self.low:g}"
        if self.low == -inf:
            return f"<= {self.high:g}"
        if self.high == inf:
            return f">= {self.low:g}"
        return f"{self.low:g} to {self.high:g}"

    @property
    def is_judged(self) -> bool:
        return (self.low, self.high) != (-inf, inf)

    @property
    def summary(self) -> str:
        """The mean and the range over seeds."""
        found = [value for value in self.values if not isnan(value)]
        if not found:
            return "none"
        text = f"{fmean(found):.3g}"
        if min(found) != max(found):
            text += f" [{min(found):.3g}, {max(found):.3g}]"
        if missing := len(self.passes) - len(found):
            text += f", none on {missing}"
        return text


def verdict(checks: Sequence[Check]) -> Literal["reproduced", "partly", "not reproduced"]:
    """Reproduced if all checks hold on all seeds; partly if one, not a control, holds on most."""
    judged = [check for check in checks if check.is_judged]
    if all(check.passes and all(check.passes) for check in judged):
        return "reproduced"
    mostly = (2 * sum(c.passes) > len(c.passes) for c in judged if not c.control)
    return "partly" if any(mostly) else "not reproduced"


@dataclass(frozen=True)
class Evidence:
    """A claim's tables by name, which are those of its sweeps and its own, and its runs' folder."""

    tables: Mapping[str, pd.DataFrame]
    folder: Path

    def finals(self, sweep: str) -> pd.DataFrame:
        """One row a run. `learnt` is the fraction reached of the gain that Bayes has."""
        frame = by_run(self.tables[sweep])
        if "bayes gap" in frame:
            frame["learnt"] = frame["gain"] / (frame["gain"] + frame["bayes gap"])
        return frame

    def values(self, sweep: str, measure: str, variant: str | None = None) -> pd.Series:
        """A measure by seed; NaN where a run has none, such as a transition that never came."""
        rows = self.finals(sweep)
        if variant is not None:
            rows = rows[rows["variant"] == variant]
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
class Table:
    """A table that a claim measures beyond its sweeps. Its columns identify its file as ours."""

    measure: Callable[[Evidence], pd.DataFrame]
    columns: Sequence[str]


def curves(sweep: str) -> Callable[[Evidence], Any]:
    """The figure of a sweep's distance from each strategy, over training."""
    return lambda found: sweep_plots.curves(found.tables[sweep])


@dataclass(frozen=True)
class Claim:
    """A statement, the sweeps that test it, its rule, and what draws and measures its evidence.

    `minutes` is its cost from nothing on 2 cores; claims that share runs cost less together.
    """

    number: int
    paper: str
    statement: str
    minutes: float
    sweeps: Mapping[str, Mapping[str, Any]]
    judge: Callable[[Evidence], list[Check]]
    figures: Mapping[str, Callable[[Evidence], Any]] = field(default_factory=dict)
    tables: Mapping[str, Table] = field(default_factory=dict)

    def measured(self, swept: Evidence) -> Evidence:
        """The evidence of the sweeps, with the claim's own tables added."""
        own = {name: each.measure(swept)[list(each.columns)] for name, each in self.tables.items()}
        return replace(swept, tables={**swept.tables, **own})

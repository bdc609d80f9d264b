"""The family of formulas: which numbers one can have, and what each is when it is left out."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import exp, inf, log
from typing import NamedTuple

from probes.behaviour.unseen_chains import Lags

EXACT_MATCH = 30.0
"""A token whose past disagrees at a lag with this beta counts for nothing."""

MATCHED_BETA = 1.0
"""From this beta, a token that disagrees counts under 0.37, and the lag is read as matched."""


class Number(NamedTuple):
    """Names one number of a formula.

    A `beta` has a counter and one lag, a `weight` a counter, and an `echo` one lag. An entry of a
    table has the table's lags and a cell.
    """

    name: str
    counter: int = 0
    lags: Lags = ()
    cell: int = 0


class Range(NamedTuple):
    """A number's value when the formula leaves it out, and its bounds."""

    default: float
    low: float
    high: float


TABLES = ("prior", "bias", "table")
"""Where a table can enter: as the counts' prior, in the logits, or mixed into the law."""

RANGES = {
    "weight": Range(0, -30, 30),
    "beta": Range(0, 0, EXACT_MATCH),
    "log_alpha": Range(0, log(1e-6), log(1e3)),
    "decay": Range(0, -0.25, 8),
    "decay_shape": Range(1, 0.1, 8),
    "window": Range(inf, 1, inf),
    "delay": Range(0, 0, inf),
    "start": Range(0, 0, inf),
    "recency": Range(0, 0, 1),
    "primacy": Range(0, 0, 1),
    "interpolation": Range(0, 0, 1),
    "back_off": Range(0, 0, 1),
    "evidence": Range(0, 0, 50),
    "log_weight": Range(1, 0, 50),
    "linear_weight": Range(0, 0, 100),
    "unigram_weight": Range(0, -50, 50),
    "echo": Range(0, -30, 30),
    "squashing": Range(0, 0, 100),
    "growth": Range(0, -1, 1),
    "table_share": Range(0, 0, 1),
} | dict.fromkeys(TABLES, Range(0, -30, 30))

FADING = ("decay", "decay_shape", "window", "delay", "start", "recency", "primacy")
"""The numbers that weigh a match by where it is."""

EDGES = ("window", "delay", "start")
"""The numbers that are places in the sequence."""

NEED_COUNTS = (
    *FADING,
    *("log_alpha", "prior", "interpolation", "back_off", "evidence"),
    *("log_weight", "linear_weight", "unigram_weight"),
)


@dataclass(frozen=True, eq=False)
class Formula:
    """A predictor, written as a few numbers. `predictions.predict` says what each one does.

    Attributes:
        numbers: Those that it has. It has one counter for each `weight`.
        exact: Those of them that are a choice, such as an exact match, and are not fitted.
    """

    numbers: Mapping[Number, float] = field(default_factory=dict)
    exact: frozenset[Number] = frozenset()

    def __getitem__(self, name: str) -> float:
        return self.numbers.get(Number(name), RANGES[name].default)

    def __contains__(self, name: str) -> bool:
        return name in self._by_name

    @cached_property
    def _by_name(self) -> dict[str, dict[Number, float]]:
        found: dict[str, dict[Number, float]] = {}
        for number, value in sorted(self.numbers.items()):
            found.setdefault(number.name, {})[number] = value
        return found

    def named(self, name: str) -> dict[Number, float]:
        """All of its numbers that have this name, in order."""
        return self._by_name.get(name, {})

    @property
    def counters(self) -> list[int]:
        return [number.counter for number in self.named("weight")]

    def betas(self, counter: int) -> dict[int, float]:
        """How strictly a counter matches at each of its lags."""
        betas = self.named("beta").items()
        return {number.lags[0]: beta for number, beta in betas if number.counter == counter}

    @property
    def shares(self) -> dict[int, float]:
        """Each counter's part in their mixture, before any evidence."""
        weights = {number.counter: exp(value) for number, value in self.named("weight").items()}
        return {counter: weight / sum(weights.values()) for counter, weight in weights.items()}

    @property
    def lookups(self) -> list[Number]:
        """The numbers by which it reads earlier tokens without counting."""
        return [each for each in self.numbers if each.lags and each.name in (*TABLES, "echo")]

    def tables(self, name: str) -> dict[Lags, list[float]]:
        """The cells of each table of this name, by the lags that it reads."""
        found: dict[Lags, list[float]] = {}
        for number, value in self.named(name).items():
            found.setdefault(number.lags, []).append(value)
        return found

    @property
    def fitted(self) -> list[Number]:
        """The numbers that are free. Only the weights' differences matter, so the first is not."""
        first_weight = list(self.named("weight"))[:1]
        return [each for each in self.numbers if each not in self.exact and each not in first_weight]

    def with_fitted(self, numbers: Mapping[Number, float]) -> "Formula":
        """The formula with these numbers set, and free."""
        return Formula({**self.numbers, **numbers}, self.exact.difference(numbers))

    def with_exact(self, numbers: Mapping[Number, float]) -> "Formula":
        """The formula with these numbers set, and fixed."""
        return Formula({**self.numbers, **numbers}, self.exact.union(numbers))

    def without(self, numbers: Iterable[Number]) -> "Formula":
        """The formula less these numbers, and less any that mean nothing without them."""
        dropped = set(numbers)
        gone = {each.counter for each in dropped if each.name == "weight"}
        dropped |= {each for each in self.named("beta") if each.counter in gone}
        left = len(self.counters) - len(gone)
        idle: list[str] = []
        if Number("decay") in dropped:
            idle.append("decay_shape")
        if Number("table_share") in dropped:
            idle.append("table")
        if left < 2:
            idle.append("evidence")
        if left == 0:
            idle += NEED_COUNTS
        kept = {n: v for n, v in self.numbers.items() if n not in dropped and n.name not in idle}
        return Formula(kept, self.exact.intersection(kept))

    def only(self, *names: str) -> "Formula":
        """The formula with just its numbers of these names."""
        return self.without(each for each in self.numbers if each.name not in names)

    def with_counters(self, counters: Iterable[Lags]) -> "Formula":
        """The formula with these exact counters, equally weighted, in place of its own."""
        kept = {n: v for n, v in self.numbers.items() if n.name not in ("weight", "beta")}
        formula = Formula({Number("log_alpha"): 0.0} | kept, self.exact.intersection(kept))
        for lags in counters:
            formula = formula.with_counter(lags)
        return formula

    def with_counter(self, lags: Lags, weight: float = 0.0) -> "Formula":
        """The formula with one more counter, which matches exactly at these lags."""
        counter = max(self.counters, default=-1) + 1
        betas = {Number("beta", counter, (lag,)): EXACT_MATCH for lag in lags}
        return self.with_fitted({Number("weight", counter): weight}).with_exact(betas)

"""The family of formulas: which numbers one can have, and what each is when it is left out."""

from collections.abc import Iterable, Mapping, Sequence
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

    A formula mixes parts, each of which is a counter or a memorised kernel. A `weight`, a `beta`
    and a cell of a `kernel` belong to one `part`. A `beta` and an `echo` have one lag.
    """

    name: str
    part: int = 0
    lags: Lags = ()
    cell: int = 0


class Range(NamedTuple):
    """A number's value when the formula leaves it out, and its bounds."""

    default: float
    low: float
    high: float


TABLES = ("prior", "kernel", "bias", "table")
"""A table enters as the counts' prior, as a part, in the logits, or mixed into the final law."""

RANGES = {
    "weight": Range(0, -30, 30),
    "beta": Range(0, 0, EXACT_MATCH),
    "log_alpha": Range(0, log(1e-6), log(1e3)),
    "decay": Range(0, -0.25, 8),
    "decay_shape": Range(1, 0.25, 8),
    "window": Range(inf, 1, inf),
    "delay": Range(0, 0, inf),
    "start": Range(0, 0, inf),
    "capacity": Range(inf, 1, inf),
    "recency": Range(0, 0, 1),
    "primacy": Range(0, 0, 1),
    "interpolation": Range(0, 0, 1),
    "back_off": Range(0, 0, 1),
    "enough": Range(1, 1, inf),
    "evidence": Range(0, 0, 50),
    "log_weight": Range(1, 0, 50),
    "linear_weight": Range(0, 0, 100),
    "unigram_weight": Range(0, -50, 50),
    "growth": Range(0, -1, 1),
    "echo": Range(0, -30, 30),
    "squashing": Range(0, 0, 100),
    "table_share": Range(0, 0, 1),
} | dict.fromkeys(TABLES, Range(0, -30, 30))

FADING = ("decay", "decay_shape", "window", "delay", "start", "capacity", "recency", "primacy")
"""The numbers that weigh a match by where it is."""

EDGES = ("window", "delay", "start", "capacity", "enough")
"""The numbers that are whole places or whole matches, in an exact model."""

BACKING_OFF = ("interpolation", "back_off")
PLAIN_COUNTS = ("weight", "beta", "log_alpha", "evidence")

_NEED_A_COUNTER = (*FADING, *BACKING_OFF, "enough", "log_alpha", "prior", "unigram_weight")
_NEED_A_PART = ("log_weight", "linear_weight", "growth")


@dataclass(frozen=True, eq=False)
class Formula:
    """A predictor, written as a few numbers. `predictions.predict` says what each one does.

    Attributes:
        numbers: Those that it has. It has one part for each `weight`.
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
    def parts(self) -> list[int]:
        return [number.part for number in self.named("weight")]

    @property
    def kernels(self) -> dict[int, Lags]:
        """The parts that are memorised kernels, and the lags that each reads."""
        return {number.part: number.lags for number in self.named("kernel")}

    @property
    def counters(self) -> list[int]:
        """The parts that count."""
        kernels = self.kernels
        return [part for part in self.parts if part not in kernels]

    @property
    def shares(self) -> dict[int, float]:
        """Each part's share of their mixture, before any evidence."""
        weights = {number.part: exp(value) for number, value in self.named("weight").items()}
        return {part: weight / sum(weights.values()) for part, weight in weights.items()}

    def betas(self, counter: int) -> dict[int, float]:
        """How strictly a counter matches at each of its lags."""
        betas = self.named("beta").items()
        return {number.lags[0]: beta for number, beta in betas if number.part == counter}

    def tables(self, name: str, part: int = 0) -> dict[Lags, list[float]]:
        """The cells of each table of this name, by the lags that it reads."""
        found: dict[Lags, list[float]] = {}
        for number, value in self.named(name).items():
            if number.part == part:
                found.setdefault(number.lags, []).append(value)
        return found

    @property
    def lookups(self) -> list[Number]:
        """The numbers by which it reads earlier tokens without counting."""
        return [each for each in self.numbers if each.lags and each.name in (*TABLES, "echo")]

    @cached_property
    def fitted(self) -> list[Number]:
        """The numbers that are free. Only the weights' differences matter, so the first is not."""
        fixed = self.exact.union(list(self.named("weight"))[:1])
        return [each for each in self.numbers if each not in fixed]

    def with_fitted(self, numbers: Mapping[Number, float]) -> "Formula":
        """The formula with these numbers set, and free."""
        return Formula({**self.numbers, **numbers}, self.exact.difference(numbers))

    def with_exact(self, numbers: Mapping[Number, float]) -> "Formula":
        """The formula with these numbers set, and fixed."""
        return Formula({**self.numbers, **numbers}, self.exact.union(numbers))

    def with_table(self, name: str, lags: Lags, cells: Sequence[float], part: int = 0) -> "Formula":
        numbers = {Number(name, part, lags, cell): value for cell, value in enumerate(cells)}
        return self.with_fitted(numbers)

    def with_counter(self, lags: Lags) -> "Formula":
        """The formula with one more counter, which matches exactly at these lags."""
        formula = self._with_part().with_fitted({Number("log_alpha"): self["log_alpha"]})
        part = formula.parts[-1]
        return formula.with_exact({Number("beta", part, (lag,)): EXACT_MATCH for lag in lags})

    def with_kernel(self, lags: Lags, cells: Sequence[float]) -> "Formula":
        """The formula with one more part, which looks up these lags."""
        formula = self._with_part()
        return formula.with_table("kernel", lags, cells, formula.parts[-1])

    def _with_part(self) -> "Formula":
        weights = self.named("weight").values()
        weight = sum(weights) / max(len(weights), 1)
        return self.with_fitted({Number("weight", max(self.parts, default=-1) + 1): weight})

    def with_counters(self, counters: Iterable[Lags]) -> "Formula":
        """The formula with these exact counters, equally weighted, in place of its parts."""
        formula = self._keeping(
            n for n in self.numbers if n.name not in ("weight", "beta", "kernel")
        )
        for lags in counters:
            formula = formula.with_counter(lags)
        return formula

    def only(self, *names: str) -> "Formula":
        """The formula with just its numbers of these names."""
        return self.without(each for each in self.numbers if each.name not in names)

    def without(self, numbers: Iterable[Number]) -> "Formula":
        """The formula less these numbers, and less any that mean nothing without them."""
        dropped = set(numbers)
        gone = {each.part for each in dropped if each.name in ("weight", "kernel")}
        for name in ("weight", "beta", "kernel"):
            dropped.update(each for each in self.named(name) if each.part in gone)
        left = self._keeping(each for each in self.numbers if each not in dropped)
        needs = (
            ("decay" in left, ["decay_shape"]),
            ("back_off" in left, ["enough"]),
            ("table_share" in left, ["table"]),
            (len(left.parts) > 1, ["evidence"]),
            (left.counters, _NEED_A_COUNTER),
            (left.parts, _NEED_A_PART),
        )
        idle = [name for is_met, names in needs if not is_met for name in names]
        return left._keeping(each for each in left.numbers if each.name not in idle)

    def _keeping(self, numbers: Iterable[Number]) -> "Formula":
        kept = {each: self.numbers[each] for each in numbers}
        return Formula(kept, self.exact.intersection(kept))

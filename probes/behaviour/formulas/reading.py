"""What a fitted formula says of the model: its lags, its memory, and its numbers' intervals."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy.special import gammaincc, stdtrit

from probes.behaviour.formulas.fitting import Fit
from probes.behaviour.formulas.forecasts import Forecast
from probes.behaviour.formulas.formula import MATCHED_BETA, RANGES, Formula, Number
from probes.behaviour.formulas.predictions import fading_of
from probes.behaviour.trials import TRACE
from probes.behaviour.unseen_chains import Lags
from probes.core import Estimate

_NEEDED = 2.0
"""A piece is needed if the formula leaves this many times as much without it."""

_COPIES = 0.85
"""If one match takes this share of the weight from the others, it is copied, not counted."""

_FORGETS = 1.25
"""A model forgets if a formula that does not leaves this many times as much."""

_SLIGHT = 0.02
_PAST_NOISE = 100.0
"""A table is read if it holds the first share of the model, or this many times what is left."""

_MAJOR = 0.1
_MINOR = 0.01
_NO_LOSS = 0.9
_STEP = 1e-6

_FAR = 20
"""Memory is summed over this many times the length, so that a plain discount is not cut short."""


@dataclass(frozen=True, eq=False)
class Reading:
    """A fit, read for what the model does."""

    fit: Fit

    @property
    def formula(self) -> Formula:
        return self.fit.formula

    @property
    def states(self) -> int:
        return self.fit.target.queries.states

    @property
    def length(self) -> int:
        return self.fit.target.queries.length

    @cached_property
    def _forecast(self) -> Forecast:
        return Forecast(self.fit)

    def needs(self, number: Number) -> bool:
        """Whether the formula has this number, and would be much worse without it."""
        if number not in self.formula.numbers:
            return False
        without = self._forecast.loss_without(self.formula.without([number]))
        return self._is_worse(without, _NEEDED)

    def _rests_on(self, beta: Number) -> bool:
        """A slight match can be all of the counting, once the link has magnified it."""
        if self.needs(beta):
            return True
        without = Fit(self.fit.target, self.formula.without([beta])).improved(3)
        return without.loss > self.fit.loss + _MAJOR * self._whole

    def _is_worse(self, loss: float, times: float) -> bool:
        return loss > max(times * self.fit.loss, self.fit.loss + TRACE * self._whole)

    @cached_property
    def _whole(self) -> float:
        """What there is to explain."""
        return Fit(self.fit.target, Formula()).loss

    @cached_property
    def counters(self) -> dict[int, Lags]:
        """The lags at which each counter matches. A slight preference is no match."""
        return {
            counter: tuple(
                lag
                for lag, beta in self.formula.betas(counter).items()
                if beta >= MATCHED_BETA or self._rests_on(Number("beta", counter, (lag,)))
            )
            for counter in self.formula.counters
        }

    @property
    def lags(self) -> Lags:
        """Every lag at which some counter matches."""
        return tuple(sorted({lag for lags in self.counters.values() for lag in lags}))

    @property
    def doubtful_lags(self) -> Lags:
        """Those near the line between read and ignored, slight ones that add up, and minor ones.

        A loose match that the formula needs is real, unless with a decay it may imitate a table.
        """
        betas = self.formula.named("beta")
        loose = [each for each, beta in betas.items() if 0.5 < beta / MATCHED_BETA < 2]
        doubtful = [each for each in loose if "decay" in self.formula or not self.needs(each)]
        ignored = [each for each in betas if each.lags[0] not in self.lags]
        if sum(betas[each] for each in ignored) > MATCHED_BETA / 2:
            doubtful += ignored
        minor = [lag for lag in self.lags if self._is_minor(lag)]
        return tuple(sorted({*minor, *(each.lags[0] for each in doubtful)}))

    def _is_minor(self, lag: int) -> bool:
        """Whether so little hangs on this lag that it may only patch up a trained model's noise."""
        without = self.formula.without(n for n in self.formula.named("beta") if n.lags == (lag,))
        bar = self.fit.loss + _MINOR * self._whole
        if self._forecast.loss_without(without) > bar:
            return False
        return Fit(self.fit.target, without).improved(5).loss < bar

    @cached_property
    def table_lags(self) -> Lags:
        """The lags that it reads without counting, less any that a trained model barely does."""
        formula = self.formula
        least_gain = np.clip(
            _PAST_NOISE * self.fit.loss, TRACE * self._whole, _SLIGHT * self._whole
        )
        bar = self.fit.loss + least_gain
        losses = {}
        for lags in {each.lags for each in formula.lookups}:
            without = formula.without(each for each in formula.lookups if each.lags == lags)
            losses[lags] = self._forecast.loss_without(without)
        bar = min(bar, max(losses.values(), default=0))
        return tuple(sorted({lag for lags, loss in losses.items() if loss >= bar for lag in lags}))

    @property
    def copied_match(self) -> Literal["latest", "first"] | None:
        """Which match the formula copies, if it does not count them."""
        keeps_one = self.formula["recency"] >= _COPIES or self.formula["capacity"] <= 1 / _COPIES
        if keeps_one and self.lags:
            return "latest"
        return "first" if self.formula["primacy"] >= _COPIES else None

    def by_distance(self, length: int) -> Float[np.ndarray, " distance"]:
        """What a match weighs when it is 0, 1, ... tokens back, among independent tokens."""
        return self._by_distance(self.formula, length)

    def _by_distance(self, formula: Formula, length: int) -> Float[np.ndarray, " distance"]:
        fading = fading_of(formula)
        weights = fading.decayed(length) * fading.in_window(length)
        if not formula.counters:
            return weights
        leaks = np.exp([-beta for beta in formula.betas(formula.counters[0]).values()])
        match_rate = np.prod(leaks + (1 - leaks) / self.states)
        distance = np.arange(length)
        if "capacity" in formula:
            weights *= gammaincc(fading.capacity, match_rate * distance)
        return weights * (1 - fading.recency * match_rate) ** distance

    @cached_property
    def memory(self) -> Estimate | None:
        """How many tokens it counts, in effect: the sum of the weights by distance."""
        weights = self.by_distance(self.length)
        kept = weights[weights.argmax() :] / weights.max()
        if self.copied_match or kept[-1] > _NO_LOSS:
            return None
        unfading = self.formula.without(map(Number, ("decay", "window", "capacity", "recency")))
        if not self._is_worse(Fit(self.fit.target, unfading).improved(5).loss, _FORGETS):
            return None
        reach = self.length * (1 if "decay_shape" in self.formula else _FAR)
        return self.estimates(lambda each: self._by_distance(each, reach).sum(), 0)[0]

    @cached_property
    def _covariance(self) -> Float[np.ndarray, "number number"]:
        sequences = len(self.fit.target.queries.tokens)
        return self.fit.covariance() * stdtrit(sequences - 1, 0.975) ** 2

    def estimate(self, number: Number) -> Estimate:
        """A number with its interval, which has no width if the number is not fitted."""
        default, low, high = RANGES[number.name]
        return self.estimates(lambda each: each.numbers.get(number, default), low, high)[0]

    def estimates(
        self, quantities: Callable[[Formula], ArrayLike], low: float, high: float = np.inf
    ) -> list[Estimate]:
        """Any functions of the formula, with their 95% intervals by the delta method."""
        formula = self.formula
        values = np.ravel(quantities(formula))
        slopes = np.zeros((len(formula.fitted), len(values)))
        for row, number in enumerate(formula.fitted):
            moved = formula.with_fitted({number: formula.numbers[number] + _STEP})
            slopes[row] = (np.ravel(quantities(moved)) - values) / _STEP
        reach = np.sqrt((slopes * (self._covariance @ slopes)).sum(0).clip(min=0))
        ends = np.stack([values, values - reach, values + reach], axis=1).clip(low, high)
        return [Estimate(*each) for each in ends.tolist()]

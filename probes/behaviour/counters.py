"""The in-context counter that is most like the model, found on fresh chains."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from probes.behaviour.trials import Scored, Trial, products
from probes.behaviour.unseen_chains import Lags, first_lags
from probes.core import ROUNDING, Batch, Estimate, counter_name, name_lags

_SMOOTHINGS = (1, 1 / 4, 1 / 16, 4)
_LEAST_COUNTING = 0.3
"""Under this, an order is not taken up, since its weight would be a ratio of noise."""

_SPARSE_REACH = 8


@dataclass(frozen=True)
class Counter:
    """How like this counter the model is, on `trial`: fresh chains over the same lags.

    `counting` is their squared correlation, and `slope` the model's on the counter, beyond a fixed
    table. `blend` is how much of a neighbouring order is mixed in: 0 for none, 0.5 for as much.
    """

    lags: Lags
    alpha: float
    trial: Trial
    law: Scored
    counting: Estimate | None
    slope: Estimate | None
    explained: Estimate | None
    blend: float

    @property
    def order(self) -> int:
        return max(self.lags, default=0)

    @property
    def name(self) -> str:
        if self.lags == first_lags(self.order):
            return counter_name(self.order)
        return f"counter at {name_lags(self.lags)}"


def nearest_counter(on_fresh: Callable[[Lags], Trial], on_random: Trial, batch: Batch) -> Counter:
    """`on_fresh` runs the model on fresh chains over some lags; `on_random` is on i.i.d. tokens."""
    reach = min(max((batch.order or 0) + 1, _SPARSE_REACH), batch.length // 2)
    sparse = _best_lags(on_random, reach, batch.alpha)
    order, blend = _order(on_fresh, batch, max((batch.order or 0) + 1, len(sparse), 2))
    lags = first_lags(order)

    def is_better(trial: Trial) -> bool:
        rival = max(_counting(trial, lags, batch.alpha), _LEAST_COUNTING)
        return _counting(trial, sparse, batch.alpha) > rival

    if sparse != first_lags(len(sparse)) and is_better(on_random) and is_better(on_fresh(sparse)):
        lags, blend = sparse, 0.0
    trial = on_fresh(lags)
    alpha, law = nearest_smoothing(trial, lags, batch.alpha)
    counting, slope = trial.agreement(law, _memory(lags)) or (None, None)
    return Counter(lags, alpha, trial, law, counting, slope, trial.explained(law), blend)


def nearest_smoothing(trial: Trial, lags: Lags, alpha: float) -> tuple[float, Scored]:
    """A model counts whatever its prior, so try some smoothings round the source's."""
    laws = {factor * alpha: trial.counter(lags, factor * alpha) for factor in _SMOOTHINGS}
    return max(laws.items(), key=lambda item: float(trial.explained(item[1]) or -np.inf))


def _memory(lags: Lags) -> Lags:
    """The tokens whose table is taken away. At order 0, a sticky table would pass for counts."""
    return lags or (1,)


def _counting(trial: Trial, lags: Lags, alpha: float) -> float:
    own, law = (
        trial.beyond_table(each, _memory(lags)) for each in (trial.law, trial.counter(lags, alpha))
    )
    spreads = products(own, own).mean() * products(law, law).mean()
    return float(max(products(own, law).mean(), 0) ** 2 / max(spreads, ROUNDING**2))


def _order(on_fresh: Callable[[Lags], Trial], batch: Batch, at_least_to: int) -> tuple[int, float]:
    """The highest order whose counter outweighs the one below it, where the two differ most.

    The correlation alone will not do: a bigram counter is nearly right on chains of order 0 too.
    """
    order, weights = 0, [1.0]
    for tried in range(1, batch.length // 2 + 1):
        if tried > max(at_least_to, order + 1):
            break
        trial, lags = on_fresh(first_lags(tried)), first_lags(tried)
        is_real = _counting(trial, lags, batch.alpha) >= _LEAST_COUNTING
        weights.append(_weight_of_last_lag(trial, lags, batch.alpha) if is_real else 0.0)
        if weights[-1] >= 0.5:
            order = tried
    return order, max([1 - weights[order], *weights[order + 1 :]])


def _weight_of_last_lag(trial: Trial, lags: Lags, alpha: float) -> float:
    """Regress the model on the counters without and with the last lag: the second one's share."""
    laws = [trial.counter(lags[:-1], alpha), trial.counter(lags, alpha), trial.law]
    rest = np.stack([trial.beyond_table(law, lags).ravel() for law in laws])
    moments = np.einsum("an,bn->ab", rest, rest)
    weights = np.linalg.lstsq(moments[:2, :2], moments[:2, 2])[0]
    return float(weights[1] / max(np.abs(weights).sum(), ROUNDING))


def _best_lags(trial: Trial, reach: int, alpha: float) -> Lags:
    """Add the lag that helps most, until none does."""
    lags: Lags = ()
    best = _counting(trial, lags, alpha)
    while wider := [tuple(sorted({*lags, lag})) for lag in first_lags(reach) if lag not in lags]:
        score, choice = max((_counting(trial, each, alpha), each) for each in wider)
        if score <= best:
            break
        best, lags = score, choice
    return lags

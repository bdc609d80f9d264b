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
_OnFresh = Callable[[Lags], Trial]


@dataclass(frozen=True)
class Counter:
    """An in-context counter, and how like it the model is on `trial`: fresh chains over its lags.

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
    def name(self) -> str:
        if self.lags == first_lags(len(self.lags)):
            return counter_name(len(self.lags))
        return f"counter at {name_lags(self.lags)}"


def nearest_counter(on_fresh: _OnFresh, on_random: Trial, batch: Batch) -> Counter:
    """The counter most like the model. `on_fresh(lags)` runs that on chains over those lags."""
    next_order = (batch.order or 0) + 1
    reach = min(max(next_order, _SPARSE_REACH), batch.length // 2)
    sparse = _best_lags(on_random, reach, batch.alpha)
    order, blend = _best_order(on_fresh, batch, at_least_to=max(next_order, len(sparse), 2))
    lags = first_lags(order)

    def is_better(trial: Trial) -> bool:
        rival = max(_counting(trial, lags, batch.alpha), _LEAST_COUNTING)
        return _counting(trial, sparse, batch.alpha) > rival

    if sparse != first_lags(len(sparse)) and is_better(on_random) and is_better(on_fresh(sparse)):
        lags = sparse
        blend = 0.0
    trial = on_fresh(lags)
    alpha, law = nearest_smoothing(trial, lags, batch.alpha)
    counting, slope = trial.agreement(law, _table_lags(lags)) or (None, None)
    return Counter(lags, alpha, trial, law, counting, slope, trial.explained(law), blend)


def nearest_smoothing(trial: Trial, lags: Lags, alpha: float) -> tuple[float, Scored]:
    """The smoothing near `alpha` that fits best, and its law. A model may count with any prior."""
    laws = {factor * alpha: trial.counter(lags, factor * alpha) for factor in _SMOOTHINGS}
    return max(laws.items(), key=lambda item: float(trial.explained(item[1]) or -np.inf))


def _table_lags(lags: Lags) -> Lags:
    """The tokens whose table is taken away. At order 0, a sticky table would pass for counts."""
    return lags or (1,)


def _counting(trial: Trial, lags: Lags, alpha: float) -> float:
    """The squared correlation of the model with a counter, beyond a table, without an interval."""
    own = trial.beyond_table(trial.law, _table_lags(lags))
    counted = trial.beyond_table(trial.counter(lags, alpha), _table_lags(lags))
    variances = products(own, own).mean() * products(counted, counted).mean()
    return float(max(products(own, counted).mean(), 0) ** 2 / max(variances, ROUNDING**2))


def _best_order(on_fresh: _OnFresh, batch: Batch, at_least_to: int) -> tuple[int, float]:
    """The highest order whose counter outweighs the one below it, where the two differ most.

    The correlation alone will not do: a bigram counter is nearly right on chains of order 0 too.
    """
    order = 0
    weights = [1.0]
    for tried in range(1, batch.length // 2 + 1):
        if tried > max(at_least_to, order + 1):
            break
        lags = first_lags(tried)
        weights.append(_weight_of_last_lag(on_fresh(lags), lags, batch.alpha))
        if weights[-1] >= 0.5:
            order = tried
    return order, max([1 - weights[order], *weights[order + 1 :]])


def _weight_of_last_lag(trial: Trial, lags: Lags, alpha: float) -> float:
    """Regress the model on the counters without and with the last lag: the second one's share."""
    if not _counting(trial, lags, alpha) >= _LEAST_COUNTING:
        return 0.0
    laws = [trial.counter(lags[:-1], alpha), trial.counter(lags, alpha), trial.law]
    residuals = np.stack([trial.beyond_table(law, lags).ravel() for law in laws])
    moments = np.einsum("an,bn->ab", residuals, residuals)
    weights = np.linalg.lstsq(moments[:2, :2], moments[:2, 2])[0]
    return float(weights[1] / max(np.abs(weights).sum(), ROUNDING))


def _best_lags(trial: Trial, reach: int, alpha: float) -> Lags:
    """Add the lag that helps most, until none does."""
    lags: Lags = ()
    best = _counting(trial, lags, alpha)
    while len(lags) < reach:
        wider = [tuple(sorted({*lags, lag})) for lag in first_lags(reach) if lag not in lags]
        score, choice = max((_counting(trial, each, alpha), each) for each in wider)
        if score <= best:
            break
        best = score
        lags = choice
    return lags

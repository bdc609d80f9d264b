"""How much of each competing algorithm is in the model's predictions?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from jaxtyping import Float

from probes.behaviour.unseen_chains import first_lags, fresh_chains
from probes.behaviour.verdicts import FAINT_VARIATION
from probes.core import (
    BAYES,
    Batch,
    Estimate,
    InputError,
    Result,
    bootstrap,
    bootstrap_each,
    columns,
    counter_name,
    counter_order,
    law_of,
    probe,
    reference_laws,
    series,
)
from probes.models import Model, Predictor, predictor_for

MOST_STRATEGIES = 8
POOR_FIT = 0.5
"""A blend that leaves more than this share of the model unexplained has no leader."""

_SAME_LAW, _RIDGE = 1e-6, 1e-12
_fresh_batches: WeakKeyDictionary[Batch, dict[int, Batch]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Blend:
    """The mixture of strategies that is nearest to the model on some sequences.

    Attributes:
        weights: By strategy. They are at least 0, and sum to 1.
        unexplained: The mixture's squared error, as a share of that of a uniform guess.
        leader: The heaviest strategy, or None if the mixture is a poor description.
        certain: Whether its weight is the largest beyond sampling noise.
    """

    weights: Mapping[str, Estimate]
    unexplained: Estimate
    leader: str | None
    certain: bool


@dataclass(frozen=True)
class BlendResult(Result):
    """`source` is fitted on the batch, and `fresh` on chains that no model has seen.

    `fresh` is None if a strategy is known only on the batch, and not as a function of tokens.
    """

    source: Blend
    fresh: Blend | None

    def to_frame(self) -> pd.DataFrame:
        """One row for each strategy on each kind of chain."""
        return pd.DataFrame(
            {
                "chains": chains,
                "strategy": name,
                **columns(weight, "weight"),
                "leads": name == fit.leader,
                **columns(fit.unexplained, "unexplained"),
            }
            for chains, fit in (("source", self.source), ("fresh", self.fresh))
            if fit is not None
            for name, weight in fit.weights.items()
        )


@probe
def blend(
    model: Model, batch: Batch, *, strategies: Sequence[str] | None = None, seed: int = 0
) -> BlendResult:
    """Write the model's predictions as a weighted average of strategies, after Park et al. (2024).

    The weights minimise the squared error over every position. On a pool, the strategies are the
    paper's four algorithms and two nulls: `uniform`, and `frequency inference`, which looks like
    retrieval from a large pool and needs no memory of it.

    Args:
        model: Any model from token ids to logits.
        batch: The sequences to fit on. As many fresh chains of its order are drawn too.
        strategies: Up to 8 names, as `probes.strategy` gives them. By default `uniform`, the
            batch's own, `unigram`, and the counter of its order.
        seed: Seeds the fresh chains.

    Returns:
        A `BlendResult`. Its `source` and `fresh` each have `weights`, `unexplained` and `leader`.
    """
    predictor = predictor_for(model, batch)
    names = _default_names(batch) if strategies is None else list(strategies)
    _check_names(names, batch)
    functions = batch.strategy_functions
    is_portable = all(
        n == "uniform" or counter_order(n) is not None or n in functions for n in names
    )
    fresh = _fit(predictor, _fresh(batch, seed), names) if is_portable else None
    return BlendResult(_fit(predictor, batch, names), fresh)


def _default_names(batch: Batch) -> list[str]:
    """Without repeats: two names for one law could share its weight in any way."""
    laws, names = reference_laws(batch), list[str]()
    order = 1 if batch.order is None else batch.order
    for name in ("uniform", *batch.strategies, "unigram", counter_name(order), BAYES):
        if name in laws and all((laws[name] - laws[n]).abs().max() > _SAME_LAW for n in names):
            names.append(name)
    return names


def _check_names(names: list[str], batch: Batch) -> None:
    known = list(reference_laws(batch))
    if not (2 <= len(names) == len(set(names)) <= MOST_STRATEGIES and set(names) <= set(known)):
        raise InputError(
            f"Give as strategies 2 to {MOST_STRATEGIES} different names from {series(known)}."
        )


def _fresh(batch: Batch, seed: int) -> Batch:
    """Made once a batch, since every checkpoint is fitted on it."""
    made = _fresh_batches.setdefault(batch, {})
    if seed not in made:
        lags = first_lags(1 if batch.order is None else batch.order)
        tokens = fresh_chains(batch.states, lags, len(batch), batch.length, batch.alpha, seed)
        functions = batch.strategy_functions.items()
        laws = {name: law_of(name, each, tokens, batch.states) for name, each in functions}
        made[seed] = Batch(
            tokens, batch.states, order=batch.order, alpha=batch.alpha, strategies=laws
        )
    return made[seed]


def _fit(model: Predictor, batch: Batch, names: list[str]) -> Blend:
    own, laws = model.log_probs(batch.tokens).exp(), reference_laws(batch)
    misses = np.stack([(laws[name] - own).flatten(1).numpy() for name in names], axis=1)
    # Weights sum to 1, so a mixture's squared error is the quadratic form of these products.
    products = np.einsum("sap,sbp->sab", misses, misses) / batch.length
    spread = (own - 1 / batch.states).square().sum(-1).mean(1).numpy()
    weights = dict(zip(names, bootstrap_each(_best_weights, products), strict=True))

    def unexplained(means: np.ndarray, whole: np.ndarray) -> np.ndarray:
        # Untrained weights stray this far from uniform, which is no sign of another algorithm.
        return _error(means, _best_weights(means)) / whole.clip(2 * FAINT_VARIATION / batch.states)

    left = bootstrap(unexplained, products, spread)
    first, second = sorted(names, key=lambda name: -weights[name].value)[:2]
    is_clear = weights[first].low > weights[second].high and left.high <= POOR_FIT
    return Blend(weights, left, first if left.value <= POOR_FIT else None, is_clear)


def _error(
    products: Float[np.ndarray, "resample strategy strategy"],
    weights: Float[np.ndarray, "resample strategy"],
) -> Float[np.ndarray, " resample"]:
    return np.einsum("ra,rab,rb->r", weights, products, weights).clip(min=0)


def _best_weights(
    products: Float[np.ndarray, "resample strategy strategy"],
) -> Float[np.ndarray, "resample strategy"]:
    """Exact, and for all resamples at once: the optimum is inside some face of the simplex."""
    count, size, _ = products.shape
    best, least = np.zeros((count, size)), np.full(count, np.inf)
    for face in (list(each) for k in range(size) for each in combinations(range(size), k + 1)):
        on_face = products[:, face][:, :, face] + _RIDGE * np.eye(len(face))
        solved = np.linalg.solve(on_face, np.ones((count, len(face), 1)))[..., 0]
        weights = np.zeros((count, size))
        weights[:, face] = solved / solved.sum(1, keepdims=True)
        error = _error(products, weights)
        is_better = (weights >= 0).all(1) & (error < least - _RIDGE)
        best[is_better], least[is_better] = weights[is_better], error[is_better]
    return best

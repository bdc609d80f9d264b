"""How much of each competing algorithm is in the model's predictions?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from jaxtyping import Float

from probes import core
from probes.behaviour.decisions import FAINT_VARIATION
from probes.behaviour.unseen_chains import first_lags, fresh_chains
from probes.behaviour.unseen_pools import RETRIEVALS, remembered
from probes.core import (
    Batch,
    Estimate,
    InputError,
    Law,
    Note,
    Result,
    Verdict,
    probe,
    reference_laws,
)
from probes.models import Model, predictor_for

MOST_STRATEGIES = 8
POOR_FIT = 0.5
"""A blend that leaves more than this share of the model unexplained has no leader."""

_SAME_LAW = 1e-6
_RIDGE = 1e-12
_fresh_batches: WeakKeyDictionary[Batch, dict[int, Batch]] = WeakKeyDictionary()

_Gram: TypeAlias = Float[np.ndarray, "resample strategy strategy"]
_Weights: TypeAlias = Float[np.ndarray, "resample strategy"]


@dataclass(frozen=True)
class Blend(Verdict):
    """The mixture of strategies that is nearest to the model on some sequences.

    Attributes:
        weights: By strategy. They are at least 0, and sum to 1.
        unexplained: The mixture's squared error, as a share of that of a uniform guess.
        leader: The heaviest strategy, or None if the mixture is a poor description.
        notes: Why the leader is uncertain, if it is.
    """

    weights: Mapping[str, Estimate]
    unexplained: Estimate
    leader: str | None
    notes: tuple[Note, ...]


@dataclass(frozen=True)
class BlendResult(Result):
    """Two blends: `source` is fitted on the batch, and `fresh` on chains that no model has seen.

    `fresh` is None if a strategy is known only on the batch, and not as a function of tokens.
    `remembered` has the kinds of retrieval that beat the control, and the others have no weight.
    It is None if the batch has no unseen pools to compare with.
    """

    source: Blend
    fresh: Blend | None
    remembered: tuple[str, ...] | None

    def to_frame(self) -> pd.DataFrame:
        """One row for each strategy on each kind of chain."""
        return pd.DataFrame(
            {
                "chains": chains,
                "strategy": name,
                **core.columns(weight, "weight"),
                "leads": name == fit.leader,
                **core.columns(fit.unexplained, "unexplained"),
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
    retrieval from a large pool and needs no memory of it. Retrieval gets weight only if the
    model follows its own pool clearly more than each of 19 unseen pools.

    Args:
        model: Any model from token ids to logits.
        batch: The sequences to fit on. As many fresh chains of its order are drawn too.
        strategies: Up to 8 names, as `probes.strategy` gives them. By default `uniform`, the
            batch's own, `unigram`, and the counter of its order.
        seed: Seeds the fresh chains.

    Returns:
        A `BlendResult`. Its `source` and `fresh` each have `weights`, `unexplained` and `leader`.
        `remembered` names the kinds of retrieval that beat the unseen pools.
    """
    predictor = predictor_for(model, batch)
    names = _default_names(batch) if strategies is None else list(strategies)
    known = list(reference_laws(batch))
    if not (2 <= len(names) == len(set(names)) <= MOST_STRATEGIES and set(names) <= set(known)):
        raise InputError(
            f"Give as strategies 2 to {MOST_STRATEGIES} different names from {core.series(known)}."
        )
    has_fresh_fit = all(_takes_any_tokens(name, batch) for name in names)
    has_control = batch.unseen_pool is not None and core.POOL in batch.strategy_functions
    fresh = shown = None
    if has_fresh_fit or has_control:
        chains = _fresh_batch(batch, seed)
        on_fresh = predictor.log_probs(chains.tokens).exp()
        shown = remembered(on_fresh, chains) if has_control else None
        fresh = _fit(on_fresh, chains, names, shown) if has_fresh_fit else None
    on_source = predictor.log_probs(batch.tokens).exp()
    return BlendResult(_fit(on_source, batch, names, shown), fresh, shown)


def _takes_any_tokens(name: str, batch: Batch) -> bool:
    is_counter = core.counter_order(name) is not None
    return name == "uniform" or is_counter or name in batch.strategy_functions


def _order(batch: Batch) -> int:
    return 1 if batch.order is None else batch.order


def _default_names(batch: Batch) -> list[str]:
    """One name for each law, since two could share its weight in any way."""
    laws = reference_laws(batch)
    counter = core.counter_name(_order(batch))
    names: list[str] = []
    for name in ("uniform", *batch.strategies, "unigram", counter, core.BAYES):
        if name in laws and all((laws[name] - laws[n]).abs().max() > _SAME_LAW for n in names):
            names.append(name)
    return names


def _fresh_batch(batch: Batch, seed: int) -> Batch:
    """Made once a batch, since every checkpoint is fitted on it."""
    made = _fresh_batches.setdefault(batch, {})
    if seed not in made:
        lags = first_lags(_order(batch))
        tokens = fresh_chains(batch.states, lags, len(batch), batch.length, batch.alpha, seed)
        functions = batch.strategy_functions.items()
        laws = {name: core.law_of(name, each, tokens, batch.states) for name, each in functions}
        made[seed] = Batch(
            tokens,
            batch.states,
            order=batch.order,
            alpha=batch.alpha,
            strategies=laws,
            unseen_pool=batch.unseen_pool,
        )
    return made[seed]


def _fit(predicted: Law, batch: Batch, asked: list[str], shown: tuple[str, ...] | None) -> Blend:
    """`shown` has the kinds of retrieval that may have weight; None if there was no control."""
    names = [name for name in asked if shown is None or name in shown or name not in RETRIEVALS]
    names = names or ["uniform"]
    laws = reference_laws(batch)
    residuals = np.stack([(laws[name] - predicted).flatten(1).numpy() for name in names], axis=1)
    # Weights sum to 1, so a mixture's squared error is a quadratic form in this Gram matrix.
    gram = np.einsum("sap,sbp->sab", residuals, residuals) / batch.length
    uniform_error = (predicted - 1 / batch.states).square().sum(-1).mean(1).numpy()
    weights = dict.fromkeys(asked, Estimate(0.0, 0.0, 0.0))
    weights.update(zip(names, core.bootstrap_each(_best_weights, gram), strict=True))

    def share(grams: _Gram, whole: Float[np.ndarray, " resample"]) -> np.ndarray:
        # Untrained weights stray this far from uniform, which is no sign of another algorithm.
        return _error(grams, _best_weights(grams)) / whole.clip(2 * FAINT_VARIATION / batch.states)

    unexplained = core.bootstrap(share, gram, uniform_error)
    first, second = sorted(weights, key=lambda name: -weights[name].value)[:2]
    doubts = []
    if not weights[first].low > weights[second].high:
        doubts.append(f"The weights of {first} and {second} are within sampling noise.")
    if not unexplained.high <= POOR_FIT:
        doubts.append(f"The blend may leave {unexplained.high:.0%} of the model unexplained.")
    if shown is None and first in RETRIEVALS:
        doubts.append("The batch has no unseen pools, so a model with no memory may do as well.")
    leader = first if unexplained.value <= POOR_FIT else None
    return Blend(weights, unexplained, leader, tuple(Note(text, "blend") for text in doubts))


def _error(grams: _Gram, weights: _Weights) -> Float[np.ndarray, " resample"]:
    return np.einsum("ra,rab,rb->r", weights, grams, weights).clip(min=0)


def _best_weights(grams: _Gram) -> _Weights:
    """Least squares on the simplex, for all resamples at once, by solving on each of its faces."""
    count, size, _ = grams.shape
    best = np.zeros((count, size))
    least = np.full(count, np.inf)
    faces = [list(face) for k in range(size) for face in combinations(range(size), k + 1)]
    for face in faces:
        on_face = grams[:, face][:, :, face] + _RIDGE * np.eye(len(face))
        solved = np.linalg.solve(on_face, np.ones((count, len(face), 1)))[..., 0]
        weights = np.zeros((count, size))
        weights[:, face] = solved / solved.sum(1, keepdims=True)
        error = _error(grams, weights)
        is_better = (weights >= 0).all(1) & (error < least - _RIDGE)
        best[is_better] = weights[is_better]
        least[is_better] = error[is_better]
    return best

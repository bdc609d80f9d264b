"""Which of a source's hidden states does a model tell apart?"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import combinations
from typing import TypeAlias

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float

from probes import core
from probes.behaviour.generation import on_prefixes
from probes.behaviour.machine import SHORTEST
from probes.behaviour.machines.futures import Words, hankel
from probes.behaviour.trials import Laws, Sequences, Trial
from probes.core import BAYES, Batch, Estimate, OutOfScope, Result, law_of, probe
from probes.models import Model, predictor_for

Pair: TypeAlias = tuple[int, int]

TOLD_APART = 0.5
_MOST_HIDDEN = 16
_FEWEST_SEQUENCES = 32
_FAINT = 1e-6


@dataclass(frozen=True)
class SeparationResult(Result):
    """How far a model's predictions of the next few tokens differ between two hidden states.

    Attributes:
        pairs: For states i < j: 1 if they differ as the Bayes law's do, and 0 if the model has
            merged them. None if the batch cannot show it, as when the source never parts them.
        laws: `laws[i][s]` is the chance that the model gives token s, if it were sure of state i.
        true_laws: The same for the Bayes law.
    """

    pairs: Mapping[Pair, Estimate | None]
    laws: tuple[tuple[Estimate, ...], ...] = field(repr=False)
    true_laws: tuple[tuple[float, ...], ...] = field(repr=False)

    @property
    def merged(self) -> list[Pair]:
        """The pairs whose separation is clearly under a half."""
        return [pair for pair, each in self.pairs.items() if each and each.high < TOLD_APART]

    @property
    def unclear(self) -> list[Pair]:
        """The pairs that are neither clearly merged nor clearly told apart."""
        return [pair for pair, each in self.pairs.items() if not each or each.covers(TOLD_APART)]

    @property
    def by_state(self) -> dict[int, Estimate]:
        """Each state's least separation from another. A state is learnt when that is high."""
        states = (state for state in range(len(self.laws)) if self._from(state))
        return {state: self._from(state)[self.nearest(state)] for state in states}

    def nearest(self, state: int) -> int:
        """The state that the model tells least from this one.

        Args:
            state: One of those in `by_state`.

        Returns:
            The other state's number.
        """
        others = self._from(state)
        return min(others, key=lambda other: others[other].value)

    def _from(self, state: int) -> dict[int, Estimate]:
        pairs = self.pairs.items()
        return {sum(pair) - state: each for pair, each in pairs if each and state in pair}

    def to_frame(self) -> pd.DataFrame:
        """One row for each pair."""
        return pd.DataFrame(
            {"state": state, "other": other, **core.columns(each, "separation")}
            for (state, other), each in self.pairs.items()
        )


@probe
def separation(model: Model, batch: Batch, *, seed: int = 0) -> SeparationResult:
    """Say which of the source's hidden states the model tells apart, from its predictions alone.

    Its chances of some futures are regressed on the true belief, which gives the futures that it
    expects in each state. The difference between two states is set against the Bayes law's.

    Args:
        model: Any model from token ids to logits.
        batch: From a hidden chain of at most 16 states, or a mixture of such chains.
        seed: Chooses the pasts and the futures.

    Returns:
        A `SeparationResult`: the separation of all `pairs`, and which are `merged`.
    """
    predictor = predictor_for(model, batch)
    bayes = batch.strategy_functions.get(BAYES)
    if bayes is None or batch.bayes_law is None or batch.belief_function is None:
        raise OutOfScope("This batch has no hidden states to tell apart. Sample a hidden chain.")
    if batch.length < SHORTEST or len(batch) < _FEWEST_SEQUENCES:
        raise OutOfScope(
            f"Telling hidden states apart needs {_FEWEST_SEQUENCES} sequences of {SHORTEST} tokens."
        )

    def bayes_law(tokens: Sequences) -> Laws:
        return law_of(BAYES, bayes, torch.from_numpy(tokens), batch.states).numpy()

    words = Words.of(Trial(BAYES, batch.tokens.numpy(), batch.bayes_law.numpy()), seed)
    beliefs = np.asarray(batch.belief_function(torch.from_numpy(words.pasts)), dtype=float)
    beliefs = beliefs[np.arange(len(beliefs)), words.ends - 1]
    if beliefs.shape[1] > _MOST_HIDDEN or not np.allclose(beliefs.sum(1), 1):
        raise OutOfScope(f"The belief must be one law over at most {_MOST_HIDDEN} hidden states.")
    true = words.chances(bayes_law)
    true_rows = hankel(true, true)
    regression = _Regression(beliefs)
    if not np.allclose(beliefs @ (regression.weights @ true_rows), true_rows, atol=10 * _FAINT):
        raise OutOfScope("The belief alone does not fix the future, as a hidden chain's does.")
    own = words.chances(on_prefixes(predictor, batch.length, words.length))
    own_rows = hankel(own, true)
    sure = np.eye(beliefs.shape[1])
    pairs = {
        (i, j): _separation(regression, sure[i] - sure[j], own_rows, true_rows)
        for i, j in combinations(range(len(sure)), 2)
    }
    laws = tuple(tuple(regression.at(state, own[:, 0, 0])) for state in sure)
    true_laws = (regression.weights @ true[:, 0, 0]).clip(0, 1)
    return SeparationResult(pairs, laws, tuple(map(tuple, true_laws.tolist())))


class _Regression:
    """Least squares from the beliefs after some pasts."""

    def __init__(self, beliefs: Float[np.ndarray, "past hidden"]) -> None:
        self._beliefs = beliefs
        self.weights = np.linalg.pinv(beliefs, rtol=_FAINT)

    def can_show(self, belief: Float[np.ndarray, " hidden"]) -> bool:
        """Whether the pasts span this belief, or difference of two, and no one past decides it."""
        weights = belief @ self.weights
        is_spanned = np.allclose(weights @ self._beliefs, belief, atol=1e-4)
        return is_spanned and np.abs(weights[self._leverage > 0.99]).sum() < _FAINT

    @property
    def _leverage(self) -> Float[np.ndarray, " past"]:
        return np.einsum("ph,hp->p", self._beliefs, self.weights)

    def at(
        self, belief: Float[np.ndarray, " hidden"], values: Float[np.ndarray, "past value"]
    ) -> list[Estimate]:
        """Each value at this belief, with an interval from the pasts' left-out residuals."""
        weights = belief @ self.weights
        residuals = values - self._beliefs @ (self.weights @ values)
        left_out = residuals / (1 - self._leverage).clip(min=0.01)[:, None]
        influence = len(values) * weights[:, None] * left_out
        terms = weights @ values + influence - influence.mean(0)
        return core.bootstrap_each(lambda mean: mean, terms)


def _separation(
    regression: _Regression,
    contrast: Float[np.ndarray, " hidden"],
    own: Float[np.ndarray, "past column"],
    true: Float[np.ndarray, "past column"],
) -> Estimate | None:
    difference = contrast @ regression.weights @ true
    size = difference @ difference
    if size < _FAINT**2 or not regression.can_show(contrast):
        return None
    (along,) = regression.at(contrast, own @ difference[:, None] / size)
    return along

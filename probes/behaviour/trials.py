"""A model's predictions on some sequences, and how well another predictor matches them."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from jaxtyping import Float, Int
from scipy.special import entr

from probes import core
from probes.behaviour.unseen_chains import Lags
from probes.core import ROUNDING, Estimate, Law, Tokens
from probes.models import Predictor

Scored: TypeAlias = Float[np.ndarray, "sequence scored_position state"]
BySequence: TypeAlias = Float[np.ndarray, " sequence"]
ByState: TypeAlias = Float[np.ndarray, "... state"]


@dataclass(frozen=True, eq=False)
class Trial:
    """Some sequences, and a model's predictions over the second half of their positions."""

    tokens: Int[np.ndarray, "sequence position"]
    log_probs: Scored

    @classmethod
    def of(cls, model: Predictor, tokens: Tokens) -> "Trial":
        return cls(tokens.numpy(), scored(model.log_probs(tokens)))

    @property
    def states(self) -> int:
        return self.log_probs.shape[-1]

    @cached_property
    def law(self) -> Scored:
        return np.exp(self.log_probs)

    def contexts(self, lags: Lags) -> Int[np.ndarray, "sequence scored_position"]:
        return scored(core.context_ids(self.tokens, self.states, lags)[:, 1:])

    def counter(self, lags: Lags, alpha: float) -> Scored:
        return scored(core.add_alpha(self.tokens, self.states, lags, alpha)[:, 1:])

    def distance(self, law: Scored) -> BySequence:
        """KL(law || model)."""
        return (-entr(law) - law * self.log_probs).sum(-1).mean(1).clip(min=0)

    @property
    def variation(self) -> BySequence:
        """KL(model || its mean at that position): how far the tokens move it."""
        usual = np.log(self.law.mean(0).clip(min=1e-300))
        return (self.law * (self.log_probs - usual)).sum(-1).mean(1).clip(min=0)

    def explained(self, law: Scored) -> Estimate | None:
        return core.explained_share(law, self.log_probs)

    def beyond_table(self, law: Scored, lags: Lags) -> Scored:
        """`law`, less its mean for the same tokens at `lags`: what no fixed table could do."""
        groups = np.unique(self.contexts(lags), return_inverse=True)[1].reshape(law.shape[:2])
        table = group_sums(groups, law) / np.bincount(groups.ravel())[:, None]
        return law - table[groups]

    def agreement(self, law: Scored, lags: Lags) -> tuple[Estimate, Estimate] | None:
        """The squared correlation, and the model's slope on `law`, beyond a table of `lags`.

        A negative correlation counts as 0. None if `law` has nothing beyond such a table.
        """
        own = self.beyond_table(self.law, lags)
        other = self.beyond_table(law, lags)
        covariance = products(own, other)
        variance = products(other, other) + ROUNDING**2
        if variance.mean() < ROUNDING:
            return None
        squared = core.bootstrap(_squared_correlation, covariance, variance, products(own, own))
        return squared, core.ratio(covariance, variance)


def _squared_correlation(xy: BySequence, xx: BySequence, yy: BySequence) -> BySequence:
    return xy.clip(min=0) ** 2 / (xx * np.maximum(yy, ROUNDING))


def scored(values: Law | np.ndarray) -> np.ndarray:
    """The second half of the positions, as an array."""
    return np.asarray(values[:, core.window(values.shape[1])])


def products(one: Scored, other: Scored) -> BySequence:
    """The inner product of two laws, averaged over each sequence's positions."""
    return (one * other).sum(-1).mean(1)


def group_sums(groups: Int[np.ndarray, "..."], laws: ByState, size: int = 0) -> ByState:
    """The sum of the laws in each group, as [group, state], with at least `size` rows."""
    by_state = laws.reshape(-1, laws.shape[-1]).T
    return np.stack([np.bincount(groups.ravel(), each, size) for each in by_state], axis=1)

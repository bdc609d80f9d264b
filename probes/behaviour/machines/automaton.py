"""A hidden Markov machine, its filter, and the moves that add or remove one of its states."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from jaxtyping import Float
from scipy.optimize import nnls

from probes.behaviour.trials import Laws, Sequences

Matrices: TypeAlias = Float[np.ndarray, "token hidden hidden"]
Belief: TypeAlias = Float[np.ndarray, " hidden"]
Beliefs: TypeAlias = Float[np.ndarray, "sequence position hidden"]

TINY = 1e-30
"""Added to every move, so that the filter goes on after a token that the machine rules out."""

_COMPARED_TOKENS = 4


def fundamental_matrix(matrices: Matrices) -> Float[np.ndarray, "hidden hidden"]:
    """Its columns sum to the long-run law, and it says how that law moves with the matrices."""
    size = matrices.shape[1]
    # The small shift gives an answer for a machine in several pieces, which has no single law.
    return np.linalg.inv((1 + 1e-12) * np.eye(size) - matrices.sum(0) + 1)


@dataclass(frozen=True, eq=False)
class Machine:
    """It begins in a state drawn from `start`. `matrices[s, i, j]` moves i to j and emits s."""

    start: Belief
    matrices: Matrices

    @classmethod
    def from_weights(cls, start: Belief, matrices: Matrices) -> "Machine":
        return cls(start / start.sum(), matrices / matrices.sum((0, 2), keepdims=True))

    @classmethod
    def random(cls, rng: np.random.Generator, size: int, tokens: int) -> "Machine":
        return cls.from_weights(np.ones(size), rng.gamma(0.5, size=(tokens, size, size)))

    @property
    def size(self) -> int:
        return len(self.start)

    @property
    def emissions(self) -> Float[np.ndarray, "hidden token"]:
        """The law of the next token, in each state."""
        return self.matrices.sum(-1).T

    @property
    def long_run(self) -> Belief:
        return fundamental_matrix(self.matrices).sum(0).clip(min=0)

    def beliefs(self, tokens: Sequences) -> Beliefs:
        """The posterior over the states, after each token."""
        belief = np.tile(self.start, (len(tokens), 1))
        found = []
        for column in tokens.T:
            belief = np.einsum("bi,bij->bj", belief, self.matrices[column] + TINY)
            belief /= belief.sum(-1, keepdims=True)
            found.append(belief)
        return np.stack(found, axis=1)

    def law(self, tokens: Sequences) -> Laws:
        return self.beliefs(tokens) @ self.emissions

    def in_order(self) -> "Machine":
        """With its states numbered by the token that each is likeliest to emit, and how likely."""
        order = np.lexsort((-self.emissions.max(1), self.emissions.argmax(1)))
        return Machine(self.start[order], self.matrices[:, order][:, :, order])

    def split(self, state: int, rng: np.random.Generator) -> "Machine":
        """One state more: two unequal copies of `state`, which share the moves into it."""
        order = [*range(self.size), state]
        share = np.where(np.array(order) == state, 0.5, 1.0)
        matrices = self.matrices[:, order][:, :, order] * share
        noise = rng.lognormal(0, 0.5, matrices.shape)
        is_touched = (share < 1)[:, None] | (share < 1)
        return Machine.from_weights(
            self.start[order] * share, np.where(is_touched, matrices * noise, matrices)
        )

    def without(self, state: int) -> "Machine":
        """One state fewer: what went to `state` goes to the mixture of the rest most like it."""
        kept = np.delete(np.arange(self.size), state)
        futures = self._futures()
        shares = nnls(futures[kept].T, futures[state])[0] + TINY
        redirect = np.eye(self.size)[:, kept]
        redirect[state] = shares / shares.sum()
        return Machine.from_weights(self.start @ redirect, self.matrices[:, kept] @ redirect)

    def _futures(self) -> Float[np.ndarray, "hidden feature"]:
        """Coordinates in which states are as far apart as their chances of the next few words."""
        futures = np.ones((self.size, 1))
        for _ in range(_COMPARED_TOKENS):
            longer = np.concatenate(list(self.matrices @ futures), axis=1)
            futures = np.linalg.qr(longer.T).R.T
        return futures

    def loosened(self, share: float) -> "Machine":
        """With a little of every move, since a fit cannot raise a chance that is 0."""
        start = self.start + share / self.size
        return Machine.from_weights(start, self.matrices + share / self.matrices[:, 0].size)

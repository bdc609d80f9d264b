"""Walking through transition tables: the one sampler behind every source."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from interp.sources.base import MarkovSource, SlotLaw, TokenArray
from interp.sources.stationary import Kernels
from probes.core import compiled, context_ids


@dataclass(frozen=True)
class Tables:
    """The kernels behind some sequences. Contexts are numbered as `context_ids` numbers them.

    `which` says which kernel rules each slot; with one column, the same one rules throughout.
    `start` is the law of the tokens before the first full context, or None for uniform.
    """

    kernels: Kernels
    lags: tuple[int, ...]
    which: Int[np.ndarray, "sequence #slot"]
    start: Float[np.ndarray, "kernel opening"] | None = None

    @property
    def states(self) -> int:
        return self.kernels.shape[-1]

    @property
    def reach(self) -> int:
        return max(self.lags, default=0)

    def walk(self, rng: np.random.Generator, length: int) -> TokenArray:
        """Sample one sequence for each row of `which`."""
        count = len(self.which)
        slots = max(length, self.reach)
        tokens = np.empty((count, slots), dtype=np.int64)
        tokens[:, : self.reach] = self._openings(rng)
        lags = np.array(sorted(self.lags, reverse=True), dtype=np.int64)
        _walk(tokens, self.kernels, lags, self.reach, self.which, rng.random((count, slots)))
        return tokens[:, :length]

    def _openings(self, rng: np.random.Generator) -> Int[np.ndarray, "sequence reach"]:
        count = len(self.which)
        if self.start is None:
            return rng.integers(self.states, size=(count, self.reach))
        cumulative = self.start.cumsum(-1)
        draws = zip(self.which[:, 0], rng.random(count), strict=True)
        ids = [np.searchsorted(cumulative[k], u * cumulative[k, -1], "right") for k, u in draws]
        return np.stack(np.unravel_index(ids, (self.states,) * self.reach), axis=-1)

    def law(self, tokens: TokenArray) -> SlotLaw:
        """The next-token law of any tokens under these tables."""
        law = self.kernels[self.which, context_ids(tokens, self.states, self.lags)]
        prefix = np.zeros(len(tokens), dtype=np.int64)
        for slot in range(min(self.reach, law.shape[1])):
            if self.start is None:
                law[:, slot] = 1 / self.states
                continue
            joint = self.start.reshape(len(self.start), self.states**slot, self.states, -1).sum(-1)
            # The floor makes an impossible prefix, from another part of a mixture, uniform.
            following = joint[self.which[:, 0], prefix] + 1e-300
            law[:, slot] = following / following.sum(-1, keepdims=True)
            if slot < tokens.shape[1]:
                prefix = prefix * self.states + tokens[:, slot]
        return law


@compiled
def _walk(
    tokens: TokenArray,
    kernels: Kernels,
    lags: Int[np.ndarray, " lag"],
    reach: int,
    which: Int[np.ndarray, "sequence #slot"],
    uniforms: Float[np.ndarray, "sequence position"],
) -> None:
    states = kernels.shape[2]
    for row in range(tokens.shape[0]):
        for slot in range(reach, tokens.shape[1]):
            context = 0
            for lag in lags:
                context = context * states + tokens[row, slot - lag]
            kernel = which[row, min(slot, which.shape[1] - 1)]
            left = uniforms[row, slot]
            token = 0
            for state in range(states):
                # Rounding must never land on a state of probability 0.
                if left >= 0 and kernels[kernel, context, state] > 0:
                    token = state
                left -= kernels[kernel, context, state]
            tokens[row, slot] = token


class TableSource(MarkovSource):
    """A source that draws tables, then walks through them."""

    @abstractmethod
    def _tables(self, rng: np.random.Generator, count: int, length: int) -> Tables: ...

    def _generate(
        self, rng: np.random.Generator, count: int, length: int, with_law: bool
    ) -> tuple[TokenArray, SlotLaw | None]:
        tables = self._tables(rng, count, length)
        tokens = tables.walk(rng, length)
        if with_law:
            return tokens, tables.law(tokens)
        return tokens, None


def own_kernel(count: int) -> Int[np.ndarray, "sequence 1"]:
    """The `which` of tables in which each sequence has a kernel to itself."""
    return np.arange(count)[:, None]


def dirichlet_kernels(
    rng: np.random.Generator, count: int, states: int, order: int, alpha: float
) -> Kernels:
    """Draw kernels whose rows are Dirichlet(alpha)."""
    return rng.dirichlet(np.full(states, alpha), size=(count, states**order))

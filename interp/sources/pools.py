"""A finite pool of chains, which a model can memorise (Park et al., 2024)."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Literal, Self, TypeAlias

import numpy as np
from jaxtyping import Float, Int
from pydantic import Field, model_validator
from scipy.special import softmax

from interp.sources.base import SlotBeliefs, SlotLaw, TokenArray
from interp.sources.stationary import solve_stationary
from interp.sources.walk import Tables, TableSource, dirichlet_kernels, first_lags
from interp.support.fields import Alpha, Order, Seed, States
from interp.support.limits import MAX_SAMPLE_CELLS, MAX_TABLE_CELLS, check_limit
from probes.core import FREQUENCY_INFERENCE, POOL, UNIGRAM_RETRIEVAL, compiled, context_ids

Kernels: TypeAlias = Float[np.ndarray, "kernel context state"]
Posterior: TypeAlias = Float[np.ndarray, "kernel sequence"]

_UNSEEN = 1024
_LARGE = 4096
_LEAK = 1e-9
"""A small alpha gives exact zeros, and so several stationary laws. This joins them."""


class Pool(TableSource):
    """Each sequence follows one of `size` Dirichlet kernels, fixed by `seed`; uniform start."""

    kind: Literal["pool"] = "pool"
    states: States = 2
    order: Order = 1
    size: int = Field(default=8, ge=1)
    alpha: Alpha = 1.0
    seed: Seed = 0

    @model_validator(mode="after")
    def _fits(self) -> Self:
        cells = self.size * self.states ** (self.order + 1)
        fix = "Lower the size, the states or the order."
        check_limit(cells, MAX_TABLE_CELLS, "The entries in the pool's tables", fix)
        return self

    @property
    def kernels(self) -> Kernels:
        """Each chain's next-token law after each context, numbered as in a chain's `matrix`."""
        return _kernels(self).copy()

    def _tables(self, rng: np.random.Generator, count: int, length: int) -> Tables:
        which = rng.integers(self.size, size=(count, 1))
        return Tables(_kernels(self), first_lags(self.order), which)

    def _contexts(self, tokens: TokenArray) -> Int[np.ndarray, "sequence slot"]:
        return context_ids(tokens, self.states, first_lags(self.order))

    def _from_transitions(self, tokens: TokenArray) -> Iterator[Posterior]:
        """One slot at a time: a large pool at every slot at once would not fit."""
        kernels, contexts = _kernels(self), self._contexts(tokens)
        evidence = np.zeros((self.size, len(tokens)))
        yield softmax(evidence, axis=0)
        for slot, column in enumerate(tokens.T):
            if slot >= self.order:
                evidence += np.log(kernels[:, contexts[:, slot], column].clip(min=1e-300))
            yield softmax(evidence, axis=0)

    def _from_frequencies(self, tokens: TokenArray) -> Iterator[Posterior]:
        """As if each chain drew its tokens independently from its stationary law."""
        log_frequencies = np.log(_frequencies(self).clip(min=1e-300))
        evidence = np.zeros((self.size, len(tokens)))
        yield softmax(evidence, axis=0)
        for column in tokens.T:
            evidence += log_frequencies[:, column]
            yield softmax(evidence, axis=0)

    def _retrieved(self, tokens: TokenArray, posteriors: Iterator[Posterior]) -> SlotLaw:
        kernels, contexts = _kernels(self), self._contexts(tokens)
        law = np.full((*contexts.shape, self.states), 1 / self.states)
        for slot, posterior in enumerate(posteriors):
            if slot >= self.order:
                law[:, slot] = np.einsum("kb,kbx->bx", posterior, kernels[:, contexts[:, slot]])
        return law

    def _retrieved_quickly(self, tokens: TokenArray, by_frequency: bool) -> SlotLaw:
        kernels = np.ascontiguousarray(_kernels(self).transpose(1, 2, 0))
        likelihoods = _frequencies(self).T[None].copy() if by_frequency else kernels
        law = np.full((len(tokens), tokens.shape[1] + 1, self.states), 1 / self.states)
        first = 0 if by_frequency else self.order
        _retrieve(law, tokens, self._contexts(tokens), kernels, likelihoods, first)
        law[:, : self.order] = 1 / self.states
        return law

    def _bayes(self, tokens: TokenArray) -> SlotLaw:
        if self.size > _LARGE:
            return self._retrieved_quickly(tokens, by_frequency=False)
        return self._retrieved(tokens, self._from_transitions(tokens))

    def _unigram_retrieval(self, tokens: TokenArray) -> SlotLaw:
        if self.size > _LARGE:
            return self._retrieved_quickly(tokens, by_frequency=True)
        return self._retrieved(tokens, self._from_frequencies(tokens))

    def _simpler_laws(self) -> dict[str, Callable[[TokenArray], SlotLaw]]:
        most = MAX_TABLE_CELLS // self.states ** (2 * self.order)
        # With one kernel there is nothing to retrieve; with too many contexts, no time to solve.
        if not 1 < self.size <= most:
            return {}
        # Over a large pool, retrieval is nearly Bayes under the prior, which takes no memory.
        unseen = self.model_copy(update={"size": min(_UNSEEN, most), "seed": self.seed ^ 2**62})
        return {
            FREQUENCY_INFERENCE: unseen._unigram_retrieval,
            UNIGRAM_RETRIEVAL: self._unigram_retrieval,
        }

    def _beliefs(self, tokens: TokenArray) -> SlotBeliefs:
        what, fix = "The numbers in these beliefs", "Use fewer sequences."
        check_limit(tokens.size * self.size, MAX_SAMPLE_CELLS, what, fix)
        return np.stack(list(self._from_transitions(tokens))).transpose(2, 0, 1)

    def _kernel_cells(self, length: int) -> int:
        return max(self.size, _UNSEEN) * self.states

    @property
    def _bayes_name(self) -> str:
        return POOL


@compiled
def _retrieve(
    law: SlotLaw,
    tokens: TokenArray,
    contexts: Int[np.ndarray, "sequence slot"],
    kernels: Float[np.ndarray, "context state kernel"],
    likelihoods: Float[np.ndarray, "#context state kernel"],
    first: int,
) -> None:
    """Products, since exponentials would take most of the time. No weight falls under 1e-200."""
    for row in range(len(tokens)):
        weights = np.ones(kernels.shape[2])
        for slot in range(first, law.shape[1]):
            context = contexts[row, slot]
            masses = kernels[context] @ weights
            law[row, slot] = masses / masses.sum()
            if slot < tokens.shape[1]:
                seen, scale = (
                    likelihoods[context % len(likelihoods), tokens[row, slot]],
                    1 / masses.sum(),
                )
                for k in range(len(weights)):
                    weights[k] = max(weights[k] * scale * max(seen[k], 1e-100), 1e-200)


@lru_cache(maxsize=16)
def _kernels(pool: Pool) -> Kernels:
    rng = np.random.default_rng(pool.seed)
    return dirichlet_kernels(rng, pool.size, pool.states, pool.order, pool.alpha)


@lru_cache(maxsize=16)
def _frequencies(pool: Pool) -> Float[np.ndarray, "kernel state"]:
    joined = (1 - _LEAK) * _kernels(pool) + _LEAK / pool.states
    return solve_stationary(joined).reshape(pool.size, -1, pool.states).sum(1)

"""Sources that draw a new kernel for each sequence, so that it must be learnt in context."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import model_validator

from interp.sources.base import BeliefFunction, SlotBeliefs, SlotLaw, TokenArray
from interp.sources.fixed import with_order_of_lags
from interp.sources.stationary import Kernels, solve_stationary
from interp.sources.walk import Tables, TableSource, dirichlet_kernels, own_kernel
from interp.support.fields import Alpha, Order, States
from interp.support.limits import MAX_SAMPLE_CELLS, MAX_SOLVED_CONTEXTS, check_limit, check_table
from probes.behaviour import first_lags
from probes.core import MeanKernel, add_alpha, context_ids

_MAX_REJECTION_STATES = 4


class _DirichletRows(TableSource):
    """Every row of each sequence's kernel is Dirichlet(alpha), so add-alpha counting is Bayes."""

    if TYPE_CHECKING:
        alpha: float

    @model_validator(mode="after")
    def _fits(self) -> Self:
        check_table(self.states, len(self._lags))
        return self

    @property
    def _lags(self) -> tuple[int, ...]:
        return first_lags(self.order or 0)

    @property
    def _bayes_name(self) -> str | None:
        return None if self._lags == first_lags(len(self._lags)) else "sparse"

    def _kernel_cells(self, length: int) -> int:
        return self.states ** (len(self._lags) + 1)

    def _tables(self, rng: np.random.Generator, count: int, length: int) -> Tables:
        kernels = dirichlet_kernels(rng, count, self.states, len(self._lags), self.alpha)
        return Tables(kernels, self._lags, own_kernel(count))

    def _bayes(self, tokens: TokenArray) -> SlotLaw:
        return add_alpha(tokens, self.states, self._lags, self.alpha)

    def _beliefs(self, tokens: TokenArray) -> SlotBeliefs:
        """The kernel's posterior mean: the add-alpha counts of every context."""
        count, length = tokens.shape
        cells = self.states ** (len(self._lags) + 1)
        advice = "Use fewer sequences, or a smaller table."
        check_limit(tokens.size * cells, MAX_SAMPLE_CELLS, "The numbers in these beliefs", advice)
        contexts = context_ids(tokens, self.states, self._lags)[:, :-1]
        rows, slots = np.nonzero(contexts >= 0)
        table = np.zeros((count, length + 1, cells // self.states, self.states))
        table[rows, slots + 1, contexts[rows, slots], tokens[rows, slots]] = 1
        np.cumsum(table, axis=1, out=table)
        table += self.alpha
        table /= table.sum(-1, keepdims=True)
        return table.reshape(count, length + 1, cells)

    @property
    def _belief_function(self) -> BeliefFunction:
        return MeanKernel(self.beliefs, self._lags)


class Dirichlet(_DirichletRows):
    """Every row is Dirichlet(alpha). Add-alpha counting is exactly Bayes for a uniform start."""

    kind: Literal["dirichlet"] = "dirichlet"
    states: States = 2
    order: Order = 1
    alpha: Alpha = 1.0
    start: Literal["uniform", "stationary"] = "uniform"

    @model_validator(mode="after")
    def _start_can_be_solved(self) -> Self:
        if self.start == "stationary":
            what = "The contexts of a stationary start"
            check_limit(self.states**self.order, MAX_SOLVED_CONTEXTS, what, "Use start=uniform.")
        return self

    def _kernel_cells(self, length: int) -> int:
        if self.start == "stationary":
            return self.states ** (2 * self.order)
        return super()._kernel_cells(length)

    def _tables(self, rng: np.random.Generator, count: int, length: int) -> Tables:
        tables = super()._tables(rng, count, length)
        if self.start == "uniform":
            return tables
        # A small alpha gives exact zeros; the floor keeps such a chain in one piece.
        return replace(tables, start=solve_stationary(tables.kernels + 1e-14))

    @property
    def _bayes_exact(self) -> bool:
        return self.start == "uniform"


class Sparse(_DirichletRows):
    """Like `Dirichlet`, but the next token depends on the tokens at `lags` only."""

    kind: Literal["sparse"] = "sparse"
    states: States = 2
    lags: tuple[Order, ...]
    order: Order = 1
    alpha: Alpha = 1.0

    @model_validator(mode="before")
    @classmethod
    def _infer_order(cls, values: Any) -> Any:
        return with_order_of_lags(values)

    @property
    def _lags(self) -> tuple[int, ...]:
        return self.lags


class IID(_DirichletRows):
    """One Dirichlet(alpha) law for all the tokens of a sequence: unigram counts are optimal."""

    kind: Literal["iid"] = "iid"
    states: States = 2
    alpha: Alpha = 1.0
    order: ClassVar[int] = 0


class DoublyStochastic(TableSource):
    """Columns sum to 1 too, so every state is equally common and unigram counts are useless.

    Kernels are uniform over such matrices up to 4 states; above that they are only spread widely.
    """

    kind: Literal["doubly-stochastic"] = "doubly-stochastic"
    states: States = 2
    order: ClassVar[int] = 1

    def _kernel_cells(self, length: int) -> int:
        return self.states**2

    def _tables(self, rng: np.random.Generator, count: int, length: int) -> Tables:
        draw = _by_rejection if self.states <= _MAX_REJECTION_STATES else _by_sinkhorn
        return Tables(draw(rng, count, self.states), (1,), own_kernel(count))

    def _bayes(self, tokens: TokenArray) -> SlotLaw | None:
        if self.states > 2:
            return None
        # Two states leave one uniform parameter, the chance of a switch: Laplace's rule gives it.
        switch = add_alpha(tokens[:, 1:] ^ tokens[:, :-1], 2, (), 1.0)
        after_tokens = np.where(tokens[..., None] == 0, switch, switch[..., ::-1])
        return np.concatenate([np.full((len(tokens), 1, 2), 0.5), after_tokens], axis=1)


def _by_rejection(rng: np.random.Generator, count: int, states: int) -> Kernels:
    kept = np.empty((0, states, states))
    while len(kept) < count:
        rows = rng.dirichlet(np.ones(states), size=(4 * count, states - 1))
        last = 1 - rows.sum(1, keepdims=True)
        drawn = np.concatenate([rows, last], 1)
        kept = np.concatenate([kept, drawn[(last >= 0).all((1, 2))]])
    return kept[:count]


def _by_sinkhorn(rng: np.random.Generator, count: int, states: int) -> Kernels:
    kernels = dirichlet_kernels(rng, count, states, 1, 1.0)
    while np.abs(kernels.sum(1) - 1).max() > 1e-10:
        kernels /= kernels.sum(1, keepdims=True)
        kernels /= kernels.sum(2, keepdims=True)
    return kernels

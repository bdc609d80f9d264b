"""Sources that pick one of several processes for each sequence."""

from functools import lru_cache
from typing import Annotated, Literal, Self

import numpy as np
from jaxtyping import Float
from pydantic import Field, SerializeAsAny, model_validator
from scipy.special import softmax

from interp.limits import MAX_TABLE_CELLS, check_limit
from interp.sources.base import Alpha, MarkovSource, Order, Seed, SlotLaw, States, TokenArray, pick
from interp.sources.walk import Tables, TableSource, dirichlet_kernels, first_lags
from probes import InputError
from probes.core import Note, context_ids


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

    def _tables(self, rng: np.random.Generator, count: int, length: int) -> Tables:
        which = rng.integers(self.size, size=(count, 1))
        return Tables(_pool_kernels(self), first_lags(self.order), which)

    def _bayes(self, tokens: TokenArray) -> SlotLaw:
        kernels = _pool_kernels(self)
        contexts = context_ids(tokens, self.states, first_lags(self.order))
        law = np.full((*contexts.shape, self.states), 1 / self.states)
        # One slot at a time: a large pool at every slot at once would not fit.
        evidence = np.zeros((self.size, len(tokens)))
        for slot in range(self.order, contexts.shape[1]):
            rows = kernels[:, contexts[:, slot]]
            law[:, slot] = np.einsum("kb,kbx->bx", softmax(evidence, axis=0), rows)
            if slot < tokens.shape[1]:
                likelihood = rows[:, np.arange(len(tokens)), tokens[:, slot]]
                evidence += np.log(likelihood.clip(min=1e-300))
        return law

    def _kernel_cells(self, length: int) -> int:
        return self.size * self.states

    @property
    def _bayes_name(self) -> str:
        return "pool"


@lru_cache(maxsize=16)
def _pool_kernels(pool: Pool) -> Float[np.ndarray, "kernel context state"]:
    rng = np.random.default_rng(pool.seed)
    return dirichlet_kernels(rng, pool.size, pool.states, pool.order, pool.alpha)


class Mixture(MarkovSource):
    """Each sequence comes from one of `parts`, chosen in proportion to `weights`."""

    kind: Literal["mixture"] = "mixture"
    parts: tuple[SerializeAsAny[MarkovSource], ...] = Field(min_length=1)
    weights: tuple[Annotated[float, Field(gt=0)], ...] | None = None

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        states = [part.states for part in self.parts]
        if len(set(states)) > 1:
            raise InputError(f"The parts must have the same states, but have {states}.")
        if len({getattr(part, "labels", ()) for part in self.parts} - {()}) > 1:
            raise InputError("The parts must have the same labels, in the same order.")
        if self.weights is not None and len(self.weights) != len(self.parts):
            raise InputError(f"There are {len(self.weights)} weights for {len(self.parts)} parts.")
        return self

    @property
    def states(self) -> int:
        return self.parts[0].states

    @property
    def labels(self) -> tuple[str, ...]:
        return max((getattr(part, "labels", ()) for part in self.parts), key=len)

    @property
    def notes(self) -> tuple[Note, ...]:
        return tuple(note for part in self.parts for note in part.notes)

    @property
    def order(self) -> int:
        return max(part.order for part in self.parts)

    @property
    def alpha(self) -> float:
        alphas = {getattr(part, "alpha", 1.0) for part in self.parts}
        return alphas.pop() if len(alphas) == 1 else 1.0

    @property
    def _prior(self) -> Float[np.ndarray, " part"]:
        weights = np.array(self.weights or [1.0] * len(self.parts))
        return weights / weights.sum()

    def _kernel_cells(self, length: int) -> int:
        return max(part._kernel_cells(length) for part in self.parts)

    def _generate(
        self, rng: np.random.Generator, count: int, length: int, with_law: bool
    ) -> tuple[TokenArray, SlotLaw | None]:
        chosen = rng.choice(len(self.parts), size=count, p=self._prior)
        tokens = np.empty((count, length), dtype=np.int64)
        law = np.empty((count, length + 1, self.states)) if with_law else None
        for index in np.unique(chosen):
            rows = np.flatnonzero(chosen == index)
            tokens[rows], part_law = self.parts[index]._generate(rng, len(rows), length, with_law)
            if law is not None:
                law[rows] = part_law
        return tokens, law

    def _bayes(self, tokens: TokenArray) -> SlotLaw | None:
        laws = [law for part in self.parts if (law := part._bayes(tokens)) is not None]
        if len(laws) < len(self.parts):
            return None
        likelihoods = np.stack([pick(law, tokens) for law in laws]).clip(min=1e-300)
        evidence = np.pad(np.log(likelihoods).cumsum(-1), ((0, 0), (0, 0), (1, 0)))
        posterior = softmax(evidence + np.log(self._prior)[:, None, None], axis=0)
        return np.einsum("pbs,pbsx->bsx", posterior, np.stack(laws))

    @property
    def _bayes_exact(self) -> bool:
        return all(part._bayes_exact for part in self.parts)

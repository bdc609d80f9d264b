"""A source whose kernel changes within a sequence."""

from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from interp.sources.base import SlotLaw, TokenArray
from interp.sources.walk import Tables, TableSource, dirichlet_kernels
from interp.support.fields import Alpha, Order, Probability, States
from interp.support.limits import check_table
from probes.behaviour import first_lags
from probes.core import context_ids


class Switching(TableSource):
    """Before each token, the Dirichlet kernel is drawn anew with probability `hazard`.

    The true law is that of the kernel which draws the token, so it knows of a switch.
    """

    kind: Literal["switching"] = "switching"
    states: States = 2
    order: Order = 1
    alpha: Alpha = 1.0
    hazard: Probability = 0.02

    @model_validator(mode="after")
    def _fits(self) -> Self:
        check_table(self.states, self.order)
        return self

    def _kernel_cells(self, length: int) -> int:
        return round(1 + self.hazard * length) * self.states ** (self.order + 1)

    def _tables(self, rng: np.random.Generator, count: int, length: int) -> Tables:
        redrawn = rng.random((count, length + 1)) < self.hazard
        redrawn[:, 0] = True
        which = redrawn.cumsum().reshape(redrawn.shape) - 1
        kernels = dirichlet_kernels(rng, which.max() + 1, self.states, self.order, self.alpha)
        return Tables(kernels, first_lags(self.order), which)

    def _bayes(self, tokens: TokenArray) -> SlotLaw:
        """Exact: add-alpha counts since the last switch, averaged over when that was."""
        count, length = tokens.shape
        contexts = context_ids(tokens, self.states, first_lags(self.order))
        outcomes = np.eye(self.states)[tokens]
        law = np.full((count, length + 1, self.states), 1 / self.states)
        began = np.ones((count, 1))
        for slot in range(self.order, length + 1):
            past = slice(self.order, slot)
            seen = outcomes[:, past] * (contexts[:, past] == contexts[:, slot, None])[..., None]
            seen = np.pad(seen, ((0, 0), (0, 1), (0, 0)))
            since = seen[:, ::-1].cumsum(1)[:, ::-1] + self.alpha
            joint = since * (began / since.sum(-1))[..., None]
            law[:, slot] = joint.sum(1)
            if slot < length:
                posterior = joint[np.arange(count), :, tokens[:, slot]]
                stayed = (1 - self.hazard) * posterior / posterior.sum(1, keepdims=True)
                began = np.pad(stayed, ((0, 0), (0, 1)), constant_values=self.hazard)
        return law

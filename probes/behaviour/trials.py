"""A model's predictions on the kinds of data that tell algorithms apart."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
import torch
from jaxtyping import Float, Int
from scipy.special import rel_entr

from probes import core
from probes.behaviour.unseen_chains import Lags, first_lags, fresh_chains, repeats
from probes.core import Batch, Estimate, Tokens, name_lags
from probes.models import Predictor

Sequences: TypeAlias = Int[np.ndarray, "sequence position"]
Laws: TypeAlias = Float[np.ndarray, "sequence position state"]
Gaps: TypeAlias = Float[np.ndarray, "sequence position"]
BySequence: TypeAlias = Float[np.ndarray, " sequence"]
Rule: TypeAlias = Callable[[Sequences], Laws]

BATCH = "its batch"
INDEPENDENT = "independent tokens"

TRACE = 1e-3
"""Training leaves traces of every token. Under this share of a model, one is never reported."""

_PEAKED_COUNT = 0.5
"""The total pseudo-count of a peaked chain: most of its rows have one likely state."""

_FRESH_TOKENS = 6_400
_FRESH_CELLS = 2**19
_FEWEST_SEQUENCES = 16
_MOST_SEQUENCES = 256
_FEWEST_TO_HALVE = 4


@dataclass(frozen=True, eq=False)
class Trial:
    """Some sequences of one kind, and a model's predictions at every position of them."""

    name: str
    tokens: Sequences
    law: Laws

    @classmethod
    def of(cls, model: Predictor, name: str, tokens: Tokens) -> "Trial":
        return cls(name, tokens.numpy(), model.log_probs(tokens).exp().numpy())

    @property
    def states(self) -> int:
        return self.law.shape[-1]

    @property
    def length(self) -> int:
        return self.tokens.shape[1]

    def first(self, count: int) -> "Trial":
        return Trial(self.name, self.tokens[:count], self.law[:count])

    @cached_property
    def fitted(self) -> "Trial":
        """The even rows, on which rivals are fitted. None, if there are too few to spare."""
        if len(self.tokens) < _FEWEST_TO_HALVE:
            return self.first(0)
        return Trial(self.name, self.tokens[0::2], self.law[0::2])

    @cached_property
    def held_out(self) -> "Trial":
        """The other rows, on which they are judged."""
        if len(self.tokens) < _FEWEST_TO_HALVE:
            return self
        return Trial(self.name, self.tokens[1::2], self.law[1::2])

    @cached_property
    def roots(self) -> Laws:
        return np.sqrt(self.law)

    def gaps(self, law: Laws) -> Gaps:
        """How far `law` is from the model at each position: 2 sum (sqrt p - sqrt q)^2.

        That is the KL, in nats, where the two are close, and it stays finite where one has a zero.
        """
        differences = self.roots - np.sqrt(law)
        return 2 * np.einsum("bns,bns->bn", differences, differences)

    @cached_property
    def spread(self) -> Gaps:
        """The gaps of the model's mean law: what there is to explain."""
        return self.gaps(self.law.mean((0, 1)))

    @property
    def variation(self) -> BySequence:
        """KL(model || its mean at that position): how far the tokens move it."""
        return rel_entr(self.law, self.law.mean(0)).sum((1, 2)).clip(min=0) / self.length


def explained(trials: Sequence[Trial], gaps: Sequence[Gaps]) -> Estimate | None:
    """The share of the model that a rival with these gaps explains. None for a constant model."""
    left = np.concatenate([each.mean(1) for each in gaps])
    whole = np.concatenate([each.spread.mean(1) for each in trials])
    if whole.mean() < core.ROUNDING:
        return None
    return core.bootstrap(lambda left, whole: 1 - left / whole, left, whole)


def name_chains(lags: Lags) -> str:
    """The name of the trial on fresh chains over these lags."""
    if lags == first_lags(len(lags)):
        return f"chains of order {len(lags)}"
    return f"chains at {name_lags(lags)}"


def default_count(batch: Batch) -> int:
    """How many sequences of each kind to draw, if the user does not say."""
    wanted = min(_FRESH_TOKENS, _FRESH_CELLS // batch.states) // batch.length
    return int(np.clip(wanted, _FEWEST_SEQUENCES, _MOST_SEQUENCES))


@dataclass(frozen=True, eq=False)
class Experiment:
    """A model, and how to draw data for it: `count` sequences of each kind, like the batch's."""

    model: Predictor
    batch: Batch
    count: int
    seed: int

    @cached_property
    def trials(self) -> list[Trial]:
        """The kinds of data that rivals are fitted on. The batch comes first."""
        states = self.batch.states
        shape = (self.count, self.batch.length)
        peaked = fresh_chains(states, (1,), *shape, _PEAKED_COUNT / states, self.seed + 1)
        return [
            Trial.of(self.model, BATCH, self.batch.tokens),
            self.independent,
            *(self.on_chains(first_lags(order)) for order in range(3)),
            Trial.of(self.model, "peaked chains", peaked),
            Trial.of(self.model, "repeats", repeats(states, *shape, self.seed)),
        ]

    @cached_property
    def independent(self) -> Trial:
        """The model on independent tokens, where one says nothing of another."""
        tokens = core.iid_tokens(self.batch.states, self.count, self.batch.length, self.seed)
        return Trial.of(self.model, INDEPENDENT, tokens)

    @property
    def held_out(self) -> list[Trial]:
        return [each.held_out for each in self.trials]

    def on_chains(self, lags: Lags) -> Trial:
        """The model on fresh chains over these lags."""
        return Trial.of(self.model, name_chains(lags), self._chains(lags, self.count, self.seed))

    def on_other_chains(self, lags: Lags) -> Trial:
        """The model on chains that have other lags than these, in case it can follow those too."""
        order = max(lags, default=0)
        others = [(2,), (3,), (order + 1,), first_lags(max(order + 1, 3))]
        count = max(self.count // 8, 2)
        tokens = torch.cat([self._chains(each, count, self.seed + 2) for each in others])
        return Trial.of(self.model, "chains at other lags", tokens)

    def _chains(self, lags: Lags, count: int, seed: int) -> Tokens:
        like = self.batch
        return fresh_chains(like.states, lags, count, like.length, like.alpha, seed)

"""One model, one optimiser, one update at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from interp import models
from interp.sources import MarkovSource
from interp.training.backends import FlatWeights
from interp.training.planning import StagePlan
from interp.training.selection import decaying, frozen
from probes.core import Tokens, draw

_MOMENTS = "optimiser/moments"
_UPDATES = "optimiser/updates"

_TOKENS_AHEAD = 2**17
_STEPS_AHEAD = 32
"""Batches are drawn several in a row, since a step drives the sampler's code out of the caches."""

Batches = dict[int, tuple[Tokens, int]]
"""Each step's tokens, and the seed of its dropout."""


def step_seeds(seed: int, step: int) -> tuple[int, int]:
    """The seeds of one step's batch and of its dropout.

    They follow from the seed and the step alone, so resuming needs no generator state. They are
    large, which keeps them apart from the small seeds that people evaluate with.
    """
    for_batch, for_dropout = np.random.SeedSequence([seed, step]).generate_state(2, np.uint64)
    return int(for_batch), int(for_dropout)


def training_tokens(stage: StagePlan, seed: int) -> Tokens:
    """One batch, with one more token as the last target."""
    count = stage.training.batch
    if isinstance(stage.source, MarkovSource):
        return torch.from_numpy(stage.source.sample_tokens(count, stage.length + 1, seed))
    # A user's generator may take 32 bits only.
    return draw(stage.source, count, stage.length + 1, seed >> 32, stage.states).tokens


class Trainer:
    """Updates a model with AdamW, one step at a time."""

    def __init__(self, model: Any, seed: int) -> None:
        self.model = model
        self._seed = seed
        self._updates = 0
        self._weights = FlatWeights(model)

    def begin(self, stage: StagePlan, new_optimiser: bool = True) -> None:
        """Get ready for a stage's steps."""
        self._stage = stage
        self._frozen = frozen(self.model, stage.training.freeze)
        self._weights.select(self._frozen, decaying(self.model, stage.training))
        self._backend = stage.backend.open(self._weights, stage.length, stage.training.batch)
        self._batches: Batches = {}
        self._ahead: dict[int, Callable[[], Batches]] = {}
        if new_optimiser:
            self._weights.moments.zero_()
            self._updates = 0

    def loss(self, step: int) -> float:
        """The loss on that step's batch, with its gradient left in the weights' `.grad`."""
        if step not in self._batches:
            self._batches = self._ahead.pop(step, partial(self._draw, step))()
            following = step + len(self._batches)
            if self._may_draw(following):
                self._ahead = {following: self._backend.defer(partial(self._draw, following))}
        return self._backend.backward(*self._batches.pop(step))

    def _may_draw(self, step: int) -> bool:
        """Whether in advance. A user's generator may have state, so it is called only in turn."""
        return isinstance(self._stage.source, MarkovSource) and step < self._stage.end

    def _draw(self, first: int) -> Batches:
        stage = self._stage
        count = min(_STEPS_AHEAD, _TOKENS_AHEAD // (stage.training.batch * stage.length))
        steps = [first, *filter(self._may_draw, range(first + 1, first + count))]
        seeds = {step: step_seeds(self._seed, step) for step in steps}
        return {step: (training_tokens(stage, own[0]), own[1]) for step, own in seeds.items()}

    def step(self, step: int, learning_rate: float) -> float:
        """Update the weights, and return the loss from before the update."""
        loss = self.loss(step)
        self._updates += 1
        self._backend.update(self._stage.training, self._updates, learning_rate)
        return loss

    @torch.no_grad()
    def extend_lags(self, trained: int) -> None:
        """Give the lags from `trained` on, which had no gradient, the mean of far ones that had."""
        for name, table in self.model.named_parameters():
            if ".W_rel_" in name and trained < len(table):
                far = table[trained // 2 : trained - trained // 4].mean(0)
                is_frozen = self._frozen[name][trained:].to(table.device)
                table[trained:] = torch.where(is_frozen, table[trained:], far)

    def state(self) -> dict[str, Tensor]:
        """The weights and the optimiser's state."""
        optimiser = {_MOMENTS: self._weights.moments.cpu(), _UPDATES: torch.tensor(self._updates)}
        return models.weights_of(self.model) | optimiser

    def restore(self, state: dict[str, Tensor], what: str) -> None:
        """Go back to an earlier `state()`. `what` names its file in an error."""
        self._weights.moments.copy_(state.pop(_MOMENTS).view_as(self._weights.moments))
        self._updates = int(state.pop(_UPDATES))
        models.set_weights(self.model, state, what)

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
        self._ahead: dict[int, Callable[[], tuple[Tokens, int]]] = {}
        if new_optimiser:
            self._weights.moments.zero_()
            self._updates = 0

    def loss(self, step: int) -> float:
        """The loss on that step's batch, with its gradient left in the weights' `.grad`."""
        tokens, for_dropout = self._ahead.pop(step, partial(self._batch, step))()
        # A user's generator may have state, so it is called only in turn, and on this thread.
        if isinstance(self._stage.source, MarkovSource):
            self._ahead = {step + 1: self._backend.defer(partial(self._batch, step + 1))}
        return self._backend.backward(tokens, for_dropout)

    def _batch(self, step: int) -> tuple[Tokens, int]:
        for_batch, for_dropout = step_seeds(self._seed, step)
        return training_tokens(self._stage, for_batch), for_dropout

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

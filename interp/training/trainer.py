"""One model, one optimiser, one update at a time."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from interp import models
from interp.sources import MarkovSource
from interp.training.backends import Backend, FlatWeights
from interp.training.recipes import Training
from probes.core import Tokens, draw

_MOMENTS, _UPDATES = "optimiser/moments", "optimiser/updates"


def training_tokens(
    source: Any, blueprint: models.Blueprint, count: int, seed: int, step: int
) -> Tokens:
    """The batch for one step, with one more token as the last target.

    It follows from the seed and the step alone, so resuming needs no generator state. The derived
    seed is large, which keeps it apart from the small seeds that people evaluate with.
    """
    words = np.random.SeedSequence([seed, step]).generate_state(1, np.uint64)
    length = blueprint.length + 1
    if isinstance(source, MarkovSource):
        return torch.from_numpy(source.sample_tokens(count, length, int(words[0])))
    # A user's generator may take 32 bits only.
    return draw(source, count, length, int(words[0]) >> 32, blueprint.states).tokens


class Trainer:
    def __init__(self, model: Any, training: Training, backend: Backend) -> None:
        self.model, self._training, self._updates = model, training, 0
        self._weights = FlatWeights(model)
        self._backend = backend.open(self._weights)

    def loss(self, tokens: Tokens) -> float:
        """The loss, with its gradient left in the weights' `.grad`."""
        return self._backend.backward(tokens)

    def step(self, tokens: Tokens, learning_rate: float) -> float:
        """Update the weights, and return the loss from before the update."""
        loss = self.loss(tokens)
        self._updates += 1
        self._backend.update(self._training, self._updates, learning_rate)
        return loss

    def state(self) -> dict[str, Tensor]:
        """The weights and the optimiser's state."""
        optimiser = {_MOMENTS: self._weights.moments.cpu(), _UPDATES: torch.tensor(self._updates)}
        return models.weights_of(self.model) | optimiser

    def restore(self, state: dict[str, Tensor], what: str) -> None:
        self._weights.moments.copy_(state.pop(_MOMENTS).view_as(self._weights.moments))
        self._updates = int(state.pop(_UPDATES))
        models.set_weights(self.model, state, what)

"""Measuring many checkpoints at once. For a small model, that is how more cores can help."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import torch

from interp.runs import CPU, FromWeights, ModelFactory
from interp.support.parallel import run_in_parallel
from interp.training import use_compiled_attention
from probes.models import Adapter, Model, Predictor, as_predictor

R = TypeVar("R")


def for_probing(model: Model, factory: ModelFactory) -> Model:
    """A model that was built from stored weights is nobody else's, so it may be made faster."""
    if isinstance(factory, FromWeights):
        use_compiled_attention(model.model if isinstance(model, Adapter) else model)
    return model


class Checkpoints:
    """A run's models. `last` is the one at the last step, which remembers its passes."""

    def __init__(
        self, factory: ModelFactory, last: Predictor, device: torch.device, length: int
    ) -> None:
        self.steps, self.last, self._length, self._factory = factory.steps, last, length, factory
        self._load = factory.one_at_a_time(device, length) if len(self.steps) > 1 else None
        # What a user's own model or hook did in another process would be lost.
        is_stored = isinstance(factory, FromWeights)
        self._may_fork = is_stored and device == CPU and not last.gains_from_threads

    def at(self, step: int) -> Predictor:
        """It is good until another step is asked for."""
        if self._load is None or step == self.steps[-1]:
            return self.last
        return as_predictor(for_probing(self._load(step), self._factory), self._length)

    def jobs(
        self, measure: Callable[[Predictor], R], steps: Sequence[int]
    ) -> list[Callable[[], R]]:
        return [partial(lambda step: measure(self.at(step)), step) for step in steps]

    def run(self, label: str, jobs: Sequence[Callable[[], R]]) -> list[R]:
        return run_in_parallel(label, jobs, self._may_fork)

    def measure(self, measure: Callable[[Predictor], R], steps: Sequence[int]) -> dict[int, R]:
        return dict(zip(steps, self.run("checkpoints", self.jobs(measure, steps)), strict=True))

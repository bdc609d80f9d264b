"""A model's checkpoints, and the one walk over them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import torch

from interp.runs import CPU, FromWeights, ModelFactory
from interp.support.parallel import run_in_parallel
from interp.training import use_compiled_attention
from probes.models import Adapter, Model, Predictor, as_predictor

R = TypeVar("R")


@dataclass(frozen=True)
class Checkpoints:
    """The model at each step, ready to be probed.

    Attributes:
        last: The model at the last step. It is kept, since it remembers its passes.
        length: That of the sequences that the models will get.
        may_fork: False keeps the walk in this process.
        hides_insides: The models give only their predictions, which makes probing quicker.
        as_given: The walk gives each model as the user has it or `Run.model` builds it.
    """

    factory: ModelFactory
    last: Predictor
    length: int
    device: torch.device = CPU
    may_fork: bool = True
    hides_insides: bool = False
    as_given: bool = False

    @classmethod
    def of(cls, factory: ModelFactory, length: int, **options: Any) -> "Checkpoints":
        """Load the last checkpoint on the CPU; the others are loaded when they are needed."""
        model = factory.model(factory.steps[-1], CPU, length)
        last = as_probed(model, factory, length, options.get("hides_insides", False))
        return cls(factory, last, length, **options)

    @property
    def may_spread(self) -> bool:
        """What a user's own model or hook did in another process would be lost."""
        is_small = self.device == CPU and not self.last.gains_from_threads
        return self.may_fork and isinstance(self.factory, FromWeights) and is_small

    def for_users(self) -> "Checkpoints":
        """For a user's probe, which may hook or change its model, and have effects of its own."""
        return replace(self, as_given=True, may_fork=False)

    def at(self, step: int) -> Model:
        """The model at one step. It is good until another step is asked for."""
        if self.as_given:
            return self.factory.model(step, self.device, self.length)
        if step == self.factory.steps[-1]:
            return self.last
        return as_probed(self._load(step), self.factory, self.length, self.hides_insides)

    @cached_property
    def _load(self) -> Callable[[int], Model]:
        return self.factory.one_at_a_time(self.device, self.length)


def as_probed(
    model: Model, factory: ModelFactory, length: int | None, hides_insides: bool = False
) -> Predictor:
    """The model as the probes take it. One built from stored weights is ours, and is sped up."""
    network: Any = model.model if isinstance(model, Adapter) else model
    if isinstance(factory, FromWeights):
        use_compiled_attention(network)
    # The probes cannot look into a bare method.
    return as_predictor(network.forward if hides_insides else model, length)


def map_checkpoints(
    checkpoints: Checkpoints, tasks: Sequence[tuple[int, Callable[[Model], R]]]
) -> list[R]:
    """Call each task's function with the model at its step, on several cores if that helps.

    The first task runs in this process, so the passes that it makes are remembered.
    """

    def run(step: int, function: Callable[[Model], R]) -> R:
        return function(checkpoints.at(step))

    jobs = [partial(run, step, function) for step, function in tasks]
    return run_in_parallel("checkpoints", jobs, checkpoints.may_spread)

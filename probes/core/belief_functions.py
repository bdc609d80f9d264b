"""Belief functions that say how their columns are laid out."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

from jaxtyping import Int
from torch import Tensor


@dataclass(frozen=True)
class _BeliefFunction:
    function: Callable[[Any], Any]

    def __call__(self, tokens: Int[Tensor, "sequence position"]) -> Any:
        return self.function(tokens)


@dataclass(frozen=True)
class JointBelief(_BeliefFunction):
    """A posterior over (part, state): one part's columns after another's.

    Attributes:
        sizes: How many columns each part has.
    """

    sizes: tuple[int, ...]

    @property
    def part_columns(self) -> list[slice]:
        """Each part's columns."""
        return [slice(*ends) for ends in pairwise(accumulate(self.sizes, initial=0))]


@dataclass(frozen=True)
class MeanKernel(_BeliefFunction):
    """The posterior mean of a kernel with Dirichlet rows: one context's row after another's.

    Attributes:
        lags: Those of the tokens that make a context.
    """

    lags: tuple[int, ...]

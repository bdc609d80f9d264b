"""What a probe is given: a batch of sequences, or a source that makes one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Protocol, TypeAlias

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from probes.core.belief_functions import MeanKernel
from probes.core.groups import Groups
from probes.core.messages import InputError, OutOfScope
from probes.core.names import counter_order

Tokens: TypeAlias = Int[Tensor, "sequence position"]
Law: TypeAlias = Float[Tensor, "sequence position state"]
Beliefs: TypeAlias = Float[Tensor, "sequence position hidden"]
Strategy: TypeAlias = Callable[[Tokens], Any]
"""A predictor as a function from tokens to their `Law`, so that it can be scored on any data."""


@dataclass(frozen=True, eq=False, repr=False)
class Batch:
    """Sequences of states, with whatever is known of the process behind them.

    Every law is aligned with a model's logits: `law[b, n]` is the distribution of the token that
    follows `tokens[b, : n + 1]`. A source's `sample` gives one; index it as in `batch[:32, :50]`.

    Args:
        tokens: States, as [sequence, position].
        states: How many states there are.
        labels: Their names; by default their numbers.
        true_law: The law that each next token was drawn from. It makes losses less noisy.
        bayes_law: The best prediction from the tokens so far. It gives the Bayes gap.
        bayes_exact: False if `bayes_law` is only an approximation.
        order: How many tokens the chain looks back. Counters are tried to one order past it.
        alpha: The smoothing of the reference counters.
        strategies: Further reference laws by name, such as "kernel"; the simplest first.
        strategy_functions: Those of them, and "bayes", that are known as functions of any tokens.
            Sources and `with_strategies` fill it in.
        belief_function: From tokens to the posterior over what the source hides, after each of
            them, as [sequence, position, hidden]. It is what `probes.beliefs` decodes. A Dirichlet
            source gives the posterior mean of its kernel.
        unseen_pool: From a number to the `strategy_functions` of another pool, drawn as this one
            was. A pool fills it in, for the control of `probes.blend`.
        groups: The true value of what the source hides, such as the lag, at each position. It is
            what `probes.selection` groups by. Sources and `with_groups` fill it in.
    """

    tokens: Tokens
    states: int
    labels: tuple[str, ...] = ()
    true_law: Law | None = None
    bayes_law: Law | None = None
    bayes_exact: bool = True
    order: int | None = None
    alpha: float = 1.0
    strategies: Mapping[str, Law] = field(default_factory=dict)
    strategy_functions: Mapping[str, Strategy] = field(default_factory=dict)
    belief_function: Callable[[Tokens], Any] | None = None
    unseen_pool: Callable[[int], Mapping[str, Strategy]] | None = None
    groups: Groups | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "tokens", as_tokens(self.tokens))
        if self.states < 2:
            raise InputError(f"A batch needs at least 2 states, not {self.states}: set states.")
        check_in_range(self.tokens, self.states)
        labels = tuple(str(label) for label in self.labels or range(self.states))
        if len(labels) != self.states:
            raise InputError(f"There are {len(labels)} labels for {self.states} states.")
        object.__setattr__(self, "labels", labels)
        shape = (*self.tokens.shape, self.states)
        for name in ("true_law", "bayes_law"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, _as_law(name, getattr(self, name), shape))
        strategies = {name: _as_law(name, law, shape) for name, law in self.strategies.items()}
        object.__setattr__(self, "strategies", strategies)
        if self.groups is not None:
            _check_groups(self.groups, self.tokens)

    def with_strategies(self, strategies: Mapping[str, Strategy]) -> "Batch":
        """Add predictors of your own, which then compete in every probe and report on the batch.

        Args:
            strategies: By name, a function from [sequence, position] states to the probabilities
                of each next state, as [sequence, position, state]. It must take any tokens.

        Returns:
            A new `Batch`.
        """
        for name, function in strategies.items():
            if not callable(function):
                raise InputError(f"The strategy {name!r} must be a function of tokens.")
            if name in self.strategies or name == "uniform" or counter_order(name) is not None:
                raise InputError(f"There is already a strategy called {name!r}. Rename yours.")
        laws = {name: law_of(name, f, self.tokens, self.states) for name, f in strategies.items()}
        return replace(
            self,
            strategies={**self.strategies, **laws},
            strategy_functions={**self.strategy_functions, **strategies},
        )

    def with_groups(self, name: str, values: Any) -> "Batch":
        """Say what is hidden behind the tokens, for `probes.selection` and the attention viewer.

        Args:
            name: A singular noun, such as "speaker".
            values: Integers or text: one for each sequence, or as [sequence, position] if it
                changes. The value at a position is the one that rules the next token.

        Returns:
            A new `Batch`.
        """
        return replace(self, groups=Groups.of(name, values, tuple(self.tokens.shape)))

    @classmethod
    def from_tokens(
        cls,
        tokens: Any,
        states: int | None = None,
        *,
        labels: Sequence[str] = (),
        order: int | None = None,
    ) -> "Batch":
        """Make a batch of your own sequences, with no laws.

        Args:
            tokens: Integers from 0, as [sequence, position] or one sequence: lists or an array.
            states: How many states there are; by default, from the labels or the largest token.
            labels: The states' names.
            order: The chain's order, if known.

        Returns:
            A `Batch` that any probe takes.
        """
        checked = as_tokens(tokens)
        if states is None:
            states = len(labels) or int(checked.max()) + 1
        return cls(checked, states, tuple(labels), order=order)

    @property
    def length(self) -> int:
        return self.tokens.shape[1]

    @property
    def has_posterior(self) -> bool:
        """Whether its belief is a posterior over a few things, such as hidden states."""
        return self.belief_function is not None and not isinstance(self.belief_function, MeanKernel)

    def __len__(self) -> int:
        return self.tokens.shape[0]

    def __getitem__(self, index: Any) -> "Batch":
        """Some of the sequences, or of their first positions: `batch[:32]`, `batch[:, :50]`."""
        if isinstance(index, int):
            index = [index]
        return replace(
            self,
            tokens=self.tokens[index],
            true_law=None if self.true_law is None else self.true_law[index],
            bayes_law=None if self.bayes_law is None else self.bayes_law[index],
            strategies={name: law[index] for name, law in self.strategies.items()},
            groups=None if self.groups is None else self.groups[index],
        )

    def halves(self) -> tuple["Batch", "Batch"]:
        """Split the sequences, so that what is fitted on some can be measured on the others.

        Returns:
            The even rows and the odd rows.
        """
        check_can_halve(self)
        return self[0::2], self[1::2]

    def __repr__(self) -> str:
        return f"Batch({len(self)} sequences of length {self.length}, {self.states} states)"


def check_can_halve(batch: Batch) -> None:
    """Refuse a batch that has too few sequences for an interval on each half."""
    if len(batch) < 4:
        raise OutOfScope("This probe holds out half of the batch, so it needs 4 sequences.")


def _check_groups(groups: Any, tokens: Tokens) -> None:
    if not isinstance(groups, Groups) or groups.ids.shape != tokens.shape:
        raise InputError("The groups do not fit these tokens. Set them with batch.with_groups.")


def _as_law(name: str, values: Any, shape: tuple[int, ...]) -> Law:
    law = torch.as_tensor(values).detach().to("cpu", torch.float64)
    if law.shape != shape:
        raise InputError(f"{name} has shape {tuple(law.shape)}; these tokens need {shape}.")
    if not ((law >= 0).all() and ((law.sum(-1) - 1).abs() < 1e-4).all()):
        raise InputError(f"{name} must hold probabilities that sum to 1 over its last axis.")
    return law


def law_of(name: str, strategy: Strategy, tokens: Tokens, states: int) -> Law:
    """Run a strategy on a copy of the tokens, and check that it gives probabilities."""
    return _as_law(name, strategy(tokens.clone()), (*tokens.shape, states))


class Source(Protocol):
    """Anything that samples sequences. The same seed must give the same sequences."""

    def sample(self, count: int, /, length: int, seed: int) -> Any:
        """Draw sequences.

        Args:
            count: How many.
            length: The tokens in each.
            seed: Decides them.

        Returns:
            A `Batch`, or a [count, length] array of states.
        """


def as_tokens(values: Any) -> Tokens:
    """`values` as a matrix of int64 states; a single sequence becomes one row."""
    if isinstance(values, Tensor):
        values = values.detach().cpu()
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError("The sequences must all have the same length.") from None
    if array.ndim not in (1, 2) or array.size == 0:
        raise InputError(f"Tokens must have shape [sequence, position], not {array.shape}.")
    if array.dtype.kind not in "iub":
        raise InputError(f"Tokens must be integers, not {array.dtype}.")
    if array.min() < 0:
        raise InputError(f"Token {array.min()} is negative; states are numbered from 0.")
    return torch.from_numpy(np.atleast_2d(array).astype(np.int64))


def check_in_range(tokens: Tokens, states: int) -> None:
    """Refuse tokens that are not among the states."""
    if int(tokens.max()) >= states:
        raise InputError(f"Token {int(tokens.max())} is outside the states 0 to {states - 1}.")


def draw(source: Source, count: int, length: int, seed: int, states: int | None = None) -> Batch:
    """Sample from any source. `states` is used only for one that doesn't say how many it has."""
    if not callable(getattr(source, "sample", None)):
        raise InputError(
            f"A source needs sample(count, length, seed); {type(source).__name__} has none."
        )
    batch = source.sample(count, length=length, seed=seed)
    if not isinstance(batch, Batch):
        batch = Batch.from_tokens(batch, getattr(source, "states", states))
    if batch.tokens.shape != (count, length):
        raise InputError(
            f"The source was asked for {count} sequences of length {length}, "
            f"and gave {len(batch)} of length {batch.length}."
        )
    return batch


@lru_cache(maxsize=8)
def iid_tokens(states: int, count: int, length: int, seed: int) -> Tokens:
    """Uniform random tokens: the same tensor at each call, so that passes over it are shared."""
    return torch.from_numpy(np.random.default_rng(seed).integers(states, size=(count, length)))

"""What all the built-in sources share."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import torch
from jaxtyping import Float, Int

from interp.support.limits import MAX_LENGTH, MAX_SAMPLE_CELLS, check_limit
from interp.support.settings import Settings
from probes import Batch, InputError, Source
from probes.core import BAYES, Beliefs, Law, Note, Strategy, Tokens, as_tokens, working

TokenArray: TypeAlias = Int[np.ndarray, "sequence position"]
SlotLaw: TypeAlias = Float[np.ndarray, "sequence slot state"]
"""The law of token i given those before it, for i from 0 to the length: one more than tokens."""

SlotBeliefs: TypeAlias = Float[np.ndarray, "sequence slot hidden"]
"""The posterior over what is hidden, at the same slots."""

Hidden: TypeAlias = tuple[str, Int[np.ndarray, "sequence *position"]]
"""The name of what a source hides, and its true values, as `Batch.with_groups` takes them."""

BeliefFunction: TypeAlias = Callable[[Tokens], Beliefs]
LawsByName: TypeAlias = dict[str, Callable[[TokenArray], SlotLaw]]

_NEVER = 1e-100
"""Some laws are clipped just above zero."""


class MarkovSource(Settings):
    """A source that knows its own laws. Each kind also has `states` and `order`.

    The order is None if no number of recent tokens decides the next one's true law.
    """

    kind: str

    if TYPE_CHECKING:
        # Some kinds have these as fields, and some derive them.
        @property
        def states(self) -> int: ...

        @property
        def order(self) -> int | None: ...

    @abstractmethod
    def _generate(
        self, rng: np.random.Generator, count: int, length: int, with_law: bool
    ) -> tuple[TokenArray, SlotLaw | None]:
        """Tokens and, if asked, their true law. Asking must not change the tokens."""

    def _hidden(self, rng: np.random.Generator, tokens: TokenArray) -> Hidden | None:
        """What was hidden when `_generate` drew `tokens`. `rng` is in the state that it got."""
        return None

    def _bayes(self, tokens: TokenArray) -> SlotLaw | None:
        return None

    def _beliefs(self, tokens: TokenArray) -> SlotBeliefs | None:
        return None

    @property
    def _belief_function(self) -> BeliefFunction | None:
        """What its batches are given."""
        return self.beliefs if self._knows(self._beliefs) else None

    @property
    def _bayes_exact(self) -> bool:
        return True

    @property
    def notes(self) -> tuple[Note, ...]:
        """What a user should know about how the source was understood."""
        return ()

    @property
    def _bayes_name(self) -> str | None:
        """What its Bayes law is called among the strategies; None if it is a plain counter."""
        return BAYES

    def _simpler_laws(self) -> LawsByName:
        return {}

    @property
    def strategies(self) -> dict[str, Strategy]:
        """The predictors that go with this source, besides the counters, as functions of tokens."""
        laws: dict[str, Callable[[TokenArray], Any]] = dict(self._simpler_laws())
        if self._knows(self._bayes) and self._bayes_name is not None:
            laws[self._bayes_name] = self._bayes
        return {name: partial(_on_tokens, law) for name, law in laws.items()}

    def _knows(self, law: Callable[[TokenArray], Any]) -> bool:
        return law(np.zeros((1, (self.order or 0) + 2), dtype=np.int64)) is not None

    def bayes_law(self, tokens: Any) -> Law:
        """The best prediction of each next token, for sequences from anywhere.

        Args:
            tokens: States, as [sequence, position] or one sequence.

        Returns:
            Probabilities as [sequence, position, state], aligned with a model's logits.
        """
        law = self._bayes(self._checked_tokens(tokens))
        if law is None:
            raise InputError(f"The Bayes law of this {self.kind} source is unknown.")
        return _aligned(law)

    def beliefs(self, tokens: Any) -> Beliefs:
        """The posterior over what the source hides: a state, a kernel, a part or a period.

        A mixture of hidden chains gives the joint posterior over (part, state). A source that
        draws a Dirichlet kernel gives that kernel's posterior mean, row after row.

        Args:
            tokens: States, as [sequence, position] or one sequence.

        Returns:
            Probabilities as [sequence, position, hidden], after the token at each position.
        """
        beliefs = self._beliefs(self._checked_tokens(tokens))
        if beliefs is None:
            raise InputError(
                f"This {self.kind} source has no beliefs. Hidden chains, pools, trees, repeats, "
                "dirichlet, sparse and iid have, and so do mixtures whose parts' Bayes laws are "
                "known."
            )
        return _aligned(beliefs)

    def first_impossible(self, tokens: TokenArray) -> int | None:
        """The first position of one sequence whose token the source never gives there, if any."""
        law = self._bayes(tokens)
        if law is None:
            return None
        chances = law[0, np.arange(tokens.shape[1]), tokens[0]]
        return next((int(position) for position in np.flatnonzero(chances < _NEVER)), None)

    def _checked_tokens(self, tokens: Any) -> TokenArray:
        return Batch.from_tokens(tokens, self.states).tokens.numpy()

    def _kernel_cells(self, length: int) -> int:
        """How many table entries are drawn for one sequence."""
        return 0

    def most_sequences(self, length: int) -> int:
        """How many one sample may hold."""
        return MAX_SAMPLE_CELLS // max(length * self.states, self._kernel_cells(length))

    def check_size(self, count: int, length: int) -> None:
        """Refuse a sample that is empty or too large."""
        if count < 1 or length < 1:
            raise InputError(f"count and length must be at least 1, not {count} and {length}.")
        # Training draws one token more than the context, as the last target.
        if length > MAX_LENGTH + 1:
            check_limit(length, MAX_LENGTH, "The length", "Use shorter sequences.")
        cells = count * max(length * self.states, self._kernel_cells(length))
        what = f"The numbers needed for {count:,} sequences of length {length:,}"
        check_limit(cells, MAX_SAMPLE_CELLS, what, "Sample fewer sequences at a time.")

    def sample_tokens(self, count: int, length: int, seed: int | Sequence[int]) -> TokenArray:
        """The tokens of `sample`, without the cost of the laws."""
        self.check_size(count, length)
        return self._generate(np.random.default_rng(seed), count, length, with_law=False)[0]

    @working("sampling")
    def sample(self, count: int, length: int = 100, seed: int = 0) -> Batch:
        """Draw sequences from the source.

        Args:
            count: How many.
            length: The tokens in each.
            seed: The same seed gives the same sequences.

        Returns:
            A `Batch`, with their true law and, where they are known, their Bayes law and the
            `groups` of what the source hides.
        """
        self.check_size(count, length)
        if seed < 0:
            raise InputError(f"The seed must not be negative, but is {seed}.")
        tokens, true_law = self._generate(np.random.default_rng(seed), count, length, with_law=True)
        batch = self.batch_of(tokens, true_law)
        hidden = self._hidden(np.random.default_rng(seed), tokens)
        return batch if hidden is None else batch.with_groups(*hidden)

    def batch_of(self, tokens: TokenArray, true_law: SlotLaw | None = None) -> Batch:
        """A batch of any tokens, with this source's laws for them."""
        bayes_law = self._bayes(tokens)
        laws = {name: law(tokens) for name, law in self._simpler_laws().items()}
        if bayes_law is not None and self._bayes_name and self._bayes_name != BAYES:
            laws[self._bayes_name] = bayes_law
        return Batch(
            torch.from_numpy(tokens),
            self.states,
            labels=getattr(self, "labels", ()),
            true_law=None if true_law is None else _aligned(true_law),
            bayes_law=None if bayes_law is None else _aligned(bayes_law),
            bayes_exact=bayes_law is not None and self._bayes_exact,
            order=self.order,
            alpha=getattr(self, "alpha", 1.0),
            strategies={name: _aligned(law) for name, law in laws.items()},
            strategy_functions=self.strategies,
            belief_function=self._belief_function,
        )

    def _spec_options(self) -> dict[str, Any]:
        return {key: value for key, value in self if key != "kind" and value is not None}

    def __str__(self) -> str:
        """The spec that `interp.source` turns back into this source."""
        written = (f"{key}={write_value(value)}" for key, value in self._spec_options().items())
        return f"{self.kind}:{','.join(written)}".removesuffix(":")


def _on_tokens(law: Callable[[TokenArray], SlotLaw], tokens: Tokens) -> Law:
    return _aligned(law(as_tokens(tokens).numpy()))


def _aligned(law: SlotLaw) -> Law:
    return torch.from_numpy(np.array(law[:, 1:]))


def as_numbers(value: Any) -> Float[np.ndarray, "..."]:
    """A user's value as an array, which has no axes if the value is ragged or not numbers."""
    try:
        return np.array(value, dtype=float)
    except (TypeError, ValueError):
        return np.zeros(())


def write_value(value: Any) -> str:
    """A value as a spec has it."""
    if isinstance(value, tuple):
        separator = ";" if isinstance(value[0], MarkovSource) else ","
        return f"[{separator.join(map(write_value, value))}]"
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return str(value)


def within_limit(count: int, source: Source | Batch | None, length: int) -> int:
    """`count`, or the most that the source may sample: a default must never be refused."""
    if isinstance(source, MarkovSource):
        return min(count, source.most_sequences(length))
    return count

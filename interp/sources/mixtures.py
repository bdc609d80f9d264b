"""A source that picks one of several others for each sequence."""

from typing import Annotated, Any, Literal, Self

import numpy as np
import torch
from jaxtyping import Float, Int
from pydantic import Field, SerializeAsAny, model_validator
from scipy.special import softmax

from interp.sources.base import (
    BeliefFunction,
    Hidden,
    MarkovSource,
    SlotBeliefs,
    SlotLaw,
    TokenArray,
)
from interp.sources.hidden import HiddenSource
from interp.support.limits import MAX_SAMPLE_CELLS, check_limit
from probes import InputError
from probes.core import Beliefs, JointBelief, Note

PartLaws = Float[np.ndarray, "part sequence slot state"]
PartWeights = Float[np.ndarray, "part sequence slot"]


class Mixture(MarkovSource):
    """Each sequence comes from one of `parts`, chosen in proportion to `weights`."""

    kind: Literal["mixture"] = "mixture"
    parts: tuple[SerializeAsAny[MarkovSource], ...] = Field(min_length=1)
    weights: tuple[Annotated[float, Field(gt=0)], ...] | None = None

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        states = [part.states for part in self.parts]
        if len(set(states)) > 1:
            raise InputError(f"The parts must have the same states, but have {states}.")
        if len({getattr(part, "labels", ()) for part in self.parts} - {()}) > 1:
            raise InputError("The parts must have the same labels, in the same order.")
        if self.weights is not None and len(self.weights) != len(self.parts):
            raise InputError(f"There are {len(self.weights)} weights for {len(self.parts)} parts.")
        return self

    @property
    def states(self) -> int:
        return self.parts[0].states

    @property
    def labels(self) -> tuple[str, ...]:
        return max((getattr(part, "labels", ()) for part in self.parts), key=len)

    @property
    def notes(self) -> tuple[Note, ...]:
        return tuple(note for part in self.parts for note in part.notes)

    @property
    def order(self) -> int | None:
        orders = [part.order for part in self.parts if part.order is not None]
        return max(orders) if len(orders) == len(self.parts) else None

    @property
    def alpha(self) -> float:
        alphas = {getattr(part, "alpha", 1.0) for part in self.parts}
        return alphas.pop() if len(alphas) == 1 else 1.0

    @property
    def _prior(self) -> Float[np.ndarray, " part"]:
        weights = np.array(self.weights or [1.0] * len(self.parts))
        return weights / weights.sum()

    def _kernel_cells(self, length: int) -> int:
        return max(part._kernel_cells(length) for part in self.parts)

    def _choose_parts(self, rng: np.random.Generator, count: int) -> Int[np.ndarray, " sequence"]:
        return rng.choice(len(self.parts), size=count, p=self._prior)

    def _hidden(self, rng: np.random.Generator, tokens: TokenArray) -> Hidden:
        """The lag, if each part reads one of its own; otherwise the part's index."""
        chosen = self._choose_parts(rng, len(tokens))
        lags = [_only_lag(part) for part in self.parts]
        if None in lags or len(set(lags)) < len(lags):
            return "part", chosen
        return "lag", np.array(lags)[chosen]

    def _generate(
        self, rng: np.random.Generator, count: int, length: int, with_law: bool
    ) -> tuple[TokenArray, SlotLaw | None]:
        chosen = self._choose_parts(rng, count)
        tokens = np.empty((count, length), dtype=np.int64)
        law = np.empty((count, length + 1, self.states)) if with_law else None
        for index in np.unique(chosen):
            rows = np.flatnonzero(chosen == index)
            tokens[rows], part_law = self.parts[index]._generate(rng, len(rows), length, with_law)
            if law is not None:
                law[rows] = part_law
        return tokens, law

    def _laws(self, tokens: TokenArray) -> PartLaws | None:
        laws = [part._bayes(tokens) for part in self.parts]
        known = [law for law in laws if law is not None]
        return np.stack(known) if len(known) == len(laws) else None

    def _posterior(self, laws: PartLaws, tokens: TokenArray) -> PartWeights:
        likelihoods = np.take_along_axis(laws[:, :, :-1], tokens[None, ..., None], axis=-1)[..., 0]
        evidence = np.log(likelihoods.clip(min=1e-300)).cumsum(-1)
        evidence = np.pad(evidence, ((0, 0), (0, 0), (1, 0)))
        return softmax(evidence + np.log(self._prior)[:, None, None], axis=0)

    def _bayes(self, tokens: TokenArray) -> SlotLaw | None:
        if (laws := self._laws(tokens)) is None:
            return None
        return np.einsum("pbs,pbsx->bsx", self._posterior(laws, tokens), laws)

    def part_beliefs(self, tokens: Any) -> Beliefs:
        """The posterior over the parts alone.

        Args:
            tokens: States, as [sequence, position] or one sequence.

        Returns:
            Probabilities as [sequence, position, part], after the token at each position.
        """
        posterior = self._over_parts(self._checked_tokens(tokens))
        if posterior is None:
            raise InputError("This mixture has no beliefs: the Bayes law of a part is unknown.")
        return torch.from_numpy(posterior[:, 1:].copy())

    def _beliefs(self, tokens: TokenArray) -> SlotBeliefs | None:
        if not _has_hidden_chain(self):
            return self._over_parts(tokens)
        cells = tokens.size * _joint_size(self)
        check_limit(cells, MAX_SAMPLE_CELLS, "The numbers in these beliefs", "Use fewer sequences.")
        return _joint_beliefs(self, tokens) if self._knows(self._bayes) else None

    def _over_parts(self, tokens: TokenArray) -> SlotBeliefs | None:
        if (laws := self._laws(tokens)) is None:
            return None
        return self._posterior(laws, tokens).transpose(1, 2, 0)

    @property
    def _belief_function(self) -> BeliefFunction | None:
        function = super()._belief_function
        if function is None or not _has_hidden_chain(self):
            return function
        return JointBelief(function, tuple(map(_joint_size, self.parts)))

    @property
    def _bayes_exact(self) -> bool:
        return all(part._bayes_exact for part in self.parts)


def _has_hidden_chain(source: MarkovSource) -> bool:
    if isinstance(source, Mixture):
        return any(map(_has_hidden_chain, source.parts))
    return isinstance(source, HiddenSource)


def _joint_size(source: MarkovSource) -> int:
    """How many columns a part has in a joint belief."""
    if isinstance(source, Mixture):
        return sum(map(_joint_size, source.parts))
    return source.hidden_states if isinstance(source, HiddenSource) else 1


def _joint_beliefs(source: MarkovSource, tokens: TokenArray) -> SlotBeliefs:
    """A part's posterior over those columns, given that it is the one that is running."""
    if isinstance(source, HiddenSource):
        return source._beliefs(tokens)
    if not isinstance(source, Mixture):
        return np.ones((len(tokens), tokens.shape[1] + 1, 1))
    posterior = source._over_parts(tokens)
    assert posterior is not None
    blocks = [
        posterior[..., index, None] * _joint_beliefs(part, tokens)
        for index, part in enumerate(source.parts)
    ]
    return np.concatenate(blocks, axis=-1)


def _only_lag(source: MarkovSource) -> int | None:
    """The lag of the one token that decides the next, if there is just one."""
    if source.order == 1 or getattr(source, "lags", None) == (source.order,):
        return source.order
    return None

"""A model's hidden states: named activations, with a vector for each token."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial

import torch
from torch import nn

from probes.core import InputError, LogProbs, Tokens
from probes.models.interfaces import Hook, Inspectable, Predictor
from probes.models.site_search import FoundSite, SiteSearch, wrong_name
from probes.models.taps import Activation, Positions, Tap, Vectors, replaced

EMBEDDING = "embedding"
_ALL = slice(None)

Activations = dict[str, Activation]
Shuffle = Callable[[int], AbstractContextManager[None]]
"""From a seed to a block in which the model has lost what it learnt."""


@dataclass(frozen=True)
class Sites:
    """Which hidden states a model has.

    Attributes:
        widths: By name, in the order in which the model computes them.
        layers: Their names, but for the embeddings of a model that has more than those.
        left_out: For each site that failed a check, the reason, as a sentence.
        is_residual_stream: Whether they are a transformer's, after the embedding and each layer.
        inert: Those left out only because an edit to one of them does not move the logits. They
            can still be read and edited, and together they may have an effect.
    """

    widths: Mapping[str, int]
    layers: tuple[str, ...]
    left_out: Mapping[str, str]
    is_residual_stream: bool
    inert: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.widths)


def name_left_out(left_out: Mapping[str, str]) -> list[str]:
    """A sentence or two on the sites that were left out for each reason."""
    said = []
    for reason in dict.fromkeys(left_out.values()):
        names = ", ".join(repr(name) for name in left_out if left_out[name] == reason)
        said.append(f"Not read: {names}. {reason}")
    return said


class HiddenStates(ABC):
    """The sites of a model at one length, and the means to read and edit them."""

    def __init__(self, model: Predictor, shuffled: Shuffle, sites: Sites) -> None:
        self.model = model
        self._shuffled = shuffled
        self.sites = sites

    @abstractmethod
    def _chunks(self, tokens: Tokens, names: Sequence[str]) -> Iterable[Activations]:
        """The activations of a few sequences at a time, without any BOS position."""

    @abstractmethod
    def log_probs_with(
        self, tokens: Tokens, positions: Positions, values: Mapping[str, Vectors]
    ) -> LogProbs:
        """The predictions if, at one position of each sequence, these sites are set to `values`.

        Where a module's own arithmetic cannot take the values, its predictions are NaN.
        """

    def read(self, tokens: Tokens, names: Sequence[str], positions: slice = _ALL) -> Activations:
        """The activations at some positions, in the model's precision, on the CPU."""
        chunks = [
            {name: chunk[name][:, positions].to("cpu", copy=True) for name in names}
            for chunk in self._chunks(tokens, names)
        ]
        return {name: torch.cat([chunk[name] for chunk in chunks]) for name in names}

    def read_shuffled(
        self, tokens: Tokens, names: Sequence[str], seed: int, positions: slice = _ALL
    ) -> Activations:
        """The same with the weights shuffled, but for the sites that then overflow or fail."""
        try:
            with self._shuffled(seed):
                found = self.read(tokens, names, positions)
        except InputError:
            return {}
        return {name: values for name, values in found.items() if values.isfinite().all()}


class ResidualStream(HiddenStates):
    """That of a transformer. `OutOfScope` if it has none that is verified."""

    def __init__(self, model: Inspectable, chosen: Sequence[str] | None) -> None:
        self._transformer = model
        self._stages = model.stages
        for name in chosen or ():
            if name not in self._stages:
                raise wrong_name(name, list(self._stages))
        widths = dict.fromkeys(chosen or self._stages, model.width)
        layers = chosen or [name for name in widths if name != EMBEDDING]
        sites = Sites(widths, tuple(layers), {}, is_residual_stream=True)
        super().__init__(model, model.shuffled, sites)

    def _chunks(self, tokens: Tokens, names: Sequence[str]) -> Iterator[Activations]:
        for chunk in self._transformer.chunks(tokens, [self._stages[name] for name in names]):
            yield {name: chunk.activations[self._stages[name]] for name in names}

    def log_probs_with(
        self, tokens: Tokens, positions: Positions, values: Mapping[str, Vectors]
    ) -> LogProbs:
        done = 0

        def overwrite(new: Vectors, stream: Activation) -> None:
            rows = slice(done, done + len(stream))
            stream.copy_(replaced(positions[rows], new[rows], stream, 0))

        hooks = [Hook(self._stages[name], partial(overwrite, new)) for name, new in values.items()]
        outputs = []
        for chunk in self._transformer.chunks(tokens, hooks=hooks):
            outputs.append(chunk.log_probs)
            done = chunk.rows.stop
        return torch.cat(outputs)


class TappedStates(HiddenStates):
    """The sites that were found in a module by running it.

    Args:
        run: Gives what some taps see of some tokens, a few sequences at a time.
        run_with: Gives the predictions if some taps are set to new values at some positions.
        are_chosen: Whether the user named them, and so wants even an embedding read.
    """

    def __init__(
        self,
        model: Predictor,
        shuffled: Shuffle,
        run: Callable[[Tokens, Sequence[Tap]], Iterable[Activations]],
        run_with: Callable[[Tokens, Positions, Sequence[tuple[Tap, Vectors]]], LogProbs],
        found: Sequence[FoundSite],
        search: SiteSearch,
        are_chosen: bool,
    ) -> None:
        self._run = run
        self._run_with = run_with
        self._taps = {site.tap.name: site.tap for site in found}
        self._copies = {site.tap.name: site.copies for site in found}
        widths = {site.tap.name: site.values.shape[-1] for site in found}
        layers = [
            name
            for name, tap in self._taps.items()
            if are_chosen or not isinstance(tap.module, nn.Embedding)
        ]
        self._taps |= search.inert
        sites = Sites(
            widths,
            tuple(layers or widths),
            search.left_out,
            is_residual_stream=False,
            inert=tuple(search.inert),
        )
        super().__init__(model, shuffled, sites)

    def _chunks(self, tokens: Tokens, names: Sequence[str]) -> Iterable[Activations]:
        return self._run(tokens, [self._taps[name] for name in names])

    def log_probs_with(
        self, tokens: Tokens, positions: Positions, values: Mapping[str, Vectors]
    ) -> LogProbs:
        """A site's copies are set too, since they have no names of their own."""
        by_tap = [
            (tap, new)
            for name, new in values.items()
            for tap in (self._taps[name], *self._copies.get(name, ()))
        ]
        return self._run_with(tokens, positions, by_tap)

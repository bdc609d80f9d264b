"""Cutting parts out of a model, by replacing what they write."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal, TypeAlias, get_args

import torch
from jaxtyping import Float
from torch import Tensor

from probes.core import Batch, InputError, LogProbs, Tokens, counted, one_thread
from probes.models import (
    Hook,
    Inspectable,
    Model,
    Part,
    Residual,
    Site,
    check_edits_arrive,
    check_skip_paths,
    inspectable_for,
    joining_skip,
    parse_parts,
    site_of,
)

Method: TypeAlias = Literal["mean", "zero", "resample"]
StandIn: TypeAlias = Callable[[Part, Tensor], Tensor]
"""What replaces a part's activation, given that activation."""

_DONOR_CELLS = 2**25
_EMBEDDING = Site("embed")


def replacing_output(model: Inspectable, tokens: Tokens, part: Part, stand_in: StandIn) -> Hook:
    """`tokens` are like those that the hook will run on, and serve to check that it works."""
    check_edits_arrive(model, tokens, site_of(part))

    def replace(activation: Tensor) -> None:
        head = slice(None) if part.head is None else part.head
        activation[:, :, head] = stand_in(part, activation)[:, :, head]

    return Hook(site_of(part), replace)


class Ablator:
    """Holds what stands in for some parts, and makes the hooks that cut any of them.

    The stand-ins come from one pass of the uncut model over the batch.
    """

    def __init__(
        self, model: Inspectable, batch: Batch, parts: Sequence[Part], method: Method = "mean"
    ) -> None:
        if method not in get_args(Method):
            raise InputError(f"method must be mean, zero or resample, not {method!r}.")
        self._model, self._tokens, self._method = model, batch.tokens, method
        self._stand_ins: dict[Site, Float[Tensor, "donor position ..."]] = {}
        self._donor_keys: list[int] = []
        self._chosen: list[int] = []
        sites = sorted({site_of(part) for part in parts})
        if method == "mean":
            self._collect_means(sites)
        elif method == "resample":
            self._collect_donors(sites)

    def _collect_means(self, sites: list[Site]) -> None:
        known: dict[Site, Tensor] = self._model.cached("means", dict, self._tokens)
        if missing := [site for site in sites if site not in known]:
            totals: dict[Site, Tensor] = {}
            intact = []
            for chunk in self._model.chunks(self._tokens, missing):
                intact.append(chunk.log_probs)
                for site, activation in chunk.activations.items():
                    share = activation.cpu().sum(0, keepdim=True, dtype=torch.float64)
                    totals[site] = totals.get(site, 0) + share / len(self._tokens)
            known |= {site: totals[site].to(chunk.activations[site]) for site in missing}
            self._model.remember(self._tokens, torch.cat(intact))
        self._stand_ins = known

    def _collect_donors(self, sites: list[Site]) -> None:
        cells = self._tokens.shape[1] * self._model.width * (len(sites) + 1)
        donors = self._tokens[: max(2, _DONOR_CELLS // cells)]
        chunks = [chunk.activations for chunk in self._model.chunks(donors, [_EMBEDDING, *sites])]
        self._donor_keys = [key for chunk in chunks for key in _fingerprints(chunk[_EMBEDDING])]
        self._stand_ins = {site: torch.cat([chunk[site] for chunk in chunks]) for site in sites}

    def _choose_donors(self, embedding: Residual) -> None:
        # A donor follows from the sequence itself, so chunking and call order cannot change it.
        keys, count = self._donor_keys, len(self._donor_keys)
        self._chosen = [
            (key + (keys[key % count] == key)) % count for key in _fingerprints(embedding)
        ]

    def stand_in(self, part: Part, like: Float[Tensor, "sequence position ..."]) -> Tensor:
        """What replaces the activation `like` in the forward pass that is running or just ran."""
        if self._method == "zero":
            return torch.zeros_like(like)
        values = self._stand_ins[site_of(part)]
        if like.shape[1] > values.shape[1]:
            raise InputError(
                f"The ablation was prepared on sequences of length {values.shape[1]}, "
                f"so it cannot be applied to length {like.shape[1]}."
            )
        if self._method == "resample":
            values = values[self._chosen]
        return values[:, : like.shape[1]].to(like.dtype).expand_as(like)

    def hooks(self, parts: Sequence[Part]) -> list[Hook]:
        hooks = [Hook(_EMBEDDING, self._choose_donors)] if self._donor_keys else []
        for part in parts:
            if part.kind == "skip":
                hooks += self._cut_skip(part)
            else:
                hooks.append(replacing_output(self._model, self._tokens, part, self.stand_in))
        return hooks

    def each_cut(self, groups: Sequence[Sequence[Part]]) -> Iterator[LogProbs]:
        """The predictions on the batch, with each group of parts cut in turn."""
        cuts = counted("cuts", [*map(self.hooks, groups)])
        return self._model.log_probs_under_each(self._tokens, cuts)

    def _cut_skip(self, part: Part) -> list[Hook]:
        """The skip path has no hook of its own, so rebuild the sum that it joins."""
        joined, branches = Site("resid_mid", part.layer), joining_skip(self._model, part.layer)
        check_skip_paths(self._model, self._tokens)
        check_edits_arrive(self._model, self._tokens, joined)
        outputs: dict[Site, Tensor] = {}

        def rebuild(residual: Residual) -> None:
            residual[:] = self.stand_in(part, residual) + sum(map(outputs.pop, branches))

        # Edits are in place, so a later cut of a branch changes what is noted here too.
        noting = [Hook(site, partial(outputs.__setitem__, site)) for site in branches]
        # First, so that the user's hooks on the sum still apply.
        return [*noting, Hook(joined, rebuild, first=True)]


def _fingerprints(embedding: Residual) -> list[int]:
    return [zlib.crc32(row.tobytes()) for row in embedding.detach().float().cpu().numpy()]


@contextmanager
def ablated(model: Model, parts: Any, batch: Batch, method: Method = "mean") -> Iterator[Any]:
    """Cut parts out of the model for the length of a `with` block.

    Inside the block, probes and your own calls both get the cut model, even after `reset_hooks()`.

    Args:
        model: A TransformerLens or transformers model.
        parts: A head from `induction`, `(layer, head)`, `"head 1.0"`, `"attention 0"`, `"mlp 0"`
            or `"skip 0"`; or a list of them.
        batch: The sequences that the replacements are taken from.
        method: What replaces a part's output: "mean" (over `batch`, at that position), "zero", or
            "resample" (its value on another sequence of `batch`).

    Returns:
        A context manager, which yields `model`.
    """
    inspected = inspectable_for(model, batch)
    cut = parse_parts(parts, inspected)
    with one_thread():
        hooks = Ablator(inspected, batch, cut, method).hooks(cut)
    # The user's own passes are not watched, so see now that the hooks fire.
    inspected.log_probs(batch.tokens[:1], hooks)
    with inspected.hooked(hooks):
        yield model

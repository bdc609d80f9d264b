"""Cutting parts out of a model, by replacing what they write."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypeAlias, get_args

import torch
from jaxtyping import Float
from torch import Tensor

from probes import models
from probes.core import Batch, InputError, LogProbs, Tokens, counted, one_thread
from probes.models import Hook, Inspectable, Model, Part, Residual, Site

Method: TypeAlias = Literal["mean", "zero", "resample"]
Replacement: TypeAlias = Callable[[Part, Tensor], Tensor]
"""What replaces a part's activation, given that activation."""

_DONOR_CELLS = 2**25
_EMBEDDING = Site("embed")


def replacing_output(
    model: Inspectable, tokens: Tokens, part: Part, replacement: Replacement
) -> Hook:
    """A hook that replaces the part's output. It is checked to work on `tokens`."""
    models.check_edits_arrive(model, tokens, models.site_of(part))

    def overwrite(activation: Tensor) -> None:
        head = slice(None) if part.head is None else part.head
        activation[:, :, head] = replacement(part, activation)[:, :, head]

    return Hook(models.site_of(part), overwrite)


class Ablator:
    """Makes the hooks that cut any of `parts`, with replacements from one pass over the batch."""

    def __init__(
        self, model: Inspectable, batch: Batch, parts: Sequence[Part], method: Method = "mean"
    ) -> None:
        if method not in get_args(Method):
            raise InputError(f"method must be mean, zero or resample, not {method!r}.")
        self._model = model
        self._tokens = batch.tokens
        self._method = method
        self._replacements: dict[Site, Float[Tensor, "donor position ..."]] = {}
        self._donor_keys: list[int] = []
        self._chosen: list[int] = []
        sites = sorted({models.site_of(part) for part in parts})
        if method == "mean":
            self._collect_means(sites)
        elif method == "resample":
            self._collect_donors(sites)

    def _collect_means(self, sites: list[Site]) -> None:
        self._replacements = self._model.cached("means", dict, self._tokens)
        missing = [site for site in sites if site not in self._replacements]
        if not missing:
            return
        means: dict[Site, Tensor] = {}
        intact = []
        for chunk in self._model.chunks(self._tokens, missing):
            intact.append(chunk.log_probs)
            for site, activation in chunk.activations.items():
                total = activation.cpu().sum(0, keepdim=True, dtype=torch.float64)
                means[site] = means.get(site, 0) + total / len(self._tokens)
        self._replacements |= {site: means[site].to(chunk.activations[site]) for site in missing}
        self._model.remember(self._tokens, torch.cat(intact))

    def _collect_donors(self, sites: list[Site]) -> None:
        cells = self._tokens.shape[1] * self._model.width * (len(sites) + 1)
        donors = self._tokens[: max(2, _DONOR_CELLS // cells)]
        chunks = [chunk.activations for chunk in self._model.chunks(donors, [_EMBEDDING, *sites])]
        self._donor_keys = [key for chunk in chunks for key in _fingerprints(chunk[_EMBEDDING])]
        self._replacements = {site: torch.cat([chunk[site] for chunk in chunks]) for site in sites}

    def _choose_donors(self, embedding: Residual) -> None:
        # A donor follows from the sequence itself, so chunking and call order cannot change it.
        count = len(self._donor_keys)
        self._chosen = []
        for key in _fingerprints(embedding):
            donor = key % count
            if self._donor_keys[donor] == key:  # No sequence is its own donor.
                donor = (donor + 1) % count
            self._chosen.append(donor)

    def replacement(self, part: Part, like: Float[Tensor, "sequence position ..."]) -> Tensor:
        """What replaces the activation `like` in the forward pass that is running or just ran."""
        if self._method == "zero":
            return torch.zeros_like(like)
        values = self._replacements[models.site_of(part)]
        if like.shape[1] > values.shape[1]:
            raise InputError(
                f"The ablation was prepared on sequences of length {values.shape[1]}, "
                f"so it cannot be applied to length {like.shape[1]}."
            )
        if self._method == "resample":
            values = values[self._chosen]
        return values[:, : like.shape[1]].to(like.dtype).expand_as(like)

    def hooks(self, parts: Sequence[Part]) -> list[Hook]:
        """The hooks that cut these parts together."""
        hooks = [Hook(_EMBEDDING, self._choose_donors)] if self._donor_keys else []
        for part in parts:
            if part.kind == "skip":
                hooks += self._cut_skip(part)
            else:
                hook = replacing_output(self._model, self._tokens, part, self.replacement)
                hooks.append(replace(hook, overwritten=torch.tensor([part.head is None])))
        return hooks

    def each_cut(self, groups: Sequence[Sequence[Part]]) -> Iterator[LogProbs]:
        """The predictions on the batch, with each group of parts cut in turn."""
        cuts = counted("cuts", [self.hooks(group) for group in groups])
        return self._model.log_probs_under_each(self._tokens, cuts)

    def _cut_skip(self, part: Part) -> list[Hook]:
        """The skip path has no hook of its own, so rebuild the sum that it joins."""
        joined = Site("resid_mid", part.layer)
        branches = models.joining_skip(self._model, part.layer)
        models.check_skip_paths(self._model, self._tokens)
        models.check_edits_arrive(self._model, self._tokens, joined)
        outputs: dict[Site, Tensor] = {}

        def rebuild(residual: Residual) -> None:
            residual[:] = self.replacement(part, residual) + sum(map(outputs.pop, branches))

        # Edits are in place, so a later cut of a branch changes what is recorded here too.
        recording = [Hook(site, partial(outputs.__setitem__, site)) for site in branches]
        # First, so that the user's hooks on the sum still apply.
        return [*recording, Hook(joined, rebuild, first=True)]


def _fingerprints(embedding: Residual) -> list[int]:
    return [zlib.crc32(row.tobytes()) for row in embedding.detach().float().cpu().numpy()]


@contextmanager
def ablated(model: Model, parts: Any, batch: Batch, method: Method = "mean") -> Iterator[Any]:
    """Cut parts out of the model for the length of a `with` block.

    Inside the block, probes and your own calls both get the cut model, even after `reset_hooks()`.

    Args:
        model: Any module with attention.
        parts: A head from `induction`, `(layer, head)`, `"head 1.0"`, `"attention 0"`, `"mlp 0"`
            or `"skip 0"`; or a list of them.
        batch: The sequences that the replacements are taken from.
        method: What replaces a part's output: "mean" (over `batch`, at that position), "zero", or
            "resample" (its value on another sequence of `batch`).

    Returns:
        A context manager, which yields `model`.
    """
    inspected = models.inspectable_for(model, batch)
    cut = models.parse_parts(parts, inspected)
    with one_thread():
        hooks = Ablator(inspected, batch, cut, method).hooks(cut)
    # The user's own passes are not watched, so see now that the hooks fire.
    inspected.log_probs(batch.tokens[:1], hooks)
    with inspected.hooked(hooks):
        yield model

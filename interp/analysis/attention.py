"""Attention patterns, kept for a few heads, sequences and checkpoints."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

import torch
from jaxtyping import Float
from torch import Tensor

from interp.analysis.budget import KEPT_WINDOW
from probes import Batch
from probes.behaviour import Transition
from probes.core import Head
from probes.models import Hook, Inspectable, Site

Patterns = Float[Tensor, "window head query key"]


@dataclass(frozen=True, eq=False)
class AttentionRecord:
    """What the attention viewer shows. `patterns` is by step, or under None for a single model."""

    batch: Batch
    heads: Sequence[Head]
    head_count: int
    patterns: Mapping[int | None, Patterns] = field(repr=False)
    transitions: Sequence[Transition] = ()

    @property
    def names(self) -> list[str]:
        """The heads' names, such as "1.0"."""
        return [str(head) for head in self.heads]


def window_starts(length: int) -> list[int]:
    """Where the viewer's windows begin: at the end, where the probes score, and at the start."""
    if length <= KEPT_WINDOW:
        return [0]
    return [length - KEPT_WINDOW, 0]


def windows_of(
    model: Inspectable,
    batch: Batch,
    heads: Sequence[Head],
    hooks: Sequence[Hook] = (),
    starts: Sequence[int] = (),
) -> Patterns:
    """The heads' attention within each window of each sequence, a sequence at a time."""
    spans = [slice(start, start + KEPT_WINDOW) for start in starts or window_starts(batch.length)]
    sites = [Site("pattern", layer) for layer, _ in heads]
    windows = []
    for chunk in model.chunks(batch.tokens, sites, hooks):
        patterns = [chunk.activations[Site("pattern", layer)][:, head] for layer, head in heads]
        for row, span in product(range(len(chunk.logits)), spans):
            window = torch.stack([pattern[row, span, span] for pattern in patterns])
            windows.append(window.float().cpu())
    return torch.stack(windows)

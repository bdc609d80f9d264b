"""Attention patterns, kept for a few heads, sequences and checkpoints."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
from jaxtyping import Float
from torch import Tensor

from interp.analysis.effort import KEPT_WINDOW
from probes import Batch
from probes.behaviour import Transition
from probes.heads import HeadResult, InductionResult
from probes.models import Hook, Inspectable, Site

Patterns = Float[Tensor, "window head query key"]


@dataclass(frozen=True, eq=False)
class AttentionRecord:
    """`patterns` is by step; its one key is None for a single model."""

    batch: Batch
    heads: Sequence[tuple[int, int]]
    head_count: int
    patterns: Mapping[int | None, Patterns] = field(repr=False)
    transitions: Sequence[Transition] = ()

    @property
    def names(self) -> list[str]:
        return [f"{layer}.{head}" for layer, head in self.heads]


def window_starts(length: int) -> list[int]:
    """The end of the context, where the probes score, and then its beginning."""
    return [length - KEPT_WINDOW, 0] if length > KEPT_WINDOW else [0]


def windows_of(
    model: Inspectable,
    batch: Batch,
    heads: Sequence[tuple[int, int]],
    hooks: Sequence[Hook] = (),
    starts: Sequence[int] = (),
) -> Patterns:
    """Each sequence's windows in turn."""
    spans = [slice(start, start + KEPT_WINDOW) for start in starts or window_starts(batch.length)]
    windows = []
    for chunk in model.chunks(batch.tokens, [Site("pattern", layer) for layer, _ in heads], hooks):
        whole = [chunk.activations[Site("pattern", layer)][:, head] for layer, head in heads]
        windows += [
            torch.stack([pattern[row, span, span] for pattern in whole]).float().cpu()
            for row in range(len(chunk.logits))
            for span in spans
        ]
    return torch.stack(windows)


def top_heads(result: InductionResult, count: int) -> list[HeadResult]:
    """The best head and those of most effect, in the model's order."""
    ranked = sorted(result, key=lambda head: (head is not result.best, -head.effect, -head.order))
    return sorted(ranked[:count], key=lambda head: (head.layer, head.head))

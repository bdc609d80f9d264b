"""Windows of a sequence, their true matches, and their patterns as the viewer is sent them."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from interp.analysis import KEPT_WINDOW, AttentionRecord, Patterns, window_starts
from probes import Batch
from probes.core import context_ids

Heads: TypeAlias = Float[Tensor, "head query key"]

DARKEST = 3
"""A cell is fully dark only at this many times the uniform weight, so that uniform is pale."""

_FEWEST_LAGS = 12
_MOST_LAGS = 64
_NOTABLE_ATTENTION = 0.1


@dataclass(frozen=True, eq=False)
class Window:
    """A stretch of one sequence, whose attention is shown.

    `contexts` numbers what comes before each slot of the whole sequence; -1 if too little.
    `groups` names the group of each position, if the batch has groups.
    """

    start: int
    tokens: Int[Tensor, " position"]
    contexts: Int[np.ndarray, " slot"]
    order: int
    groups: tuple[str, ...] = ()

    @property
    def hidden_value(self) -> str:
        """What the source hides here, as in "lag 2"; empty if nothing."""
        if len(set(self.groups)) > 1:
            return f"{self.groups[-1]} at the end"
        return "".join(self.groups[:1])

    @property
    def positions(self) -> Int[np.ndarray, " position"]:
        return self.start + np.arange(len(self.tokens))

    @cached_property
    def _all_matches(self) -> Bool[np.ndarray, "query any_key"]:
        """A key is a true match if what precedes it is the query's own context."""
        queries = self.positions[:, None]
        keys = np.arange(self.positions[-1] + 1)
        own = self.contexts[queries + 1]
        return (self.contexts[keys] == own) & (own != -1) & (keys <= queries)

    @property
    def matches(self) -> Bool[np.ndarray, "query key"]:
        return self._all_matches[:, self.start :]

    def on_matches(self, heads: Heads) -> Float[Tensor, "head query"]:
        """The attention on true matches, as a share of that which falls within the window."""
        return (heads * torch.from_numpy(self.matches)).sum(-1) / heads.sum(-1).clamp(min=1e-30)

    def shades(self, heads: Heads) -> Heads:
        """Attention scaled by row, since over many keys it would be drawn nearly white."""
        least = torch.from_numpy(DARKEST / (self.positions[:, None] + 1)).clamp(max=1).float()
        return heads / heads.amax(-1, keepdim=True).maximum(least)

    def opening_query(self, heads: Heads | None) -> int:
        """The query that the viewer starts at: the most typical, and not the most flattering.

        It should have several matches, none so recent that any nearsighted head would find it.
        """
        counts = self.matches.sum(-1)
        if heads is None or not counts.any():
            return int(self.positions[-1])
        size = len(self.tokens)
        are_far = (counts > 0) & ~np.triu(self.matches, -self.order).any(-1)
        shares = self.on_matches(heads).numpy()
        error = np.abs(shares - shares[:, counts > 0].mean(1, keepdims=True)).sum(0)
        merits = [(are_far[q], min(counts[q], 2), 2 * q >= size, -error[q]) for q in range(size)]
        return self.start + merits.index(max(merits))

    def as_json(self, heads: Heads | None) -> dict[str, Any]:
        """The window as the viewer's JSON."""
        return {
            "start": self.start,
            "tokens": self.tokens.tolist(),
            # Key i is a true match for query n if before[i] equals after[n], and is not -1.
            # They are text, since JavaScript would round a long id.
            "before": list(map(str, self.contexts[self.positions])),
            "after": list(map(str, self.contexts[self.positions + 1])),
            "earlierMatches": self._all_matches[:, : self.start].sum(-1).tolist(),
            "opening": self.opening_query(heads),
            "groups": self.groups,
        }

    def patterns_json(self, heads: Heads) -> list[dict[str, Any]]:
        """For each head: the lower triangle of its shades, a byte each, and figures by row."""
        queries, keys = torch.tril_indices(*heads.shape[-2:])
        shades = (255 * self.shades(heads)).round().to(torch.uint8)[:, queries, keys].numpy()
        by_row = {
            "totals": heads.sum(-1),
            "peaks": heads.amax(-1),
            "onMatches": self.on_matches(heads),
        }
        return [
            {name: rows[head].double().round(decimals=6).tolist() for name, rows in by_row.items()}
            | {"weights": b64encode(shades[head].tobytes()).decode()}
            for head in range(len(heads))
        ]


def windows_in(batch: Batch, starts: Sequence[int] = ()) -> list[Window]:
    """Each sequence's windows in turn, as `windows_of` orders their patterns."""
    lags = range(1, (batch.order or 1) + 1)
    contexts = context_ids(batch.tokens.numpy(), batch.states, lags)
    return [
        Window(
            start, tokens[start : start + KEPT_WINDOW], ids, len(lags), _groups(batch, row, start)
        )
        for row, (tokens, ids) in enumerate(zip(batch.tokens, contexts, strict=True))
        for start in starts or window_starts(batch.length)
    ]


def _groups(batch: Batch, row: int, start: int) -> tuple[str, ...]:
    if batch.groups is None:
        return ()
    ids = batch.groups.ids[row, start : start + KEPT_WINDOW]
    return tuple(map(batch.groups.name_of, ids.tolist()))


def groups_json(record: AttentionRecord) -> dict[str, Any] | None:
    """The groups' names, and their mean attention by step, head, group and lag."""
    groups = record.batch.groups
    profiles = [each.profiles for each in record.glimpses.values() if each.profiles]
    if groups is None or not profiles:
        return None
    means = np.stack([each.attention[..., :_MOST_LAGS] for each in profiles]).swapaxes(1, 2)
    notable = np.flatnonzero(means[-1].max((0, 1)) >= _NOTABLE_ATTENTION)
    lags = max(_FEWEST_LAGS, notable.max(initial=0) + 2)
    return {
        "names": [groups.name_of(group) for group in profiles[-1].groups],
        "means": means[..., :lags].astype(float).round(3).tolist(),
    }


def windows_json(windows: Sequence[Window], patterns: Patterns) -> list[dict[str, Any]]:
    """The windows as the viewer's JSON."""
    return [window.as_json(heads) for window, heads in zip(windows, patterns, strict=True)]


def patterns_json(windows: Sequence[Window], patterns: Patterns) -> list[list[dict[str, Any]]]:
    """The patterns as the viewer's JSON, by window and head."""
    return [window.patterns_json(heads) for window, heads in zip(windows, patterns, strict=True)]

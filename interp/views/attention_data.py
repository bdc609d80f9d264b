"""What the attention viewer is sent: windows of patterns, a byte to a weight."""

from base64 import b64encode
from typing import Any

import torch

from interp.analysis import KEPT_WINDOW, Patterns, window_starts
from probes import Batch
from probes.core import context_ids


def describe_sequences(batch: Batch) -> list[dict[str, Any]]:
    """Key i is a true match for query n if `before[i]` equals `after[n]`, and is not -1."""
    lags = range(1, (batch.order or 1) + 1)
    contexts = context_ids(batch.tokens.numpy(), batch.states, lags)
    return [
        {
            "start": start,
            "tokens": tokens[start : start + KEPT_WINDOW].tolist(),
            # As text, since JavaScript would round a long id.
            "before": list(map(str, ids[:-1][start : start + KEPT_WINDOW])),
            "after": list(map(str, ids[1:][start : start + KEPT_WINDOW])),
        }
        for tokens, ids in zip(batch.tokens, contexts, strict=True)
        for start in window_starts(batch.length)
    ]


def packed(windows: Patterns) -> list[list[dict[str, Any]]]:
    """For each window and head: each row's sum, and its lower triangle over the row's largest."""
    queries, keys = torch.tril_indices(*windows.shape[-2:])
    scaled = (255 * by_row(windows)).round().to(torch.uint8)[..., queries, keys].numpy()
    totals = windows.sum(-1).double().round(decimals=4).tolist()
    return [
        [
            {"totals": total, "weights": b64encode(weights.tobytes()).decode()}
            for total, weights in zip(*window, strict=True)
        ]
        for window in zip(totals, scaled, strict=True)
    ]


def by_row(windows: Patterns) -> Patterns:
    """Spread over many keys, raw attention would be drawn nearly white."""
    return windows / windows.amax(-1, keepdim=True).clamp(min=1e-30)

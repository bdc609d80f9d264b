"""Attention whose pattern is planted at some lags, or forbidden there."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from interp.models.architecture import Architecture
from interp.models.lags import swap_keys_and_lags
from interp.models.quick_layers import Heads, Pattern, QuickAttention
from interp.models.relative import RelativeAttention

_MASKED = -1e9
"""Finite, so that an early query with no lag left to it still attends to the keys that it has."""


class _Clamped:
    """score = free * (the usual score) + lag_bias[lag]. A planted head is not free."""

    free: Float[Tensor, " head"]
    lag_bias: Float[Tensor, "head lag"]

    def calculate_attention_scores(self, q: Heads, k: Heads) -> Pattern:
        scores = super().calculate_attention_scores(q * self.free[:, None], k)  # type: ignore[misc]
        by_lag = self.lag_bias[None, :, None, : k.shape[1]].expand(-1, -1, q.shape[1], -1)
        return scores + swap_keys_and_lags(by_lag)


class ClampedAttention(_Clamped, QuickAttention):
    """The usual attention, with clamped heads."""


class ClampedRelativeAttention(_Clamped, RelativeAttention):
    """Attention with relative positions, with clamped heads."""


def set_clamps(attention: Any, arch: Architecture, layer: int) -> None:
    """Give a layer's attention the `free` and `lag_bias` that plant and forbid its lags."""
    cfg = attention.cfg
    free = torch.ones(cfg.n_heads, dtype=cfg.dtype)
    bias = torch.zeros(cfg.n_heads, cfg.n_ctx, dtype=cfg.dtype)
    for clamp in arch.clamps:
        own_layer, head = clamp.place
        if own_layer == layer and clamp in arch.plant:
            free[head] = 0
            bias[head] = _MASKED
            bias[head, list(clamp.lags)] = 0
        elif own_layer == layer:
            bias[head, list(clamp.lags)] = _MASKED
    attention.register_buffer("free", free, persistent=False)
    attention.register_buffer("lag_bias", bias, persistent=False)

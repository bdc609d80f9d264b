"""Attention with a learned vector for each lag, added to the keys and perhaps the values."""

from typing import Any

import einops
import torch
from torch import nn

from interp.models.lags import swap_keys_and_lags
from interp.models.quick_layers import Heads, Pattern, QuickAttention


class RelativeAttention(QuickAttention):
    """score = q[n] . (k[i] + W_rel_K[n - i]); with `values`, v[i] + W_rel_V[n - i] is moved."""

    def __init__(self, cfg: Any, attn_type: str, layer: int, values: bool) -> None:
        super().__init__(cfg, attn_type, layer)
        shape = (cfg.n_ctx, cfg.n_heads, cfg.d_head)
        self.W_rel_K = nn.Parameter(torch.zeros(shape, dtype=cfg.dtype))
        self.W_rel_V = nn.Parameter(torch.zeros_like(self.W_rel_K)) if values else None

    def calculate_attention_scores(self, q: Heads, k: Heads) -> Pattern:
        queries = einops.rearrange(q / self.attn_scale, "b q h d -> b h q d")
        by_key = queries @ einops.rearrange(k, "b k h d -> b h d k")
        count, keys = by_key.shape[-2:]
        furthest_first = queries @ einops.rearrange(self.W_rel_K[:keys].flip(0), "l h d -> h d l")
        # Read with a stride one short of a row, that is indexed by key; the future is masked later.
        skewed = furthest_first.flatten(-2)[..., count - 1 :].unfold(-1, keys, max(keys - 1, 1))
        return by_key.add_(skewed)

    def _average(self, v: Heads, pattern: Pattern) -> Heads:
        z = super()._average(v, pattern)
        if self.W_rel_V is None:
            return z
        by_lag = einops.rearrange(self.W_rel_V[: v.shape[1]], "lag h d -> h lag d")
        return z + (swap_keys_and_lags(pattern) @ by_lag).transpose(1, 2)

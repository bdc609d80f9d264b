"""TransformerLens's layers, with a shorter way for passes without gradients.

The results are the same but for rounding. Where a hook could see the difference, theirs runs.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from math import ceil
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from interp.models.lens import Attention, LayerNorm, TransformerBlock
from probes.models import has_hooks

Stream = Float[Tensor, "batch position d_model"]
Heads = Float[Tensor, "batch position head d_head"]
Pattern = Float[Tensor, "batch head query key"]

_QUERIES = 64
"""Blocks of queries stay in the cache, and skip most of the scores that the mask would hide."""


class QuickBlock(TransformerBlock):
    """A block that normalises its input once, and not for each of queries, keys and values."""

    def __init__(self, cfg: Any, layer: int) -> None:
        super().__init__(cfg, layer)
        use_quick_norms(self)

    def forward(self, resid_pre: Stream, *more: Any, **named: Any) -> Stream:
        cfg = self.cfg
        has_more_hooks = cfg.use_attn_in or cfg.use_split_qkv_input or cfg.use_hook_mlp_in
        if has_more_hooks or not _is_plain(resid_pre, more, named) or has_hooks(self.ln1):
            return super().forward(resid_pre, *more, **named)
        stream = self.hook_resid_pre(resid_pre)
        normalised = self.ln1(stream)
        written = self.attn(query_input=normalised, key_input=normalised, value_input=normalised)
        stream = stream + self.hook_attn_out(written)
        if not cfg.attn_only:
            stream = self.hook_resid_mid(stream)
            stream = stream + self.apply_mlp(self.ln2(stream))
        return self.hook_resid_post(stream)


class QuickAttention(Attention):
    """Attention without TransformerLens's five passes over the scores to mask them and find NaN."""

    shortcut: Callable[["QuickAttention", Heads, Heads, Heads], Heads] | None = None
    """From q, k and v to z, for when nothing needs the pattern. A report sets the compiled one."""

    def forward(
        self, query_input: Stream, key_input: Stream, value_input: Stream, *more: Any, **named: Any
    ) -> Stream:
        if not (_is_plain(query_input, more, named) and self._may_be_quick()):
            return super().forward(query_input, key_input, value_input, *more, **named)
        q, k, v = self.calculate_qkv_matrices(query_input, key_input, value_input)
        if self.cfg.positional_embedding_type == "rotary":
            q = self.hook_rot_q(self.apply_rotary(q))
            k = self.hook_rot_k(self.apply_rotary(k))
        if self.shortcut is None or has_hooks(self.hook_pattern):
            z = self.hook_z(self._attend_in_blocks(q, k, v))
        else:
            z = self.hook_z(self.shortcut(self, q, k, v))
        return self._write(z)

    def _write(self, z: Heads) -> Stream:
        return F.linear(z.flatten(2), self.W_O.flatten(0, 1).T, self.b_O)

    def _attend_in_blocks(self, q: Heads, k: Heads, v: Heads) -> Heads:
        length = q.shape[1]
        count = 1 if has_hooks(self.hook_pattern) else ceil(length / _QUERIES)
        blocks = []
        for start, end in pairwise(length * block // count for block in range(count + 1)):
            scores = self.calculate_attention_scores(q[:, start:end], k[:, :end])
            scores += self.apply_causal_mask(scores.new_zeros(1, 1, end - start, end), start)
            blocks.append(self._average(v[:, :end], self.hook_pattern(scores.softmax(-1))))
        return torch.cat(blocks, dim=1)

    def _may_be_quick(self) -> bool:
        cfg = self.cfg
        is_usual = cfg.attention_dir == "causal" and not (cfg.use_attn_result or cfg.clip_qkv)
        return is_usual and not has_hooks(self.hook_attn_scores)

    def calculate_z_scores(self, v: Heads, pattern: Pattern) -> Heads:
        return self.hook_z(self._average(v, pattern))

    def _average(self, v: Heads, pattern: Pattern) -> Heads:
        return (pattern.to(v.dtype) @ v.transpose(1, 2)).transpose(1, 2)


class QuickLayerNorm(LayerNorm):
    """Layer norm by torch's own kernel, unless a hook watches its steps."""

    def forward(self, x: Float[Tensor, "... d_model"]) -> Float[Tensor, "... d_model"]:
        is_watched = has_hooks(self.hook_scale) or has_hooks(self.hook_normalized)
        if is_watched or x.dtype != self.w.dtype or not _is_plain(x):
            return super().forward(x)
        return F.layer_norm(x, self.w.shape, self.w, self.b, self.eps)


def use_quick_norms(owner: nn.Module) -> None:
    """Replace the layer norms directly under a module with new, quick ones."""
    for name, part in list(owner.named_children()):
        if isinstance(part, LayerNorm):
            setattr(owner, name, QuickLayerNorm(part.cfg))


def _is_plain(x: Tensor, more: Sequence[Any] = (), named: Mapping[str, Any] = {}) -> bool:
    """No gradient, key-value cache or mask; and not half precision, which has steps in float32."""
    is_bare = all(each is None for each in (*more, *named.values()))
    return is_bare and not torch.is_grad_enabled() and x.dtype in (torch.float32, torch.float64)

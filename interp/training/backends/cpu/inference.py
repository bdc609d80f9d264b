"""The compiled attention alone, for the hooked model's passes without gradients."""

from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from interp.training.backends.cpu.attention import attend
from interp.training.backends.cpu.compiling import Matrix, borrowed, entry_point
from interp.training.backends.cpu.panels import workspace_shapes

Heads = Float[Tensor, "sequence position head d_head"]


def compiled_attention(attention: Any, q: Heads, k: Heads, v: Heads) -> Heads:
    """`z`, for one of our attention layers in float32."""
    count, length, heads, d_head = q.shape
    none = q.new_zeros(0, 0)
    q = q / float(attention.attn_scale)
    bias = none
    if hasattr(attention, "lag_bias"):
        q = q * attention.free[:, None]
        bias = attention.lag_bias[:, :length].flip(1)
    tables = (getattr(attention, f"W_rel_{kind}", None) for kind in "KV")
    relative = [none if each is None else each[:length].flatten(1).flip(0) for each in tables]
    z = q.new_empty(count, length, heads * d_head)
    qkv = torch.cat([q, k, v], dim=2).flatten(2)
    scratch = q.new_empty(length, 2 * heads), *map(q.new_zeros, workspace_shapes(length, d_head))
    matrices = z, qkv, *relative, bias, *scratch
    window = attention.cfg.window_size if attention.attn_type == "local" else length
    _attend_each(*(each.detach().contiguous().numpy() for each in matrices), min(window, length))
    return z.view(q.shape)


@entry_point
def _attend_each(
    z: Float[np.ndarray, "sequence position feature"],
    qkv: Float[np.ndarray, "sequence position feature"],
    rel_k: Matrix,
    rel_v: Matrix,
    lag_bias: Matrix,
    totals: Matrix,
    pair: Matrix,
    space: Matrix,
    window: int,
) -> None:
    tables, own = (borrowed(rel_k), borrowed(rel_v), borrowed(lag_bias)), borrowed(space)
    for row in range(len(z)):
        out, inputs = borrowed(z[row]), borrowed(qkv[row])
        attend(out, borrowed(totals), inputs, *tables, own[:0], borrowed(pair), own, window, 0, 1)

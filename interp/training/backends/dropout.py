"""Dropout as hooks, in the places where minGPT has it. A stored model has none."""

from collections.abc import Callable
from typing import Any

import einops
import torch
from jaxtyping import Float
from torch import Tensor

_SITES = ("blocks.0.hook_resid_pre", "attn.hook_pattern", "hook_attn_out", "hook_mlp_out")

Hooks = list[tuple[Any, Callable[..., Tensor]]]


def dropout_hooks(model: Any, rate: float, generator: torch.Generator) -> Hooks:
    """Hooks that drop from the embeddings, the patterns, and what each sublayer adds."""

    def factors(like: Float[Tensor, "..."]) -> Float[Tensor, "..."]:
        draws = torch.rand(like.shape, generator=generator, device=like.device)
        return draws.ge_(rate).to(like.dtype).div_(1 - rate)

    hooks: Hooks = [(lambda name: name.endswith(_SITES), lambda x, hook: x * factors(x))]
    for layer, block in enumerate(model.blocks):
        if hasattr(block.attn, "W_rel_K") and len(block.attn.W_Q):
            hooks += _on_relative_keys(block.attn, f"blocks.{layer}.attn", factors)
    return hooks


def _on_relative_keys(attention: Any, name: str, factors: Callable[[Tensor], Tensor]) -> Hooks:
    """Drop from the relative keys, for each query and key but batch-wide, as Edelman et al. do."""
    kept: dict[str, Tensor] = {}

    def keep(q: Float[Tensor, "batch query head d_head"], hook: Any) -> Tensor:
        kept["q"] = q
        if hasattr(attention, "free"):
            kept["q"] = q * attention.free[:, None]
        return q

    def perturb(scores: Float[Tensor, "batch head query key"], hook: Any) -> Tensor:
        positions = torch.arange(scores.shape[-1], device=scores.device)
        lags = (positions[:, None] - positions).clamp(min=0)
        vectors = torch.nn.functional.embedding(lags, attention.W_rel_K.flatten(1))
        vectors = vectors.unflatten(-1, attention.W_rel_K.shape[1:])
        change = vectors * (factors(vectors) - 1) / attention.attn_scale
        return scores + einops.einsum(kept["q"], change, "b q h d, q k h d -> b h q k")

    return [(f"{name}.hook_q", keep), (f"{name}.hook_attn_scores", perturb)]

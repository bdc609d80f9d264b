"""What the tuned path is compared with. Both have absolute positions, which is the cheaper kind."""

from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor, nn

from interp.models import lens
from interp.models.architecture import ModelSpec

Stream = Float[Tensor, "sequence position feature"]


def stock(model_spec: ModelSpec) -> Any:
    """An unmodified `HookedTransformer`."""
    shape = model_spec.architecture
    config = lens.HookedTransformerConfig(
        n_layers=shape.layers,
        d_model=shape.width,
        d_head=shape.width,
        n_ctx=model_spec.length,
        d_vocab=model_spec.states,
        attn_only=not shape.mlp,
        act_fn="relu",
        initializer_range=shape.init_std,
        device="cpu",
    )
    with lens.without_deprecation_warning():
        return lens.HookedTransformer(config)


class _Block(nn.Module):
    def __init__(self, width: int, mlp: bool) -> None:
        super().__init__()
        self.read = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.write = nn.Linear(width, width)
        layers = (
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            nn.ReLU(),
            nn.Linear(4 * width, width),
        )
        self.mlp = nn.Sequential(*layers) if mlp else None

    def forward(self, x: Stream) -> Stream:
        q, k, v = self.read(x)[:, None].chunk(3, dim=-1)
        x = x + self.write(F.scaled_dot_product_attention(q, k, v, is_causal=True)[:, 0])
        return x if self.mlp is None else x + self.mlp(x)


class Plain(nn.Module):
    """The same one-head model as one would write it in torch, with fused attention."""

    def __init__(self, model_spec: ModelSpec) -> None:
        super().__init__()
        shape = model_spec.architecture
        self.embed = nn.Embedding(model_spec.states, shape.width)
        self.positions = nn.Parameter(torch.randn(model_spec.length, shape.width))
        self.rest = nn.Sequential(
            *(_Block(shape.width, shape.mlp) for _ in range(shape.layers)),
            nn.LayerNorm(shape.width),
            nn.Linear(shape.width, model_spec.states),
        )

    def forward(self, tokens: Int[Tensor, "sequence position"]) -> Stream:
        return self.rest(self.embed(tokens) + self.positions)

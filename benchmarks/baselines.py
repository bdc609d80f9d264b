"""What the tuned path is compared with. Both have absolute positions, which is the cheaper kind."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from interp.models import lens
from interp.models.architecture import ModelSpec
from interp.training.backends.autograd import Stream
from probes.core import Tokens


def stock(model_spec: ModelSpec) -> Any:
    """An unmodified `HookedTransformer`."""
    arch = model_spec.architecture
    config = lens.HookedTransformerConfig(
        n_layers=arch.layers,
        d_model=arch.width,
        d_head=arch.width,
        n_ctx=model_spec.length,
        d_vocab=model_spec.states,
        attn_only=not arch.mlp,
        act_fn="relu",
        initializer_range=arch.init_std,
        device="cpu",
    )
    with lens.without_deprecation_warning():
        return lens.HookedTransformer(config)


class _Block(nn.Module):
    def __init__(self, width: int, mlp: bool) -> None:
        super().__init__()
        self.read = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.write = nn.Linear(width, width)
        layers = nn.Linear(width, 4 * width), nn.ReLU(), nn.Linear(4 * width, width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), *layers) if mlp else None

    def forward(self, x: Stream) -> Stream:
        q, k, v = self.read(x)[:, None].chunk(3, dim=-1)
        x = x + self.write(F.scaled_dot_product_attention(q, k, v, is_causal=True)[:, 0])
        return x if self.mlp is None else x + self.mlp(x)


class Plain(nn.Module):
    """The same one-head model as one would write it in torch, with fused attention."""

    def __init__(self, model_spec: ModelSpec) -> None:
        super().__init__()
        arch = model_spec.architecture
        self.embed = nn.Embedding(model_spec.states, arch.width)
        self.positions = nn.Parameter(torch.randn(model_spec.length, arch.width))
        self.rest = nn.Sequential(
            *(_Block(arch.width, arch.mlp) for _ in range(arch.layers)),
            nn.LayerNorm(arch.width),
            nn.Linear(arch.width, model_spec.states),
        )

    def forward(self, tokens: Tokens) -> Stream:
        return self.rest(self.embed(tokens) + self.positions)

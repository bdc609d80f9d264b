"""What the tuned path is compared with. Absolute positions are the cheaper kind."""

from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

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


class _FusedAttention(nn.Module):
    def forward(self, q: Stream, k: Stream, v: Stream) -> Stream:
        heads = q[:, None], k[:, None], v[:, None]
        return F.scaled_dot_product_attention(*heads, is_causal=True)[:, 0]


class RelativeAttention(nn.Module):
    """One head with relative keys, and values if asked, by Music Transformer's skewing.

    The tables have the longest lag first. Fused attention does not give the pattern, which relative
    values need, and on the CPU it has no gradient for a mask, which relative keys need.
    """

    def __init__(self, length: int, width: int, values: bool) -> None:
        super().__init__()
        self.keys = nn.Parameter(0.02 * torch.randn(length, width))
        self.values = nn.Parameter(0.02 * torch.randn(length, width)) if values else None
        self.future: Float[Tensor, "query key"] = torch.full((length, length), -torch.inf).triu(1)

    def forward(self, q: Stream, k: Stream, v: Stream) -> Stream:
        count, length, width = q.shape
        q = q * width**-0.5
        by_lag = q @ F.pad(self.keys, (0, 0, 1, 0)).T
        by_key = by_lag.view(count, length + 1, length)[:, 1:]
        pattern = torch.baddbmm(by_key + self.future, q, k.mT).softmax(-1)
        if self.values is None:
            return pattern @ v
        skewed = F.pad(pattern, (0, 0, 1, 0)).view(count, length, length + 1)
        return pattern @ v + skewed @ F.pad(self.values, (0, 0, 1, 0))


class _Block(nn.Module):
    def __init__(self, width: int, mlp: bool, attention: nn.Module) -> None:
        super().__init__()
        self.attention = attention
        self.read = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.write = nn.Linear(width, width)
        layers = nn.Linear(width, 4 * width), nn.ReLU(), nn.Linear(4 * width, width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), *layers) if mlp else None

    def forward(self, x: Stream) -> Stream:
        x = x + self.write(self.attention(*self.read(x).chunk(3, dim=-1)))
        return x if self.mlp is None else x + self.mlp(x)


class Plain(nn.Module):
    """The same one-head model as one would write it in torch.

    It has absolute positions and fused attention, or with `relative` the model's own positions.
    """

    def __init__(self, model_spec: ModelSpec, relative: bool = False) -> None:
        super().__init__()
        arch, length = model_spec.architecture, model_spec.length

        def attention() -> nn.Module:
            if relative:
                return RelativeAttention(length, arch.width, "values" in arch.positions)
            return _FusedAttention()

        self.embed = nn.Embedding(model_spec.states, arch.width)
        self.positions = 0 if relative else nn.Parameter(torch.randn(length, arch.width))
        self.rest = nn.Sequential(
            *(_Block(arch.width, arch.mlp, attention()) for _ in range(arch.layers)),
            nn.LayerNorm(arch.width),
            nn.Linear(arch.width, model_spec.states),
        )

    def forward(self, tokens: Tokens) -> Stream:
        return self.rest(self.embed(tokens) + self.positions)

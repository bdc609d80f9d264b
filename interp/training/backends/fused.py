"""The backend with torch's fused attention, for GPUs and wide models."""

import einops
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from interp.models.lags import swap_keys_and_lags
from interp.training.backends.autograd import AutogradBackend, Stream
from interp.training.backends.weights import FlatWeights, Packed, lag_bias, pack, rotary_tables
from probes.core import Tokens

Heads = Float[Tensor, "sequence head position d_head"]


class FusedBackend(AutogradBackend):
    """Autograd through `scaled_dot_product_attention`, which cannot express relative values."""

    def __init__(self, weights: FlatWeights) -> None:
        super().__init__(weights)
        model = weights.model
        self._arch = model.model_spec.architecture
        self._angles = {}
        if self._arch.positions == "rotary":
            device = weights.values.device
            for layer in range(self._arch.layers):
                self._angles[layer] = [table.to(device) for table in rotary_tables(model, layer)]

    def logits(self, tokens: Tokens) -> Stream:
        packed = pack(self._model, tokens.shape[1])

        def linear(name: str, x: Stream) -> Stream:
            return F.linear(x, packed[f"{name}.w"].T, packed[f"{name}.b"][0])

        def norm(name: str, x: Stream) -> Stream:
            if not self._arch.layer_norm:
                return x
            gain = packed[f"{name}.w"][0]
            return F.layer_norm(x, gain.shape, gain, packed[f"{name}.b"][0], self._model.cfg.eps)

        # A product, not a lookup: on a GPU a lookup's gradient is summed in no fixed order.
        table = packed["embed"]
        x = F.one_hot(tokens, len(table)).to(table.dtype) @ table + packed.get("positions", 0)
        activate = F.relu if self._arch.activation == "relu" else F.gelu
        for layer, heads in enumerate(self._arch.heads_by_layer):
            z = x[..., :0]
            if heads:
                z = self._attend(layer, linear(f"{layer}.qkv", norm(f"{layer}.ln1", x)), packed)
            x = x + linear(f"{layer}.mix", z)
            if self._arch.mlp:
                hidden = activate(linear(f"{layer}.up", norm(f"{layer}.ln2", x)))
                x = x + linear(f"{layer}.down", hidden)
        return linear("unembed", norm("ln_final", x))

    def _attend(self, layer: int, qkv: Stream, packed: Packed) -> Stream:
        heads = self._arch.heads_by_layer[layer]
        length = qkv.shape[1]
        q, k, v = einops.rearrange(qkv, "b t (three h d) -> three b h t d", three=3, h=heads)
        if self._angles:
            sin, cos = (table[:length] for table in self._angles[layer])
            q, k = (_rotated(each, sin, cos) for each in (q, k))
        by_lag = []
        if self._arch.relative:
            table = packed[f"{layer}.rel_K"].flip(0)
            by_lag.append(q @ einops.rearrange(table, "lag (h d) -> h d lag", h=heads))
        if (clamps := lag_bias(self._model, layer, length)) is not None:
            by_lag.append(clamps[None, :, None].expand(-1, -1, length, -1))
        bias = None
        if self._arch.window or by_lag:
            visible = torch.ones(length, length, dtype=torch.bool, device=q.device).tril()
            bias = visible = visible.triu(1 - (self._arch.window or length))
            if by_lag:
                scores = swap_keys_and_lags(sum(by_lag[1:], by_lag[0]))
                bias = scores.masked_fill(~visible, -torch.inf)
        z = F.scaled_dot_product_attention(q, k, v, bias, is_causal=bias is None, scale=1.0)
        return einops.rearrange(z, "b h t d -> b t (h d)")


def _rotated(
    x: Heads, sin: Float[Tensor, "position d_head"], cos: Float[Tensor, "position d_head"]
) -> Heads:
    first, second = x.chunk(2, dim=-1)
    return x * cos + torch.cat([-second, first], dim=-1) * sin

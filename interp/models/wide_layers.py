"""The quick layers for a converted language model, whose time goes on large matrix products."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from interp.models.lens import MLP
from interp.models.quick_layers import Heads, QuickAttention, QuickBlock, Stream, use_quick_norms
from probes.models import has_hooks, onednn_affine, suits_onednn

_ARCHITECTURES = ("GPT2LMHeadModel", "GPTNeoXForCausalLM")
"""GPT-2 and Pythia, which have no step that these layers leave out."""

_GELUS = {"gelu": "none", "gelu_new": "tanh"}
"""torch's name for each one's approximation."""


def use_wide_layers(model: Any) -> None:
    """Give a new `HookedTransformer` these layers, if they fit it. Set its weights afterwards."""
    cfg = model.cfg
    if cfg.original_architecture not in _ARCHITECTURES:
        return
    for layer, block in enumerate(model.blocks):
        if not cfg.parallel_attn_mlp:
            block = model.blocks[layer] = QuickBlock(cfg, layer)
        block.attn = WideAttention(cfg, block.attn.attn_type, layer)
        block.mlp = WideMLP(cfg)
        use_quick_norms(block)
    use_quick_norms(model)
    model.setup()


class WideAttention(QuickAttention):
    """Attention with oneDNN's products, and with torch's fused kernel if no pattern is read."""

    @staticmethod
    def shortcut(attention: QuickAttention, q: Heads, k: Heads, v: Heads) -> Heads:
        q, k, v = (each.transpose(1, 2) for each in (q, k, v))
        scale = 1 / float(attention.attn_scale)
        return F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=scale).transpose(1, 2)

    def calculate_qkv_matrices(self, *inputs: Tensor) -> tuple[Heads, ...]:
        if inputs[0].ndim > 3 or not suits_onednn(inputs[0]):
            return super().calculate_qkv_matrices(*inputs)

        def project(x: Stream, weight: Tensor, bias: Tensor) -> Heads:
            side_by_side = weight.transpose(0, 1).flatten(1)
            return onednn_affine(x, side_by_side, bias.flatten()).unflatten(-1, bias.shape)

        q = self.hook_q(project(inputs[0], self.W_Q, self.b_Q))
        k = self.hook_k(project(inputs[1], self.W_K, self.b_K))
        return q, k, self.hook_v(project(inputs[2], self.W_V, self.b_V))

    def _write(self, z: Heads) -> Stream:
        if not suits_onednn(z):
            return super()._write(z)
        return onednn_affine(z.flatten(2), self.W_O.flatten(0, 1), self.b_O)


class WideMLP(MLP):
    """An MLP with oneDNN's products, the first of which also applies the GELU."""

    def forward(self, x: Stream) -> Stream:
        gelu = _GELUS.get(self.cfg.act_fn)
        if gelu is None or has_hooks(self.hook_pre) or not suits_onednn(x):
            return super().forward(x)
        hidden = self.hook_post(onednn_affine(x, self.W_in, self.b_in, "gelu", gelu))
        return onednn_affine(hidden, self.W_out, self.b_out)

"""A model's weights as the backends take them: packed into plain matrices, or as one vector."""

from typing import Any, TypeAlias

import torch
from jaxtyping import Float
from torch import Tensor

from interp.training.selection import Selection

Packed: TypeAlias = dict[str, Float[Tensor, "row column"]]


def pack(model: Any, length: int) -> Packed:
    """The model as plain matrices, in which each cell is one weight times a constant.

    Tying and the binary embedding vanish here, as does the scale of the scores.
    A linear map or a norm called x is "x.w" and "x.b". Relative tables have the longest lag first.
    """
    packed = {"embed": model.embed.W_E}
    if model.model_spec.architecture.absolute:
        packed["positions"] = model.pos_embed.W_pos[:length]

    def add(name: str, weight: Tensor, bias: Tensor) -> None:
        packed[f"{name}.w"] = weight
        packed[f"{name}.b"] = bias[None]

    def add_norm(name: str, norm: Any) -> None:
        if hasattr(norm, "w"):
            add(name, norm.w[None], norm.b)

    for layer, block in enumerate(model.blocks):
        attn = block.attn
        if len(attn.W_Q):
            add_norm(f"{layer}.ln1", block.ln1)
            scale = 1 / float(attn.attn_scale)
            w_q = attn.W_Q * scale
            b_q = attn.b_Q * scale
            if hasattr(attn, "free"):
                w_q = w_q * attn.free[:, None, None]
                b_q = b_q * attn.free[:, None]
            weights = torch.cat([w_q, attn.W_K, attn.W_V]).transpose(0, 1).flatten(1)
            add(f"{layer}.qkv", weights, torch.cat([b_q, attn.b_K, attn.b_V]).flatten())
            for kind in "KV":
                if (table := getattr(attn, f"W_rel_{kind}", None)) is not None:
                    packed[f"{layer}.rel_{kind}"] = table[:length].flatten(1).flip(0)
        add(f"{layer}.mix", attn.W_O.flatten(0, 1), attn.b_O)
        if hasattr(block, "mlp"):
            add_norm(f"{layer}.ln2", block.ln2)
            add(f"{layer}.up", block.mlp.W_in, block.mlp.b_in)
            add(f"{layer}.down", block.mlp.W_out, block.mlp.b_out)
    add_norm("ln_final", getattr(model, "ln_final", None))
    add("unembed", model.unembed.W_U, model.unembed.b_U)
    return packed


def rotary_tables(model: Any, layer: int) -> tuple[Float[Tensor, "position d_head"], ...]:
    """Sines and cosines for the whole context; the model's own are filled in only on demand."""
    attn = model.blocks[layer].attn
    return attn.calculate_sin_cos_rotary(
        attn.cfg.rotary_dim, model.cfg.n_ctx, base=model.cfg.rotary_base, dtype=model.cfg.dtype
    )


def lag_bias(model: Any, layer: int, length: int) -> Float[Tensor, "head lag"] | None:
    """What a layer with clamped heads adds to its scores."""
    bias = getattr(model.blocks[layer].attn, "lag_bias", None)
    return None if bias is None else bias[:, :length]


class FlatWeights:
    """A model's weights and gradients as two vectors, of which its own tensors become views.

    Trained weights come first, so `values[:trained]` is what an optimiser updates. Frozen ones
    keep their place among those, with 0 in `moves` and `decays`: the layout is always that of a
    freshly built model, which the CPU backend and the resume file rely on.
    """

    def __init__(self, model: Any) -> None:
        self.model = model
        weights = sorted(model.parameters(), key=lambda weight: not weight.requires_grad)
        self.trained = sum(weight.numel() for weight in weights if weight.requires_grad)
        self.values = torch.cat([weight.detach().flatten() for weight in weights])
        self.gradient = torch.zeros_like(self.values)
        sizes = [weight.numel() for weight in weights]
        for weight, values, gradient in zip(
            weights, self.values.split(sizes), self.gradient.split(sizes), strict=True
        ):
            weight.data = values.view_as(weight)
            weight.grad = gradient.view_as(weight) if weight.requires_grad else None
        self.moments = self.values.new_zeros(2, self.trained)
        self.moves, self.decays = self.values.new_ones(2, self.trained)

    def select(self, frozen: Selection, decaying: Selection) -> None:
        """Set which entries an update moves, and which of those it decays."""
        names = [name for name, weight in self.model.named_parameters() if weight.requires_grad]
        self.moves.copy_(torch.cat([~frozen[name].flatten() for name in names]))
        self.decays.copy_(torch.cat([decaying[name].flatten() for name in names])).mul_(self.moves)

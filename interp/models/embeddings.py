"""Embeddings that TransformerLens lacks: tied ones, and the one-vector form of the theorems."""

from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from interp.models.lens import HookPoint


def _after_zeros(vector: Float[Tensor, "..."]) -> Float[Tensor, "2 ..."]:
    return torch.stack([torch.zeros_like(vector), vector])


class BinaryEmbed(nn.Module):
    """Token x embeds as x * e."""

    def __init__(self, cfg: Any) -> None:
        super().__init__()
        self.e = nn.Parameter(torch.zeros(cfg.d_model, dtype=cfg.dtype))

    @property
    def W_E(self) -> Float[Tensor, "2 d_model"]:
        return _after_zeros(self.e)

    def forward(self, tokens: Int[Tensor, "batch pos"]) -> Float[Tensor, "batch pos d_model"]:
        return self.W_E[tokens]


class DerivedUnembed(nn.Module):
    """An unembedding whose matrix is not a weight of its own.

    Tied, it is the embedding's transpose. In the binary form the logit of 0 is fixed at zero and
    that of 1 is a . z + b, where tied means a = e.
    """

    def __init__(self, cfg: Any, embed: nn.Module, tied: bool) -> None:
        super().__init__()
        # In a tuple, or the embedding's weights would be registered, and stored, twice.
        self._tied_to: tuple[Any, ...] = (embed,) if tied else ()
        self._binary = isinstance(embed, BinaryEmbed)
        if not tied:
            self.a = nn.Parameter(torch.zeros(cfg.d_model, dtype=cfg.dtype))
        self.b = nn.Parameter(torch.zeros(() if self._binary else cfg.d_vocab, dtype=cfg.dtype))
        self.hook_in = HookPoint()
        self.hook_out = HookPoint()

    @property
    def W_U(self) -> Float[Tensor, "d_model state"]:
        if self._tied_to:
            return self._tied_to[0].W_E.T
        return _after_zeros(self.a).T

    @property
    def b_U(self) -> Float[Tensor, " state"]:
        return _after_zeros(self.b) if self._binary else self.b

    def forward(
        self, residual: Float[Tensor, "batch pos d_model"]
    ) -> Float[Tensor, "batch pos state"]:
        return self.hook_out(self.hook_in(residual) @ self.W_U + self.b_U)

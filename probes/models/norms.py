"""A layer norm as a linear map and a scale, read from what it does and not from its attributes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import torch
from jaxtyping import Float
from torch import Tensor

from probes.models.logits import as_float64

_Vector: TypeAlias = Float[Tensor, " d_model"]

# Large enough for eps not to matter, and small enough to be squared in half precision.
_SIZE = 64.0


@dataclass(frozen=True)
class LinearNorm:
    """norm(x) = gain * centred(x) / scale(x) + norm(0). `eps` is None for no norm at all."""

    gain: _Vector
    is_centred: bool
    eps: float | None

    @classmethod
    def of(cls, norm: Callable[[Tensor], Tensor], zeros: _Vector, eps: float) -> "LinearNorm":
        """Measure a norm, whose gain may be stored as `w`, as `weight`, less 1, or not at all."""
        signs = 1 - 2 * (torch.arange(len(zeros)) % 2)
        inputs = _SIZE * torch.stack([0 * signs, signs, 2 * signs, torch.ones_like(signs)]).float()
        outputs = as_float64(norm(inputs[None].to(zeros)))[0]
        once, twice, constant = outputs[1:] - outputs[0]
        alternating = inputs[1].double()
        if (twice - once).norm() > once.norm() / 2:
            return cls(once / alternating, is_centred=False, eps=None)
        is_centred = bool(constant.norm() < once.norm() / 2)
        unit = cls(torch.ones_like(once), is_centred, eps)
        return cls(once * unit.scale(alternating) / unit.centred(alternating), is_centred, eps)

    def centred(self, values: Float[Tensor, "... d_model"]) -> Float[Tensor, "... d_model"]:
        return values - values.mean(-1, keepdim=True) if self.is_centred else values

    def scale(self, values: Float[Tensor, "... d_model"]) -> Float[Tensor, "... 1"]:
        if self.eps is None:
            return torch.ones_like(values[..., :1])
        return (self.centred(values).square().mean(-1, keepdim=True) + self.eps).sqrt()

"""Large matrix products by oneDNN. On AMD processors, torch's default takes twice as long."""

import torch
from jaxtyping import Float
from torch import Tensor

_FEWEST_WEIGHTS = 2**15
"""Below this, preparing a kernel for each new shape costs more than it saves."""


def suits_onednn(x: Tensor) -> bool:
    """Whether `onednn_affine` can take this input, here."""
    is_plain = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return is_plain and not torch.is_grad_enabled() and torch.backends.mkldnn.is_available()


def onednn_affine(
    x: Float[Tensor, "... input"],
    weight: Float[Tensor, "input output"],
    bias: Float[Tensor, " output"] | None = None,
    activation: str = "none",
    approximation: str = "",
) -> Float[Tensor, "... output"]:
    """`activation(x @ weight + bias)`, by the operation that `torch.compile` uses."""
    return torch.ops.mkldnn._linear_pointwise(x, weight.T, bias, activation, [], approximation)


def product(
    x: Float[Tensor, "... input"], weight: Float[Tensor, "input output"]
) -> Float[Tensor, "... output"]:
    """`x @ weight`, by whichever way is quicker."""
    if weight.numel() >= _FEWEST_WEIGHTS and suits_onednn(x) and suits_onednn(weight):
        return onednn_affine(x, weight)
    return x @ weight

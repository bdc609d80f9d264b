"""Which backend can train a model, and why not a faster one."""

from dataclasses import dataclass
from typing import Any, Literal

from interp.models import Architecture
from interp.training.backends.autograd import AutogradBackend
from interp.training.backends.fused import FusedBackend
from interp.training.backends.weights import FlatWeights

MAX_COMPILED_WIDTH = 128
"""Past this, a layer's weights no longer fit the cache, and torch's own products are faster."""


@dataclass(frozen=True)
class Backend:
    """`fallback` says what the tuned path lacks, if that is why it is not used."""

    name: Literal["cpu", "fused", "autograd"]
    fallback: str | None = None

    def open(self, weights: FlatWeights) -> Any:
        if self.name == "cpu":
            from interp.training.backends.cpu import CpuBackend

            return CpuBackend(weights)
        return FusedBackend(weights) if self.name == "fused" else AutogradBackend(weights)


def _autograd(lacks: str) -> Backend:
    return Backend(
        "autograd", f"The tuned path lacks {lacks}: training the hooked model, which is slower."
    )


def choose_backend(shape: Architecture, device_type: str, tuned: bool = True) -> Backend:
    if not tuned:
        return Backend("autograd")
    if shape.mlp and shape.activation == "gelu_new":
        return _autograd("gelu_new")
    lacks = None
    if device_type == "cpu":
        if shape.width > MAX_COMPILED_WIDTH:
            lacks = f"widths over {MAX_COMPILED_WIDTH}"
        elif shape.mlp and (shape.activation, shape.dtype) == ("gelu", "float64"):
            lacks = "GELU in float64"
        else:
            return Backend("cpu")
    if shape.positions == "relative-keys-values":
        return _autograd(f"relative values with {lacks or 'CUDA'}")
    return Backend(
        "fused", lacks and f"The tuned path lacks {lacks}: training with torch's fused attention."
    )

"""Which backend can train a model, and why not a faster one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace
from typing import Any, Literal

import torch
from torch import Tensor

from interp.models import Architecture, ModelSpec
from interp.training.backends.autograd import AutogradBackend
from interp.training.backends.fused import FusedBackend
from interp.training.backends.weights import FlatWeights
from probes.core import report_compile_failure, working

MAX_COMPILED_WIDTH = 128
"""Past this, a layer's weights no longer fit the cache, and torch's own products are faster."""


@dataclass(frozen=True)
class Backend:
    """A choice of backend. `fallback` tells the user why it is not a faster one."""

    name: Literal["cpu", "fused", "autograd"]
    fallback: str | None = None
    dropout: float = 0.0

    def open(
        self, weights: FlatWeights, length: int | None = None, batch: int | None = None
    ) -> Any:
        """Make the backend, for sequences of `length`: by default, the model's context."""
        if self.name == "cpu":
            try:
                from interp.training.backends.cpu import CpuBackend

                backend = CpuBackend(weights, length or weights.model.model_spec.length, batch)
                with working("compiling, on first use"):
                    backend.compile()
            # What numba and LLVM raise on a processor or a release that they cannot take varies.
            except Exception as error:
                report_compile_failure(error, "training the hooked model")
            else:
                return backend
        if self.name == "fused":
            return FusedBackend(weights)
        return AutogradBackend(weights, self.dropout)


def use_compiled_attention(model: Any) -> None:
    """Speed up a model's passes without gradients, if it is ours, in float32 and on the CPU."""
    is_ours = isinstance(getattr(model, "model_spec", None), ModelSpec)
    if is_ours and model.W_E.dtype == torch.float32 and model.W_E.is_cpu:
        for block in model.blocks:
            if len(block.attn.W_Q):
                block.attn.shortcut = _compiled_attention()


@cache
def _compiled_attention() -> Callable[..., Tensor] | None:
    plain = SimpleNamespace(attn_scale=1, attn_type="global")
    ones = torch.ones(1, 2, 1, 2).float()
    try:
        from interp.training.backends.cpu import compiled_attention

        with working("compiling, on first use"):
            compiled_attention(plain, ones, ones, ones)
    except Exception as error:
        report_compile_failure(error, "probing with torch's attention")
        return None
    return compiled_attention


def _autograd(lacks: str, dropout: float = 0.0) -> Backend:
    fallback = f"The tuned path lacks {lacks}: training the hooked model, which is slower."
    return Backend("autograd", fallback, dropout)


def choose_backend(
    arch: Architecture | None, device_type: str, tuned: bool = True, dropout: float = 0.0
) -> Backend:
    """The fastest backend that can train a model. `arch` is None if it is not one of ours."""
    if not tuned:
        return Backend("autograd", dropout=dropout)
    if arch is None:
        return _autograd("models that interp.build_model did not make", dropout)
    if dropout:
        return _autograd("dropout", dropout)
    if arch.mlp and arch.activation == "gelu_new":
        return _autograd("gelu_new")
    lacks = None
    if device_type == "cpu":
        if arch.width > MAX_COMPILED_WIDTH:
            lacks = f"widths over {MAX_COMPILED_WIDTH}"
        elif arch.mlp and (arch.activation, arch.dtype) == ("gelu", "float64"):
            lacks = "GELU in float64"
        else:
            return Backend("cpu")
    if arch.positions == "relative-keys-values":
        return _autograd(f"relative values with {lacks or 'CUDA'}")
    if lacks is None:
        return Backend("fused")
    return Backend("fused", f"The tuned path lacks {lacks}: training with torch's fused attention.")

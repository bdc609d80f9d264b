"""What the converters of all layouts share."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import einops
import torch
from torch import Tensor

from interp.importers.configs import Config, check_count
from interp.models import AnyModelSpec, Weights
from interp.support.settings import first_few
from probes import InputError
from probes.core import Note

NO_FULL_CONFIG = Note(
    "With no full config, attention is assumed to be causal, and the other options to be "
    "TransformerLens's defaults."
)
LENS_ACTIVATIONS = ("relu", "gelu", "gelu_new", "silu")
WINDOWS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48)
"""Enough to notice a window, but not to tell its size."""

IN_MEMORY = (
    "Build the model with its own code, load its weights, and pass it to the probes or to "
    "interp.report.build(model, source, length=...): any module from token ids to logits will do."
)
_GUESSED_CONTEXT = 128
_MOST_HEADS = 64


@dataclass(frozen=True)
class SourceHint:
    """What a config says of the source. `spec` is None for a fixed kernel that it does not give."""

    spec: str | None


@dataclass(frozen=True)
class Converted:
    model_spec: AnyModelSpec
    weights: Weights
    source: SourceHint | None = None


class StateDict:
    """A state dict from which each weight must be taken exactly once."""

    def __init__(self, weights: Weights) -> None:
        self._left = dict(weights)
        is_double = any(weight.dtype == torch.float64 for weight in weights.values())
        self.dtype = "float64" if is_double else "float32"

    def __contains__(self, name: str) -> bool:
        return name in self._left

    def layers(self, prefix: str) -> int:
        found = (re.match(rf"{re.escape(prefix)}(\d+)\.", name) for name in self._left)
        return len({match[1] for match in found if match})

    def shape(self, name: str, axes: int = 2) -> torch.Size:
        if name not in self._left:
            raise InputError(f"The weight {name} is missing.")
        if self._left[name].ndim != axes:
            raise InputError(f"{name} has shape {tuple(self._left[name].shape)}, not {axes} axes.")
        return self._left[name].shape

    def take(self, name: str, *shape: int) -> Tensor:
        if (found := tuple(self.shape(name, len(shape)))) != shape:
            raise InputError(f"{name} has shape {found}, where the other weights need {shape}.")
        return self._left.pop(name)

    def bias(self, name: str, size: int) -> Tensor:
        return self.take(name, size) if name in self._left else torch.zeros(size)

    def discard(self, pattern: str) -> None:
        self._left = {k: w for k, w in self._left.items() if not re.fullmatch(pattern, k)}

    def check_used_up(self) -> None:
        if self._left:
            raise InputError(left_over(self._left))


def left_over(names: Collection[str]) -> str:
    return (
        f"These weights are left over: {first_few(names)}. Without them the model would not be "
        f"the one that was trained. {IN_MEMORY}"
    )


def head_count(config: Config, keys: Sequence[str], width: int) -> int:
    """The libraries that share a layout have no default in common."""
    divisors = [count for count in range(1, min(width, _MOST_HEADS) + 1) if width % count == 0]
    heads = config.choose(keys, "the head count", divisors, has_default=False)
    check_heads(heads, width)
    return heads


def check_heads(heads: Any, width: int) -> None:
    check_count(heads, "the head count")
    if width % heads:
        raise InputError(f"The config has {heads} heads, which do not divide the width {width}.")


def weightless_norm(config: Config) -> Any:
    """TransformerLens's default has weights, so it is none of these."""
    kinds = (None, "LNPre", "RMSPre")
    return config.choose(("normalization_type",), "the norm", kinds, has_default=False)


def context_length(config: Config) -> int:
    """With rotary positions, the weights do not limit it."""
    length = config.assume(("n_ctx",), "the context length", _GUESSED_CONTEXT, ())
    check_count(length, "the context length")
    return length


def rotary_base(config: Config) -> Any:
    return config.assume(("rotary_base",), "the rotary base", 10_000, (100, 1000, 10**5, 10**6))


def norm(state: StateDict, theirs: str, ours: str, width: int) -> dict[str, Tensor]:
    return {
        f"{ours}.w": state.take(f"{theirs}.weight", width),
        f"{ours}.b": state.bias(f"{theirs}.bias", width),
    }


def mlp(state: StateDict, theirs: str, ours: str, width: int, inner: int) -> dict[str, Tensor]:
    return {
        f"{ours}.W_in": state.take(f"{theirs}.c_fc.weight", inner, width).T,
        f"{ours}.b_in": state.bias(f"{theirs}.c_fc.bias", inner),
        f"{ours}.W_out": state.take(f"{theirs}.c_proj.weight", width, inner).T,
        f"{ours}.b_out": state.bias(f"{theirs}.c_proj.bias", width),
    }


def attention(
    state: StateDict, theirs: str, ours: str, heads: int, inputs: Tensor, biases: Tensor
) -> dict[str, Tensor]:
    """`inputs` and `biases` have the queries, keys and values stacked, as [out, in]."""
    width = inputs.shape[1]
    by_head = einops.rearrange(inputs, "(kind h d) m -> kind h m d", kind=3, h=heads)
    output = state.take(f"{theirs}.c_proj.weight", width, width)
    return {
        **{f"{ours}.W_{kind}": weight for kind, weight in zip("QKV", by_head, strict=True)},
        **{f"{ours}.b_{k}": b for k, b in zip("QKV", biases.reshape(3, heads, -1), strict=True)},
        f"{ours}.W_O": einops.rearrange(output, "m (h d) -> h d m", h=heads),
        f"{ours}.b_O": state.bias(f"{theirs}.c_proj.bias", width),
    }

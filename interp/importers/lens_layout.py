"""TransformerLens's own state dicts. The weights need no change, but the config must be found."""

import re
from dataclasses import Field, fields
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from interp.importers import converting
from interp.importers.configs import Config
from interp.importers.converting import LENS_ACTIVATIONS, WINDOWS, Converted, StateDict
from interp.models import NEVER_STORED, LensSpec, Weights, json_value
from probes import InputError

MARKER = "embed.W_E"

_BUFFERS = re.compile(r".*\.attn\.(mask|IGNORE|rotary_sin|rotary_cos|alibi)")
# These change what is kept or how it is stored, never the logits.
_IRRELEVANT = {
    "dtype",
    "load_in_4bit",
    "quantization_method",
    "use_attn_in",
    "use_attn_result",
    "use_hook_mlp_in",
    "use_split_qkv_input",
}


def convert(weights: Weights, config: Config) -> Converted:
    """Find the config of a `HookedTransformer`'s state dict."""
    from interp.models.lens import HookedTransformerConfig

    state = StateDict(weights)
    sizes = _sizes(state)
    config.check_agrees(**sizes)
    given = {
        field.name: _setting(field, config)
        for field in fields(HookedTransformerConfig)
        if config.has(field.name) and field.init and field.name not in NEVER_STORED | _IRRELEVANT
    }
    inferred = _switches(state, config) | _positions(weights, config)
    inferred |= _window(weights, sizes["n_layers"], config)
    settings = inferred | given | sizes | {"dtype": state.dtype}
    parameters = {name: each for name, each in weights.items() if not _BUFFERS.fullmatch(name)}
    return Converted(LensSpec.parse({"config": settings}, "Its config"), parameters)


def _setting(field: Field[Any], config: Config) -> Any:
    if isinstance(field.default, int | float):
        return config.number(field.name)
    return json_value(config.get(field.name))


def _sizes(state: StateDict) -> dict[str, int]:
    sizes = {"n_layers": state.layers("blocks.")}
    sizes["d_vocab"], sizes["d_model"] = state.shape(MARKER)
    sizes["d_vocab_out"] = state.shape("unembed.W_U")[1]
    sizes["n_heads"], _, sizes["d_head"] = state.shape("blocks.0.attn.W_Q", 3)
    if "blocks.0.attn._W_K" in state:
        sizes["n_key_value_heads"] = state.shape("blocks.0.attn._W_K", 3)[0]
    if "blocks.0.mlp.W_in" in state:
        sizes["d_mlp"] = state.shape("blocks.0.mlp.W_in")[1]
    if "pos_embed.W_pos" in state:
        sizes["n_ctx"] = state.shape("pos_embed.W_pos")[0]
    return sizes


def _switches(state: StateDict, config: Config) -> dict[str, Any]:
    has_mlp = "blocks.0.mlp.W_in" in state
    found: dict[str, Any] = {
        "attn_only": not has_mlp,
        "gated_mlp": "blocks.0.mlp.W_gate" in state,
        "post_embedding_ln": "embed.ln.w" in state,
        "final_rms": "blocks.0.ln1.b" in state and "ln_final.b" not in state,
    }
    if "blocks.0.ln1.w" in state:
        found["normalization_type"] = "LN" if "blocks.0.ln1.b" in state else "RMS"
    else:
        found["normalization_type"] = converting.weightless_norm(config)
    if "blocks.0.mlp.ln.w" in state:
        found["act_fn"] = "solu_ln"
    elif has_mlp:
        found["act_fn"] = config.choose(("act_fn",), "the activation", LENS_ACTIVATIONS)
    # These keep TransformerLens's defaults, and are only recorded as unknown.
    config.assume(("use_attn_scale",), "the scaling of attention", True, (False,))
    if has_mlp:
        config.assume(("parallel_attn_mlp",), "parallel sublayers", False, (True,))
    converting.note_lens_defaults(config)
    return found


def _positions(weights: Weights, config: Config) -> dict[str, Any]:
    key = "positional_embedding_type"
    if "pos_embed.W_pos" in weights:
        kinds = ("standard", "shortformer", "alibi")
        return {key: config.choose((key,), "the position type", kinds)}
    sines = _buffer(weights, "blocks.0.attn.rotary_sin")
    mask = _buffer(weights, "blocks.0.attn.mask")
    found = {key: "rotary", "n_ctx": len(mask) or len(sines) or converting.context_length(config)}
    if sines.numel():
        found["rotary_dim"] = sines.shape[1]
    if len(sines) >= 2 and sines.shape[1] >= 4:
        return found | _rotary_settings(sines[1])
    # Too few sines to show the base, so it is recorded as unknown.
    converting.rotary_base(config)
    return found


def _rotary_settings(sines: Float[Tensor, " dim"]) -> dict[str, Any]:
    """The settings that position 1 shows: it turns by 1, base^(-2/dim) and so on, each twice."""
    adjacent = bool(sines[0] == sines[1])
    second_angle = sines[2 if adjacent else 1].double().asin()
    base = float(second_angle ** (-len(sines) / 2))
    if not 0 < base < float("inf"):
        raise InputError("Its rotary_sin is not a table of rotary positions.")
    digits = 5 if sines.element_size() >= 4 else 2
    return {"rotary_adjacent_pairs": adjacent, "rotary_base": float(f"{base:.{digits}g}")}


def _window(weights: Weights, layers: int, config: Config) -> dict[str, Any]:
    """The attention window: from the full masks that older releases stored, or from the config."""
    masks = [_buffer(weights, f"blocks.{layer}.attn.mask") for layer in range(layers)]
    if not all(mask.numel() for mask in masks):
        if not config.has("use_local_attn"):
            config.assume(("window_size",), "the attention window", None, WINDOWS)
        if not config.get("window_size"):
            return {}
        return {"use_local_attn": True, "attn_types": ["local"] * layers}
    seen = [int(mask[-1].count_nonzero()) for mask in masks]
    kinds = ["local" if n < len(mask) else "global" for n, mask in zip(seen, masks, strict=True)]
    if "local" not in kinds:
        return {}
    return {"use_local_attn": True, "window_size": min(seen), "attn_types": kinds}


def _buffer(weights: Weights, name: str) -> Float[Tensor, "row column"]:
    """A stored matrix, or an empty one."""
    if name in weights and weights[name].ndim == 2:
        return weights[name]
    return torch.zeros(0, 0)

"""TransformerLens's own state dicts. The weights need no change, but the config must be found."""

import re
from dataclasses import Field, fields
from typing import Any

import torch

from interp.importers import converting
from interp.importers.configs import Config
from interp.importers.converting import (
    LENS_ACTIVATIONS,
    NO_FULL_CONFIG,
    WINDOWS,
    Converted,
    StateDict,
)
from interp.models import NEVER_STORED, LensSpec, Weights, plain
from probes import InputError

MARK = "embed.W_E"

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
    from interp.models.lens import HookedTransformerConfig

    state = StateDict(weights)
    sizes = _sizes(state)
    config.check_agrees(**sizes)
    given = {
        field.name: _setting(field, config)
        for field in fields(HookedTransformerConfig)
        if config.has(field.name) and field.init and field.name not in NEVER_STORED | _IRRELEVANT
    }
    shown = _switches(state, config) | _positions(weights, config) | _window(weights, config)
    settled = shown | given | sizes | {"dtype": state.dtype}
    model_spec = LensSpec.parse({"config": settled}, "Its config")
    return Converted(model_spec, {k: w for k, w in weights.items() if not _BUFFERS.fullmatch(k)})


def _setting(field: Field[Any], config: Config) -> Any:
    is_number = isinstance(field.default, int | float)
    return config.number(field.name) if is_number else plain(config.get(field.name))


def _sizes(state: StateDict) -> dict[str, int]:
    sizes = {"n_layers": state.layers("blocks.")}
    sizes["d_vocab"], sizes["d_model"] = state.shape(MARK)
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
    config.assume(("use_attn_scale",), "the scaling of attention", True, (False,))
    if has_mlp:
        config.assume(("parallel_attn_mlp",), "parallel sublayers", False, (True,))
    if not config.is_full:
        config.notes.append(NO_FULL_CONFIG)
    return found


def _positions(weights: Weights, config: Config) -> dict[str, Any]:
    key = "positional_embedding_type"
    if "pos_embed.W_pos" in weights:
        kinds = ("standard", "shortformer", "alibi")
        return {key: config.choose((key,), "the position type", kinds)}
    found: dict[str, Any] = {key: "rotary"}
    tables = (
        weights.get(f"blocks.0.attn.{name}", torch.zeros(0)) for name in ("rotary_sin", "mask")
    )
    sines, mask = (table if table.ndim == 2 else torch.zeros(0, 0) for table in tables)
    found["n_ctx"] = len(mask) or len(sines) or converting.context_length(config)
    if len(sines) < 2 or sines.shape[1] < 4:
        converting.rotary_base(config)
        return found | ({"rotary_dim": sines.shape[1]} if sines.numel() else {})
    # Position 1 turns by 1, base^(-2/dim) and so on; each angle stands twice.
    adjacent, dim = bool(sines[1, 0] == sines[1, 1]), sines.shape[1]
    base = float(sines[1, 2 if adjacent else 1].double().asin() ** (-dim / 2))
    digits = 5 if sines.element_size() >= 4 else 2
    if not 0 < base < float("inf"):
        raise InputError("Its rotary_sin is not a table of rotary positions.")
    rounded = float(f"{base:.{digits}g}")
    return found | {"rotary_dim": dim, "rotary_adjacent_pairs": adjacent, "rotary_base": rounded}


def _window(weights: Weights, config: Config) -> dict[str, Any]:
    """Older releases stored each layer's full mask, which shows a window."""
    layers = range(StateDict(weights).layers("blocks."))
    masks = [weights.get(f"blocks.{layer}.attn.mask", torch.zeros(0)) for layer in layers]
    if not all(mask.ndim == 2 and mask.numel() for mask in masks):
        if not config.has("use_local_attn"):
            config.assume(("window_size",), "the attention window", None, WINDOWS)
        windows = config.get("window_size")
        return {"use_local_attn": True, "attn_types": ["local"] * len(masks)} if windows else {}
    seen = [int(mask[-1].count_nonzero()) for mask in masks]
    kinds = ["local" if n < len(mask) else "global" for n, mask in zip(seen, masks, strict=True)]
    local = {"use_local_attn": True, "window_size": min(seen), "attn_types": kinds}
    return local if "local" in kinds else {}

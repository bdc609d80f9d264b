"""TransformerLens's native bridge, with which its release 4 builds small models."""

from copy import deepcopy
from typing import Any

import einops
import torch
from torch import Tensor

from interp.importers import converting
from interp.importers.configs import Config
from interp.importers.converting import (
    IN_MEMORY,
    LENS_ACTIVATIONS,
    NO_FULL_CONFIG,
    Converted,
    StateDict,
)
from interp.models import LensSpec, Weights
from probes import InputError

MARK = "blocks.0.attn.q.weight"

_NATIVE = "TransformerLensNative"
# A native model reads these, and ignores the rest of its config: a window, for one.
_HONOURED = ("eps", "attn_scores_soft_cap", "output_logits_soft_cap")


def convert(weights: Weights, config: Config) -> Converted:
    # A bridge over a transformers model has the same names, and computes something else.
    architecture = config.assume(("architecture",), "the architecture", _NATIVE, ()) or _NATIVE
    if architecture != _NATIVE or not all(f"blocks.0.attn.{k}.bias" in weights for k in "qkvo"):
        raise InputError(
            "It is a bridge over a transformers model, not a native one. Save that model with "
            "save_pretrained, and open the folder as hf:DIR."
        )
    state = StateDict(weights)
    # Saved from inside another module, a bridge has its MLPs' weights under two names.
    state.discard(r".*\.mlp\.fc_(in|out)\..*")
    settings = _settings(state, config)
    width, outputs = settings["d_model"], settings["d_vocab_out"]
    ours = {
        "embed.W_E": state.take("embed.weight", settings["d_vocab"], width),
        "unembed.W_U": state.take("unembed.weight", outputs, width).T,
        "unembed.b_U": state.bias("unembed.bias", outputs),
        **_norm(state, "ln_final"),
    }
    if "pos_embed.weight" in state:
        ours["pos_embed.W_pos"] = state.take("pos_embed.weight", settings["n_ctx"], width)
    for block in (f"blocks.{layer}" for layer in range(settings["n_layers"])):
        ours |= _norm(state, f"{block}.ln1") | _attention(state, f"{block}.attn", settings)
        if not settings["attn_only"]:
            ours |= _norm(state, f"{block}.ln2") | _mlp(state, f"{block}.mlp", settings)
    state.check_used_up()
    return Converted(LensSpec.parse({"config": settings}, "Its config"), ours)


def _settings(state: StateDict, config: Config) -> dict[str, Any]:
    (vocabulary, width), inner = state.shape("embed.weight"), state.shape(MARK)[0]
    heads = config.get("n_heads")
    if heads in (None, -1) and isinstance(d_head := config.get("d_head"), int) and d_head > 0:
        heads = max(inner // d_head, 1)
        converting.check_heads(heads, inner)
    else:
        heads = converting.head_count(config, ("n_heads",), inner)
    sizes = {"n_layers": state.layers("blocks."), "d_model": width, "d_head": inner // heads}
    sizes |= {"d_vocab": vocabulary, "d_vocab_out": state.shape("unembed.weight")[0]}
    config.check_agrees(**sizes)
    shared = state.shape("blocks.0.attn.k.weight")[0] // sizes["d_head"]
    settings: dict[str, Any] = {key: config.number(key) for key in _HONOURED if config.has(key)}
    settings["attention_dir"] = config.get("attention_dir") or "causal"
    settings |= sizes | {"n_heads": heads, "dtype": state.dtype}
    settings |= {"n_key_value_heads": None if shared == heads else shared}
    if config.get("use_attn_scale") is not False and (config.number("attn_scale") or 0) > 0:
        settings["attn_scale"] = config.number("attn_scale")
    if not config.is_full:
        config.notes.append(NO_FULL_CONFIG)
    return settings | _positions(state, config) | _sublayers(state, config)


def _positions(state: StateDict, config: Config) -> dict[str, Any]:
    key = "positional_embedding_type"
    if "pos_embed.weight" in state:
        kind = config.choose((key,), "the position type", ("standard", "shortformer"))
        return {key: str(kind).lower(), "n_ctx": state.shape("pos_embed.weight")[0]}
    if config.get("rope_scaling"):
        raise InputError(f"It has rope_scaling, which a HookedTransformer lacks. {IN_MEMORY}")
    return {
        key: "rotary",
        "n_ctx": converting.context_length(config),
        "rotary_base": converting.rotary_base(config),
        "rotary_dim": config.get("rotary_dim"),
        # Whatever its config says.
        "rotary_adjacent_pairs": True,
    }


def _sublayers(state: StateDict, config: Config) -> dict[str, Any]:
    found: dict[str, Any] = {"attn_only": "blocks.0.mlp.in.weight" not in state}
    if "blocks.0.ln1.weight" in state:
        found["normalization_type"] = "LN" if "blocks.0.ln1.bias" in state else "RMS"
        found["final_rms"] = "ln_final.bias" not in state
    else:
        kind = converting.weightless_norm(config)
        found["normalization_type"] = {"LNPRE": "LNPre", "RMSPRE": "RMSPre"}.get(
            str(kind).upper(), kind
        )
        found["final_rms"] = bool(config.get("final_rms"))
    if found["attn_only"]:
        return found
    is_gated = "blocks.0.mlp.gate.weight" in state
    activation = "solu_ln" if "blocks.0.mlp.ln.weight" in state else None
    activation = activation or config.choose(("act_fn",), "the activation", LENS_ACTIVATIONS)
    activation = str(activation or ("silu" if is_gated else "gelu")).lower()
    return found | {
        "d_mlp": state.shape("blocks.0.mlp.in.weight")[0],
        "gated_mlp": is_gated,
        "act_fn": "silu" if activation == "swish" else activation,
    }


def _norm(state: StateDict, name: str) -> dict[str, Tensor]:
    return {
        f"{name}.{ours}": state.take(f"{name}.{theirs}", *state.shape(f"{name}.{theirs}", 1))
        for theirs, ours in (("weight", "w"), ("bias", "b"))
        if f"{name}.{theirs}" in state
    }


def _attention(state: StateDict, name: str, settings: dict[str, Any]) -> dict[str, Tensor]:
    width, heads, d_head = settings["d_model"], settings["n_heads"], settings["d_head"]
    output = state.take(f"{name}.o.weight", width, heads * d_head)
    ours = {
        f"{name}.W_O": einops.rearrange(output, "m (h d) -> h d m", h=heads),
        f"{name}.b_O": state.bias(f"{name}.o.bias", width),
    }
    for kind in "qkv":
        shared = None if kind == "q" else settings["n_key_value_heads"]
        count, prefix = shared or heads, f"{name}.{'_' if shared else ''}"
        weight = state.take(f"{name}.{kind}.weight", count * d_head, width)
        bias = state.bias(f"{name}.{kind}.bias", count * d_head)
        ours[f"{prefix}W_{kind.upper()}"] = einops.rearrange(weight, "(h d) m -> h m d", h=count)
        ours[f"{prefix}b_{kind.upper()}"] = bias.reshape(count, d_head)
    return ours


def _mlp(state: StateDict, name: str, settings: dict[str, Any]) -> dict[str, Tensor]:
    width, inner = settings["d_model"], settings["d_mlp"]
    ours = {
        f"{name}.W_in": state.take(f"{name}.in.weight", inner, width).T,
        f"{name}.b_in": state.bias(f"{name}.in.bias", inner),
        f"{name}.W_out": state.take(f"{name}.out.weight", width, inner).T,
        f"{name}.b_out": state.bias(f"{name}.out.bias", width),
    }
    if settings["gated_mlp"]:
        ours[f"{name}.W_gate"] = state.take(f"{name}.gate.weight", inner, width).T
    return ours | _norm(state, f"{name}.ln")


def is_native_bridge(model: Any) -> bool:
    return getattr(getattr(model, "cfg", None), "architecture", None) == _NATIVE


def from_bridge(bridge: Any) -> Converted:
    """The model spec and the weights of the `HookedTransformer` that computes the same."""
    found = convert(bridge.state_dict(), Config([vars(bridge.cfg)]))
    copies = {
        name: w.detach().to("cpu", copy=True).contiguous() for name, w in found.weights.items()
    }
    return Converted(found.model_spec, copies)


def rebuilt_bridge(bridge: Any) -> Any:
    """A new bridge with the same config and weights, and so without hooks or other changes."""
    with torch.random.fork_rng(devices=[]):
        fresh = type(bridge).boot_native(deepcopy(bridge.cfg))
    fresh.load_state_dict(bridge.state_dict())
    return fresh

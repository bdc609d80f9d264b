"""The code of Statistical Induction Heads: relative keys, and one head after the first layer."""

import re

import torch

from interp.importers import converting
from interp.importers.configs import Config
from interp.importers.converting import Converted, StateDict
from interp.models import ModelSpec, Weights

MARKER = "layers.0.wpe.weight"

_BUFFERS = re.compile(r"layers\.\d+\.(bias|pos)")


def convert(weights: Weights, config: Config) -> Converted:
    """Convert a state dict of this code to one of our models."""
    state = StateDict(weights)
    state.discard(_BUFFERS)
    states, width = state.shape("wte.weight")
    layers = state.layers("layers.")
    # The last row of a table of lags is padding.
    length = state.shape(MARKER)[0] - 1
    config.check_agrees(n_layer=layers, n_embd=width)
    first = converting.head_count(config, ("n_head", "n_heads"), width)
    heads = [first] + [1] * (layers - 1)
    inner = None
    if "layers.0.mlp.c_fc.weight" in state:
        inner = state.shape("layers.0.mlp.c_fc.weight")[0]
    ours = {
        "embed.W_E": state.take("wte.weight", states, width),
        **converting.linear(state, "lm_head", "unembed", "U", width, states),
        **converting.norm(state, "ln_f", "ln_final", width),
    }
    for layer, count in enumerate(heads):
        theirs = f"layers.{layer}"
        block = f"blocks.{layer}"
        qkv = torch.cat([state.take(f"{theirs}.{kind}.weight", width, width) for kind in "QKV"])
        biases = torch.zeros(3 * width)
        by_lag = state.take(f"{theirs}.wpe.weight", length + 1, width)[:length]
        ours |= converting.attention(state, theirs, f"{block}.attn", count, qkv, biases)
        ours |= converting.norm(state, f"{theirs}.ln", f"{block}.ln1", width)
        ours[f"{block}.attn.W_rel_K"] = by_lag.reshape(length, count, width // count)
        if inner is not None:
            ours |= converting.norm(state, f"{theirs}.ln_2", f"{block}.ln2", width)
            ours |= converting.mlp(state, f"{theirs}.mlp", f"{block}.mlp", width, inner)
    state.check_used_up()
    architecture = {
        "layers": layers,
        "heads": heads,
        "width": width,
        "positions": "relative-keys",
        "mlp": inner is not None,
        "mlp_width": inner,
        "dtype": state.dtype,
    }
    described = {"architecture": architecture, "states": states, "length": length}
    return Converted(ModelSpec.parse(described, "Its model"), ours)

"""nanoGPT, minGPT, and the code of Attention with Markov and Constant Depth."""

from typing import Any

import torch
from torch import Tensor

from interp.importers import converting
from interp.importers.configs import Config
from interp.importers.converting import IN_MEMORY, WINDOWS, Converted, SourceHint, StateDict
from interp.models import ModelSpec, Weights
from probes import InputError

MARK = "transformer.wte.weight"


_MINGPT_HEADS = {
    "gpt-nano": 3,
    "gpt-micro": 4,
    "gpt-mini": 6,
    "gopher-44m": 16,
    "openai-gpt": 12,
    "gpt2": 12,
    "gpt2-medium": 16,
    "gpt2-large": 20,
    "gpt2-xl": 25,
}


def refuse_other_variants(weights: Weights) -> None:
    """The papers' code has variants that no `HookedTransformer` can express."""
    if any(".attn.embk" in name or ".attn.embv" in name for name in weights):
        variant = "has attn.embk: it is the relative-position variant (Markov-RPE)"
    elif MARK in weights and not any(n in ("b", "lm_head.weight") or ".mlp." in n for n in weights):
        variant = "has no MLP and no lm_head: it is the attention-only variant (Markov-LLM-AO)"
    elif {"wte.weight", "wpe.weight", "mlp.c_fc.weight"} <= weights.keys():
        variant = "has an MLP and no attention: it is the MLP-only variant (Markov-MLP)"
    elif weights.keys() == {"e", "w", "b"}:
        variant = "has only e, w and b: it is the three-scalar variant (Markov-Fixed)"
    else:
        return
    raise InputError(f"It {variant} of the papers' code, which is not converted. {IN_MEMORY}")


def convert(weights: Weights, config: Config) -> Converted:
    state = StateDict(weights)
    state.discard(r"alpha|w|transformer\.h\.\d+\.attn\.(masked_)?bias")
    length, width = state.shape("transformer.wpe.weight")
    if state.shape("transformer.h.0.attn.c_attn.weight") == (width, 3 * width):
        raise InputError(
            "Its weights are [in, out], as in transformers. Open its folder as hf:DIR."
        )
    layers = state.layers("transformer.h.")
    config.check_agrees(n_layer=layers, n_embd=width)
    # minGPT writes its config before a named size fills in the head count.
    named = None if config.get("n_head", "n_heads") else str(config.get("model_type"))
    heads = _MINGPT_HEADS.get(named or "")
    heads = heads or converting.head_count(config, ("n_head", "n_heads"), width)
    converting.check_heads(heads, width)
    states, shape, ours = _ends(state, width)
    ours["pos_embed.W_pos"] = state.take("transformer.wpe.weight", length, width)
    shape |= _options(state, config, is_binary=shape.get("embedding") == "binary")
    shape |= {"layers": layers, "width": width, "heads": heads}
    shape["biases"] = any(name.endswith(("c_proj.bias", "ln_f.bias")) for name in weights)
    for layer in range(layers):
        ours |= _block(state, layer, shape)
    if shape["layer_norm"]:
        ours |= converting.norm(state, "transformer.ln_f", "ln_final", width)
    state.check_used_up()
    described = {"architecture": shape, "states": states, "length": length}
    return Converted(ModelSpec.parse(described, "Its model"), ours, _source(config, states))


def _ends(state: StateDict, width: int) -> tuple[int, dict[str, Any], dict[str, Tensor]]:
    """The embedding and the unembedding. Tying is kept, as it changes the loss landscape."""
    if state.shape(MARK) == (width, 1):
        ours = {"embed.e": state.take(MARK, width, 1)[:, 0]}
        if tied := "b" in state:
            ours["unembed.b"] = state.take("b", 1)[0]
        else:
            ours["unembed.a"] = state.take("lm_head.weight", 1, width)[0]
            ours["unembed.b"] = state.bias("lm_head.bias", 1)[0]
        return 2, {"embedding": "binary", "tied": tied}, ours
    states = state.shape(MARK)[0]
    ours = {"embed.W_E": state.take(MARK, states, width)}
    output, bias = state.take("lm_head.weight", states, width), state.bias("lm_head.bias", states)
    tied = torch.equal(output, ours["embed.W_E"])
    ours |= {"unembed.b": bias} if tied else {"unembed.W_U": output.T, "unembed.b_U": bias}
    return states, {"tied": tied}, ours


def _options(state: StateDict, config: Config, is_binary: bool) -> dict[str, Any]:
    has_norm = "transformer.h.0.ln_1.weight" in state
    shape: dict[str, Any] = {"layer_norm": has_norm, "mlp": False, "dtype": state.dtype}
    if "transformer.h.0.mlp.c_fc.weight" in state:
        shape |= {
            "mlp": True,
            "mlp_width": state.shape("transformer.h.0.mlp.c_fc.weight")[0],
            "activation": _activation(config, has_norm, is_binary),
        }
    if not config.has("memory", "block_size", "sequence_length"):
        config.assume(("memory",), "the attention window", None, [size - 1 for size in WINDOWS])
    memory = config.get("memory")
    if not isinstance(memory, int | None):
        raise InputError(f"In the config, memory must be a whole number, not {memory!r}.")
    return shape | {"window": None if memory is None or memory < 0 else memory + 1}


def _activation(config: Config, has_norm: bool, is_binary: bool) -> Any:
    keys, usual = ("activation", "act_fn"), "gelu" if has_norm else "relu"
    # Only minGPT has these settings.
    if config.has("attn_pdrop") or str(config.get("model_type")) in _MINGPT_HEADS:
        usual = "gelu_new"
    others = [each for each in ("gelu", "relu", "gelu_new") if each != usual]
    # Only the theory model of Attention with Markov has such weights, and its code fixes ReLU.
    if is_binary and not has_norm:
        return config.assume(keys, "the activation", usual, others)
    return config.choose(keys, "the activation", (usual, *others))


def _block(state: StateDict, layer: int, shape: dict[str, Any]) -> dict[str, Tensor]:
    theirs, block, width = f"transformer.h.{layer}", f"blocks.{layer}", shape["width"]
    inputs = state.take(f"{theirs}.attn.c_attn.weight", 3 * width, width)
    biases = state.bias(f"{theirs}.attn.c_attn.bias", 3 * width)
    ours = converting.attention(
        state, f"{theirs}.attn", f"{block}.attn", shape["heads"], inputs, biases
    )
    if shape["mlp"]:
        ours |= converting.mlp(state, f"{theirs}.mlp", f"{block}.mlp", width, shape["mlp_width"])
    for index in range(1, 2 + shape["mlp"]) if shape["layer_norm"] else ():
        ours |= converting.norm(state, f"{theirs}.ln_{index}", f"{block}.ln{index}", width)
    return ours


def _source(config: Config, states: int) -> SourceHint | None:
    """The papers' code keeps p and q among its arguments even when it does not use them."""
    p, q, order, chain = map(config.get, ("p", "q", "order", "chain"))
    # Only Markov-LLM-depth has n_minibatch. Elsewhere, "random" is one kernel for the whole run.
    is_depth = config.has("n_minibatch")
    if chain == "random" and is_depth and isinstance(order, int):
        return SourceHint(f"dirichlet:states={states},order={order}")
    if chain in ("random", "random-fixed") or (chain == "switch" and is_depth and order != 1):
        return SourceHint(None)
    if order in (None, 1) and chain in (None, "switch") and None not in (p, q):
        return SourceHint(
            f"binary:p={p},q={q}" if states == 2 else f"symmetric:states={states},p={p}"
        )
    return None

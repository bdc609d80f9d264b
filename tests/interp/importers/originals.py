"""Other code bases' weights, and forward passes on them that share nothing with the product."""

import torch
import torch.nn.functional as F

WIDTH, LENGTH = 12, 10


def _random(shapes, seed):
    generator = torch.Generator().manual_seed(seed)
    return {name: 0.3 * torch.randn(shape, generator=generator) for name, shape in shapes.items()}


def _linear(weights, name, x):
    return F.linear(x, weights[f"{name}.weight"], weights.get(f"{name}.bias"))


def _norm(weights, name, x):
    if f"{name}.weight" not in weights:
        return x
    return F.layer_norm(x, (WIDTH,), weights[f"{name}.weight"], weights.get(f"{name}.bias"))


def _attend(q, k, v, heads, memory=LENGTH, by_lag=None):
    """One query and one head at a time."""
    out, size = torch.zeros_like(v), WIDTH // heads
    for head in range(heads):
        own = slice(head * size, (head + 1) * size)
        for n in range(q.shape[1]):
            seen = torch.arange(max(0, n - memory), n + 1)
            keys = k[:, seen, own] + (0 if by_lag is None else by_lag[n - seen, own])
            chances = ((keys * q[:, n, None, own]).sum(-1) / size**0.5).softmax(-1)
            out[:, n, own] = (chances[..., None] * v[:, seen, own]).sum(1)
    return out


def nanogpt_weights(norm=True, bias=False, tied=True, binary=False, states=3, seed=0):
    shapes = {"transformer.wte.weight": (WIDTH, 1) if binary else (states, WIDTH)}
    shapes["transformer.wpe.weight"] = (LENGTH, WIDTH)
    block = {
        "attn.c_attn": (3 * WIDTH, WIDTH),
        "attn.c_proj": (WIDTH, WIDTH),
        "mlp.c_fc": (4 * WIDTH, WIDTH),
        "mlp.c_proj": (WIDTH, 4 * WIDTH),
    } | ({"ln_1": (WIDTH,), "ln_2": (WIDTH,)} if norm else {})
    parts = {f"h.{layer}.{name}": shape for layer in range(2) for name, shape in block.items()}
    for name, shape in (parts | ({"ln_f": (WIDTH,)} if norm else {})).items():
        shapes[f"transformer.{name}.weight"] = shape
        if bias:
            shapes[f"transformer.{name}.bias"] = shape[:1]
    outputs = 1 if binary else states
    head = {"lm_head.weight": (outputs, WIDTH), "lm_head.bias": (outputs,)}
    weights = _random(shapes | ({"b": (1,)} if binary and tied else head), seed)
    if binary:
        weights |= {"alpha": torch.ones(WIDTH, 1), "w": torch.ones(4 * WIDTH, 1)}
    elif tied:
        weights["lm_head.weight"] = weights["transformer.wte.weight"]
    return weights | {"transformer.h.0.attn.bias": torch.ones(1, 1, LENGTH, LENGTH).tril()}


def nanogpt_logits(weights, tokens, heads=1, memory=LENGTH, activate=F.gelu):
    weights = {name: weight.double() for name, weight in weights.items()}
    table = weights["transformer.wte.weight"]
    is_binary = table.shape[1] == 1
    x = tokens[..., None] * table[:, 0] if is_binary else table[tokens]
    x = x + weights["transformer.wpe.weight"][: tokens.shape[1]]
    for block in ("transformer.h.0", "transformer.h.1"):
        stacked = _linear(weights, f"{block}.attn.c_attn", _norm(weights, f"{block}.ln_1", x))
        x = x + _linear(
            weights, f"{block}.attn.c_proj", _attend(*stacked.chunk(3, -1), heads, memory)
        )
        inner = _linear(weights, f"{block}.mlp.c_fc", _norm(weights, f"{block}.ln_2", x))
        x = x + _linear(weights, f"{block}.mlp.c_proj", activate(inner))
    x = _norm(weights, "transformer.ln_f", x)
    logits = x @ table + weights["b"] if "b" in weights else _linear(weights, "lm_head", x)
    return F.pad(logits, (1, 0)) if is_binary else logits


def relative_weights(mlp):
    shapes = {"wte.weight": (3, WIDTH), "lm_head.weight": (3, WIDTH)}
    shapes |= {"ln_f.weight": (WIDTH,), "ln_f.bias": (WIDTH,)}
    block = {f"{name}.weight": (WIDTH, WIDTH) for name in ("Q", "K", "V", "c_proj")}
    block |= {"ln.weight": (WIDTH,), "ln.bias": (WIDTH,), "wpe.weight": (LENGTH + 1, WIDTH)}
    block |= {"bias": (1, 1, LENGTH, LENGTH), "pos": (LENGTH, LENGTH)}
    if mlp:
        block |= {"ln_2.weight": (WIDTH,), "ln_2.bias": (WIDTH,)}
        block |= {"mlp.c_fc.weight": (4 * WIDTH, WIDTH), "mlp.c_fc.bias": (4 * WIDTH,)}
        block |= {"mlp.c_proj.weight": (WIDTH, 4 * WIDTH), "mlp.c_proj.bias": (WIDTH,)}
    layers = {f"layers.{i}.{name}": shape for i in range(2) for name, shape in block.items()}
    return _random(shapes | layers, 0)


def relative_logits(weights, tokens, first_heads):
    weights = {name: weight.double() for name, weight in weights.items()}
    x = weights["wte.weight"][tokens]
    for block, heads in (("layers.0", first_heads), ("layers.1", 1)):
        read = _norm(weights, f"{block}.ln", x)
        q, k, v = (_linear(weights, f"{block}.{kind}", read) for kind in "QKV")
        moved = _attend(q, k, v, heads, by_lag=weights[f"{block}.wpe.weight"])
        x = x + _linear(weights, f"{block}.c_proj", moved)
        if f"{block}.ln_2.weight" in weights:
            inner = _linear(weights, f"{block}.mlp.c_fc", _norm(weights, f"{block}.ln_2", x))
            x = x + _linear(weights, f"{block}.mlp.c_proj", inner.relu())
    return _linear(weights, "lm_head", _norm(weights, "ln_f", x))


def tokens_of(states, length=LENGTH):
    return torch.randint(states, (5, length), generator=torch.Generator().manual_seed(1))


def assert_same_logits(model, tokens, expected):
    torch.testing.assert_close(model(tokens).double(), expected.double(), rtol=0, atol=1e-5)

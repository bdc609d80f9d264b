"""Small models trained as other people train them, with settings that their weights do not show."""

import random
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

import interp
from probes.core import Tokens

Stream = Float[Tensor, "sequence position width"]

SOURCES = (
    "binary:p=0.2,q=0.3",
    "chain:states=4,order=1,alpha=0.5",
    "chain:states=3,order=2,alpha=0.5",
    "chain:states=2,order=3,alpha=0.5",
    "chain:kernel=[[0.9,0.1],[0.2,0.8]],lags=[6]",
    "dirichlet:states=3",
    "iid:states=3",
    "mess3",
    "rrxor",
)
_WIDTH = 32
_ACTIVATIONS = {"relu": nn.ReLU(), "gelu": nn.GELU(), "gelu_new": nn.GELU("tanh")}


@dataclass(frozen=True)
class Trial:
    """A model to train: `trained` positions get a gradient, and `hidden` is not in its weights."""

    seed: int
    source: str
    is_nanogpt: bool
    layers: int
    context: int
    trained: int
    steps: int
    hidden: dict[str, Any]


def trial(seed: int) -> Trial:
    """Draw a trial's settings at random."""
    choose = random.Random(seed).choice
    is_nanogpt = choose((False, True))
    context = choose((12, 24, 32, 64))
    hidden: dict[str, Any]
    hidden = {"n_head": choose((1, 2, 4, 8)), "activation": choose(("gelu", "gelu", "relu"))}
    if not is_nanogpt:
        hidden = {
            "positional_embedding_type": choose(("standard", "standard", "shortformer", "rotary")),
            "normalization_type": choose(("LN", "LN", "LNPre", "RMSPre", None)),
            "act_fn": choose(("relu", "gelu", "silu")),
        }
    trained = choose((context, context - 1, max(context // choose((2, 4)), 8)))
    steps = choose((150, 600, 1500))
    return Trial(seed, choose(SOURCES), is_nanogpt, choose((1, 2)), context, trained, steps, hidden)


class _Block(nn.Module):
    def __init__(self, n_head: int, activation: str) -> None:
        super().__init__()
        self.heads = n_head
        self.activate = _ACTIVATIONS[activation]
        self.ln_1 = nn.LayerNorm(_WIDTH)
        self.ln_2 = nn.LayerNorm(_WIDTH)
        self.attn = nn.ModuleDict(
            {"c_attn": nn.Linear(_WIDTH, 3 * _WIDTH), "c_proj": nn.Linear(_WIDTH, _WIDTH)}
        )
        self.mlp = nn.ModuleDict(
            {"c_fc": nn.Linear(_WIDTH, 4 * _WIDTH), "c_proj": nn.Linear(4 * _WIDTH, _WIDTH)}
        )

    def forward(self, stream: Stream) -> Stream:
        stacked = self.attn["c_attn"](self.ln_1(stream)).unflatten(-1, (3, self.heads, -1))
        queries, keys, values = stacked.permute(2, 0, 3, 1, 4)
        moved = F.scaled_dot_product_attention(queries, keys, values, is_causal=True)
        stream = stream + self.attn["c_proj"](moved.transpose(1, 2).flatten(2))
        return stream + self.mlp["c_proj"](self.activate(self.mlp["c_fc"](self.ln_2(stream))))


class _Gpt(nn.Module):
    """With the names and the small first weights of nanoGPT."""

    def __init__(self, case: Trial, states: int) -> None:
        super().__init__()
        parts = {
            "wte": nn.Embedding(states, _WIDTH),
            "wpe": nn.Embedding(case.context, _WIDTH),
            "h": nn.Sequential(*(_Block(**case.hidden) for _ in range(case.layers))),
            "ln_f": nn.LayerNorm(_WIDTH),
        }
        self.transformer = nn.ModuleDict(parts)
        self.lm_head = nn.Linear(_WIDTH, states, bias=False)
        for weight in self.parameters():
            if weight.ndim == 2:
                nn.init.normal_(weight, std=0.02)

    def forward(self, tokens: Tokens) -> Float[Tensor, "sequence position state"]:
        parts = self.transformer
        positions = torch.arange(tokens.shape[1], device=tokens.device)
        stream = parts["wte"](tokens) + parts["wpe"](positions)
        return self.lm_head(parts["ln_f"](parts["h"](stream)))


def untrained(case: Trial) -> nn.Module:
    """The trial's model, as it starts."""
    from transformer_lens import HookedTransformer, HookedTransformerConfig

    torch.manual_seed(case.seed)
    states = interp.source(case.source).states
    if case.is_nanogpt:
        return _Gpt(case, states)
    sizes = {"n_layers": case.layers, "d_model": _WIDTH, "d_head": 16, "n_ctx": case.context}
    config = HookedTransformerConfig(d_vocab=states, device="cpu", **sizes, **case.hidden)
    return HookedTransformer(config)


def trained_weights(case: Trial, device: str) -> dict[str, Tensor]:
    """Train the trial's model at a constant rate, so that the last step leaves its noise."""
    model = untrained(case).to(device)
    data = interp.source(case.source).sample(8192, case.trained + 1, seed=5).tokens.to(device)
    optimiser = torch.optim.AdamW(model.parameters(), 3e-3)
    for _ in range(case.steps):
        tokens = data[torch.randint(len(data), (64,))]
        optimiser.zero_grad()
        F.cross_entropy(model(tokens[:, :-1]).mT, tokens[:, 1:]).backward()
        optimiser.step()
    return {name: weight.cpu() for name, weight in model.state_dict().items()}

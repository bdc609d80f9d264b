"""The minimal model of Edelman et al. (2024): v chooses a lag, and W says which tokens match."""

from functools import cache

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor, nn

from interp import sources
from probes.behaviour import distances, find_phases
from probes.core import Tokens

STATES = 2
LENGTH = 100
BATCH = 64
STEPS = 2000
RATE = 3e-3
SHARES = ("W on its diagonal", "v at lag 1")


class MinimalModel(nn.Module):
    """logit_n = sum over i <= n of e(x_i) * e(x_n)' W (sum over j <= i of v[i - j] e(x_j))."""

    def __init__(self, states: int, length: int) -> None:
        super().__init__()
        self.W = nn.Parameter(torch.full((states, states), 0.01))
        self.v = nn.Parameter(torch.full((length,), 0.01))

    def forward(self, tokens: Tokens) -> Float[Tensor, "sequence position state"]:
        one_hot = nn.functional.one_hot(tokens, len(self.W)).float()
        positions = torch.arange(tokens.shape[1])
        keys = self.v[positions[:, None] - positions].tril() @ one_hot
        memory = (keys[..., :, None] * one_hot[..., None, :]).cumsum(1)
        return ((one_hot @ self.W)[..., None] * memory).sum(-2)


@cache
def train_minimal(seed: int) -> tuple[pd.DataFrame, list[str]]:
    """Train the model once for each seed, and return its history and its phases."""
    source = sources.source("dirichlet", states=STATES)
    model = MinimalModel(STATES, LENGTH)
    # W and v share one rate, so that neither is favoured.
    optimiser = torch.optim.SGD(model.parameters(), lr=RATE)
    batch = source.sample(256, LENGTH, 1)
    rows = []
    kl = []
    steps = sorted({round(STEPS * (index / 80) ** 2) for index in range(81)})
    for step in range(STEPS + 1):
        if step in steps:
            with torch.no_grad():
                kl.append(distances(batch, model(batch.tokens).double().log_softmax(-1)))
                means = {name: values.mean() for name, values in kl[-1].items()}
                rows.append({"seed": seed, "step": step, **means, **_structure(model)})
        tokens = torch.from_numpy(source.sample_tokens(BATCH, LENGTH + 1, [seed, step, 1]))
        optimiser.zero_grad()
        logits = model(tokens[:, :-1])
        nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten()).backward()
        optimiser.step()
    return pd.DataFrame(rows), [phase.strategy for phase in find_phases(steps, kl)[0]]


def _structure(model: MinimalModel) -> dict[str, float]:
    """The share of each weight's squared norm that is where a bigram counter has it."""
    diagonal = float(model.W.diagonal().square().sum() / model.W.square().sum())
    lag_1 = float(model.v[1].square() / model.v.square().sum())
    return dict(zip(SHARES, (diagonal, lag_1), strict=True))

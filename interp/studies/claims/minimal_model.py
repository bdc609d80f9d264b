"""The minimal model of Edelman et al. (2024): v chooses a lag, and W says which tokens match."""

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor, nn

from interp import sources
from probes.behaviour import distances, find_phases
from probes.core import Tokens

STATES, LENGTH, BATCH, STEPS, RATE = 2, 100, 64, 2000, 3e-3


class MinimalModel(nn.Module):
    """logit_n = sum over i <= n of e(x_i) * e(x_n)' W (sum over j <= i of v[i - j] e(x_j))."""

    def __init__(self, states: int, length: int, start: float = 0.01) -> None:
        super().__init__()
        self.W = nn.Parameter(torch.full((states, states), start))
        self.v = nn.Parameter(torch.full((length,), start))

    def forward(self, tokens: Tokens) -> Float[Tensor, "sequence position state"]:
        one_hot = nn.functional.one_hot(tokens, len(self.W)).float()
        positions = torch.arange(tokens.shape[1])
        keys = self.v[positions[:, None] - positions].tril() @ one_hot
        memory = (keys[..., :, None] * one_hot[..., None, :]).cumsum(1)
        return ((one_hot @ self.W)[..., None] * memory).sum(-2)


def train_minimal(seed: int) -> tuple[pd.DataFrame, list[str]]:
    """The history, and the phases. W and v share one rate, so that neither is favoured."""
    source, model = sources.source("dirichlet", states=STATES), MinimalModel(STATES, LENGTH)
    optimiser = torch.optim.SGD(model.parameters(), lr=RATE)
    batch, rows, kl = source.sample(256, LENGTH, 1), [], []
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
    return {
        "W on its diagonal": float(model.W.diagonal().square().sum() / model.W.square().sum()),
        "v at lag 1": float(model.v[1].square() / model.v.square().sum()),
    }

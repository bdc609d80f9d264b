"""Predictors whose hidden machine is known."""

import numpy as np
import torch

import interp

FOUR_STATES = interp.source(
    "hmm",
    transition=np.full((4, 4), 0.05) + 0.8 * np.eye(4),
    emission=[
        [0.8, 0.1, 0.05, 0.05],
        [0.1, 0.8, 0.05, 0.05],
        [0.05, 0.05, 0.8, 0.1],
        [0.05, 0.05, 0.1, 0.8],
    ],
)
MERGED = interp.source(
    "hmm",
    transition=[[0.9, 0.05, 0.05], [0.1, 0.85, 0.05], [0.1, 0.05, 0.85]],
    emission=[[0.45, 0.45, 0.05, 0.05], [0.05, 0.05, 0.8, 0.1], [0.05, 0.05, 0.1, 0.8]],
)
"""The same, with its states 0 and 1 as one."""


def filter_of(spec, dtype=torch.float64):
    source = interp.source(spec)
    return lambda tokens: source.bayes_law(tokens).clamp(min=1e-30).log().to(dtype)


def with_errors(model, size):
    """As a trained model has: small, and different after each sequence."""

    def logits(tokens):
        phases = ((tokens + 1) * torch.arange(1, tokens.shape[1] + 1) ** 2.5).cumsum(1)
        own = model(tokens)
        return own + size * (phases[..., None] * torch.arange(1, own.shape[-1] + 1)).sin()

    return logits

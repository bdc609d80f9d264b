"""The two points in the theorems of Attention with Markov (Makkuva et al., 2025)."""

from math import log
from typing import Any

import torch

from interp import models
from interp.sources.fixed import Binary
from probes import InputError


def _blank(chain: Binary, length: int, tied: bool) -> Any:
    if not (0 < chain.p < 1 and 0 < chain.q < 1):
        raise InputError("Finite logits need p and q strictly between 0 and 1.")
    return models.build_model(
        2,
        length,
        layers=1,
        width=4,
        embedding="binary",
        tied=tied,
        layer_norm=False,
        biases=False,
        dtype="float64",
        init_std=0,
    )


def kernel(chain: Binary, length: int, tied: bool = True) -> Any:
    """Theorem 1: with attention off, the skip path and one neuron give the kernel exactly."""
    model = _blank(chain, length, tied)
    after_0 = log(chain.p / (1 - chain.p))
    after_1 = log((1 - chain.q) / chain.q)
    with torch.no_grad():
        model.embed.e[0] = 1
        if not tied:
            model.unembed.a[0] = 1
        model.blocks[0].mlp.W_in[0, 0] = 1
        # The skip path alone would add 1 to the logit; the neuron supplies the rest, of any sign.
        model.blocks[0].mlp.W_out[0, 0] = after_1 - after_0 - 1
        model.unembed.b.fill_(after_0)
    return model


def stationary(chain: Binary, length: int, tied: bool = True) -> Any:
    """Theorems 2 and 3: only the bias is set. For p + q > 1, a minimum if tied, else a saddle."""
    model = _blank(chain, length, tied)
    with torch.no_grad():
        model.unembed.b.fill_(log(chain.p / chain.q))
    return model

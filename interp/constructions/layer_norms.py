"""Giving a hand-built model layer norm.

Layer norm acts on the whole stream, so whichever feature is far the largest decides it. A reader
then sees that feature as a unit vector. If its length is constant, the norm is merely linear.
"""

from collections.abc import Mapping
from math import sqrt
from typing import Any

import torch

from interp import models

LARGE = 1e8
HUGE = 1e16
"""Each is so far above the last that, in float64, the last adds nothing to the norm."""


def with_layer_norm(
    plain: Any, embedding_norm: float, lengths: Mapping[tuple[int, str], float]
) -> Any:
    """The model with layer norm: each feature is a +/- pair, of mean 0, and its readers are scaled.

    The reader (layer, "attn" or "mlp") sees the stream at the length that `lengths` gives it. The
    first attention sees the embedding as it is, and any other the stream at length HUGE.
    """
    width = plain.cfg.d_model
    model_spec = plain.model_spec
    options = model_spec.architecture.model_dump() | {"width": 2 * width, "layer_norm": True}
    model = models.build_model(model_spec.states, model_spec.length, **options)
    divisors = {
        f"blocks.{layer}.{part}": own / sqrt(width) for (layer, part), own in lengths.items()
    }
    divisors["blocks.0.attn"] = sqrt(embedding_norm**2 / width + model.cfg.eps)
    weights = models.weights_of(model)
    for name, weight in models.weights_of(plain).items():
        owner, _, short = name.rpartition(".")
        if short in ("W_Q", "W_K", "W_V", "W_in", "W_U"):
            divisor = divisors.get(owner, HUGE / sqrt(width))
            weight = torch.cat([weight, -weight], dim=-2) * divisor / 2
        elif short in ("W_E", "W_pos", "W_O", "b_O", "W_out", "b_out"):
            weight = torch.cat([weight, -weight], dim=-1)
        weights[name] = weight
    models.set_weights(model, weights, "The construction")
    return model

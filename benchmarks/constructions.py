"""What the constructions need: width for many states, and bits for long contexts."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

import interp
import probes
from interp.constructions import assemble
from interp.constructions.compressed import random_codes
from probes.core import divergence

_WIDTHS = (8, 16, 32, 64, 128)
_SPARSE = ([1, 2], [1, 10], [1, 20], [1, 2, 3, 4], [2, 7, 13, 20])
_LENGTH = 128
_EXACT = 1e-3
_MOST_BITS = 53


def compressed_table() -> pd.DataFrame:
    """How near `compressed` comes to the bigram counter, by its states and its code width."""
    sizes = product((16, 64, 256), _WIDTHS)
    return pd.DataFrame(_compressed_row(states, width) for states, width in sizes if width < states)


def _compressed_row(states: int, width: int) -> dict[str, float]:
    model, source = assemble("compressed", states=states, code_width=width)
    batch = source.sample(32, _LENGTH, 1)
    gap = probes.strategy(model, batch).kl["bigram"].value
    uniform = probes.strategy(lambda tokens: torch.zeros(*tokens.shape, states), batch)
    codes = random_codes(states, width)
    return {
        "states": states,
        "code width": width,
        "KL, millinats": 1000 * gap,
        "share of the Bayes gain": 1 - gap / uniform.kl["bigram"].value,
        "largest overlap": np.abs(codes @ codes.T - np.eye(states)).max(),
        "sqrt(ln S / width)": np.sqrt(np.log(states) / width),
    }


def bits_table() -> pd.DataFrame:
    """The bits that `constant-depth` needs, by the lags that it matches."""
    orders = [list(range(1, order + 1)) for order in (1, 2, 3, 4, 6, 8, 10, 12)]
    wanted = dict.fromkeys(map(tuple, [*orders, *_SPARSE]))
    return pd.DataFrame({"lags": str(list(lags)), "bits": bits_needed(lags)} for lags in wanted)


def bits_needed(lags: Sequence[int]) -> int:
    """The fewest significant bits from which on the worst KL from the counter stays small."""
    spec = f"sparse:lags={list(lags)}"
    drawn = [interp.source(spec, alpha=alpha).sample(8, _LENGTH, 1).tokens for alpha in (1, 0.1)]
    batch = interp.source(spec).batch_of(torch.cat(drawn).numpy())
    assert batch.bayes_law is not None
    for bits in range(_MOST_BITS, 0, -1):
        model, _ = assemble("constant-depth", source=spec, length=_LENGTH)
        log_probs = _rounded_logits(model, batch.tokens, bits).log_softmax(-1)
        if not divergence(batch.bayes_law, log_probs).max() < _EXACT:
            return bits + 1
    return 1


@torch.no_grad()
def _rounded_logits(model: Any, tokens: Tensor, bits: int) -> Float[Tensor, "batch position state"]:
    """Every weight and activation is rounded. Sums within one product are not."""

    def rounded(values: Float[Tensor, "..."], hook: Any = None) -> Float[Tensor, "..."]:
        mantissa, exponent = torch.frexp(values)
        return torch.ldexp((mantissa * 2.0**bits).round() / 2.0**bits, exponent)

    for weight in model.parameters():
        weight.copy_(rounded(weight))
    return model.run_with_hooks(tokens, fwd_hooks=[(lambda name: True, rounded)])

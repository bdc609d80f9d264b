"""Checking, by running it, that a model predicts each token from those before it alone."""

from collections.abc import Callable

import numpy as np
import torch
from jaxtyping import Bool, Int
from torch import Tensor

from probes.core import InputError, LogProbs, Tokens

Forward = Callable[[Tokens], LogProbs]

_HALF_ROUNDING = 8 * torch.finfo(torch.bfloat16).eps


def check_repeatable(forward: Forward, tokens: Tokens, states: int, rounding: float) -> None:
    """Refuse a model that predicts a sequence differently when the rows beside it change."""
    rows = tokens[:1].repeat(3, 1)
    same_middle_row = _changed_from(torch.tensor([0, tokens.shape[1], 0]), rows, states)
    if _differ(forward(rows)[1], forward(same_middle_row)[1], rounding).any():
        raise InputError(
            "The model gave one sequence two different predictions. Either it is random (call "
            ".eval() on a network inside a function), it keeps a state between calls, or it mixes "
            "the sequences of a batch (torch's layers need batch_first=True)."
        )


def depends_on_row(forward: Forward, copies: Tokens, rounding: float) -> bool:
    """Whether copies of one sequence get other predictions than each other, or than it alone."""
    together = forward(copies)
    neighbours_differ = _differ(together[:-1], together[1:], rounding).any(1)
    # A function may hide half precision, which rounds a few rows, or another batch size, otherwise.
    far_from_alone = _differ(forward(copies[:1]), together, max(rounding, _HALF_ROUNDING))
    return bool(neighbours_differ.float().mean() > 0.5 or far_from_alone.any())


def check_causal(forward: Forward, tokens: Tokens, states: int, rounding: float) -> None:
    """Refuse a model whose predictions change with later tokens. Each row tests another cut."""
    count, length = tokens.shape
    if length < 2:
        return

    def seeded(rows: Tokens) -> LogProbs:
        # Every pass starts from the same state, so a hook that adds noise adds the same noise.
        with torch.random.fork_rng(devices=[]):
            return forward(rows)

    intact = seeded(tokens)

    def leaks(cuts: Int[Tensor, " sequence"]) -> Bool[Tensor, "sequence position"]:
        changed = seeded(_changed_from(cuts, tokens, states))
        return _differ(intact, changed, rounding) & (torch.arange(length) < cuts[:, None])

    cuts = torch.linspace(length - 1, 1, count).round().long()
    # A hook that averages over the batch passes on other rows' changes, so confirm with one cut.
    for cut in cuts[leaks(cuts).any(1)].tolist():
        positions = leaks(torch.full((count,), cut)).any(0).nonzero()
        if len(positions):
            raise InputError(
                f"The model is not causal: its prediction at position {int(positions[-1])} changes "
                f"with the tokens from position {cut} on, so it sees the future. Mask its "
                "attention, and use no bidirectional layer."
            )


def _changed_from(cuts: Int[Tensor, " sequence"], tokens: Tokens, states: int) -> Tokens:
    shifts = torch.from_numpy(np.random.default_rng(0).integers(1, states, tokens.shape))
    is_later = torch.arange(tokens.shape[1]) >= cuts[:, None]
    return torch.where(is_later, (tokens + shifts) % states, tokens)


def _differ(one: LogProbs, other: LogProbs, rounding: float) -> Bool[Tensor, "... position"]:
    return (one - other).abs().amax(-1) > rounding * one.abs().amax(-1)

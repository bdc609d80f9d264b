"""The two ends of the model, where rows meet token ids."""

import math

import numpy as np
from jaxtyping import Int

from interp.training.backends.cpu.compiling import Matrix, helper
from interp.training.backends.cpu.vectors import lanes, load, store

TokenIds = Int[np.ndarray, " position"]


@helper
def embed(out: Matrix, table: Matrix, positions: Matrix, tokens: TokenIds) -> None:
    """Each row of `out` is its token's embedding plus its position's, if those have rows."""
    for n in range(len(out)):
        for c in range(0, out.shape[1], lanes(out)):
            own = load(table, tokens[n], c)
            store(out, n, c, own + load(positions, n, c) if len(positions) else own)


@helper
def embed_backward(d_table: Matrix, d_positions: Matrix, d_out: Matrix, tokens: TokenIds) -> None:
    """The gradient of `embed`."""
    for n in range(len(d_out)):
        for c in range(0, d_out.shape[1], lanes(d_out)):
            gradient = load(d_out, n, c)
            store(d_table, tokens[n], c, load(d_table, tokens[n], c) + gradient)
            if len(d_positions):
                store(d_positions, n, c, load(d_positions, n, c) + gradient)


@helper
def cross_entropy(d_logits: Matrix, logits: Matrix, tokens: TokenIds) -> float:
    """The loss on each next token, summed over the positions."""
    loss, masses = 0.0, 1.0
    for n in range(len(logits)):
        top, mass = logits[n, 0], logits.dtype.type(0)
        for state in range(logits.shape[1]):
            top = max(top, logits[n, state])
        for state in range(logits.shape[1]):
            d_logits[n, state] = math.exp(logits[n, state] - top)
            mass += d_logits[n, state]
        for state in range(logits.shape[1]):
            d_logits[n, state] = d_logits[n, state] / mass - (state == tokens[n + 1])
        loss -= logits[n, tokens[n + 1]] - top
        # One logarithm serves many positions.
        masses *= mass
        if masses > 1e200:
            loss, masses = loss + math.log(masses), 1.0
    return loss + math.log(masses)


@helper
def rotate(qkv: Matrix, sin: Matrix, cos: Matrix, sign: float) -> None:
    """Turn the queries and keys by their positions' angles; with sign -1, turn them back."""
    half = sin.shape[1] // 2
    for n in range(len(qkv)):
        for start in range(0, 2 * qkv.shape[1] // 3, 2 * half):
            for j in range(half):
                first, second = qkv[n, start + j], qkv[n, start + half + j]
                qkv[n, start + j] = first * cos[n, j] - sign * second * sin[n, j]
                qkv[n, start + half + j] = second * cos[n, j] + sign * first * sin[n, j]

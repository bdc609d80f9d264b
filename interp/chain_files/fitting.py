"""Fitting a chain to sequences."""

import sys

import numpy as np
from jaxtyping import Float

from interp.chain_files.sequences import Sequences
from probes import InputError

_PIECE = 2**22

Counts = Float[np.ndarray, "context state"]


def count_transitions(sequences: Sequences, order: int) -> Counts:
    """Count what follows each context, within a sequence and between symbols that are states."""
    states = len(sequences.labels)
    text = sequences.text
    state_of = np.full(sys.maxunicode + 1, -1, dtype=np.int16)
    state_of[[ord(code) for code in sequences.labels]] = np.arange(states)
    counts = np.zeros(states ** (order + 1))
    for start in range(0, len(text) - order, _PIECE):
        piece = text[start : start + _PIECE + order].encode("utf-32-le", "surrogatepass")
        tokens = state_of[np.frombuffer(piece, dtype="<u4")]
        ids = np.zeros(len(tokens) - order, dtype=np.int64)
        is_whole = np.ones(len(ids), dtype=bool)
        for offset in range(order + 1):
            digits = tokens[offset : offset + len(ids)]
            ids = ids * states + digits
            is_whole &= digits >= 0
        counts += np.bincount(ids[is_whole], minlength=len(counts))
    if not counts.any():
        raise InputError(f"No sequence in it has the {order + 1} symbols that order {order} needs.")
    return counts.reshape(-1, states)


def fitted_kernel(counts: Counts, smoothing: float) -> Float[np.ndarray, "context state"]:
    """The counts, plus `smoothing` draws from the law of the context without its oldest token.

    A context that never occurs takes that shorter context's law.
    """
    contexts, states = counts.shape
    if contexts == 1:
        shorter = np.full((1, states), 1 / states)
    else:
        shorter = fitted_kernel(counts.reshape(states, -1, states).sum(0), smoothing)
        shorter = np.tile(shorter, (states, 1))
    weights = np.where(counts.any(1, keepdims=True), counts + smoothing * shorter, shorter)
    return weights / weights.sum(1, keepdims=True)

"""Stationary laws over the contexts of order-k kernels."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from interp.support.limits import MAX_SOLVED_CONTEXTS
from probes import InputError

Kernel = Float[np.ndarray, "context state"]
Kernels = Float[np.ndarray, "kernel context state"]

_MAX_ITERATIONS = 20_000
_NEVER = 1e-12
"""What rounding, or a fit by EM, leaves of a move that never happens."""


def _successors(contexts: int, states: int) -> Int[np.ndarray, "context state"]:
    return np.arange(contexts * states).reshape(contexts, states) % contexts


def solve_stationary(kernels: Kernels) -> Float[np.ndarray, "kernel context"]:
    """The stationary law of each kernel, which must have only one."""
    count, contexts, states = kernels.shape
    balance = np.zeros((count, contexts, contexts))
    balance[:, _successors(contexts, states), np.arange(contexts)[:, None]] = kernels
    # The diagonal comes from what leaves a context: 1 - P[i, i] would round small rates away.
    diagonal = np.arange(contexts)
    balance[:, diagonal, diagonal] = 0
    balance[:, diagonal, diagonal] = -balance.sum(1)
    balance[:, -1] = 1
    total = np.zeros((count, contexts, 1))
    total[:, -1] = 1
    law = np.linalg.solve(balance, total)[..., 0].clip(min=0)
    return law / law.sum(-1, keepdims=True)


def _closed_parts(kernel: Kernel) -> tuple[csr_array, list[Int[np.ndarray, " context"]]]:
    """The moves as [to, from], and the contexts of each part that the chain never leaves."""
    contexts, states = kernel.shape
    origins, following = np.nonzero(kernel)
    targets = _successors(contexts, states)[origins, following]
    moves = csr_array((kernel[origins, following], (targets, origins)), shape=(contexts, contexts))
    classes, member = connected_components(moves, connection="strong")
    exits = origins[member[origins] != member[targets]]
    closed = np.setdiff1d(np.arange(classes), member[exits])
    # Two are enough to show that there are several.
    return moves, [np.flatnonzero(member == each) for each in closed[:2]]


def transient_states(kernel: Kernel) -> Int[np.ndarray, " state"]:
    """The states that are outside the part where the chain ends up."""
    states = kernel.shape[1]
    _, parts = _closed_parts(np.where(kernel > _NEVER, kernel, 0))
    return np.setdiff1d(np.arange(states), parts[0] % states)


def unique_stationary(
    kernel: Kernel, labels: Sequence[str], fix: str
) -> Float[np.ndarray, " context"]:
    """The stationary law of one kernel, or an error, which ends with `fix`, if it has several."""
    contexts, states = kernel.shape
    moves, parts = _closed_parts(kernel)
    if len(parts) > 1:
        one, other = (labels[part[0] % states] for part in parts)
        raise InputError(
            "The chain is reducible: it falls into parts that never reach each other (one holds "
            f"{one!r}, another {other!r}), so it has no single stationary law. {fix}"
        )
    kept = parts[0]
    law = np.zeros(contexts)
    law[kept] = _irreducible_law(moves[kept][:, kept])
    return law


def _irreducible_law(moves: csr_array) -> Float[np.ndarray, " context"]:
    """The stationary law of an irreducible chain, given as [to, from]."""
    contexts = moves.shape[0]
    if contexts <= MAX_SOLVED_CONTEXTS:
        return solve_stationary(moves.toarray().T[None])[0]
    law = np.full(contexts, 1 / contexts)
    for _ in range(_MAX_ITERATIONS):
        moved = moves @ law
        if np.abs(moved - law).sum() < 1e-12:
            return law
        # Half a move at a time, so that a periodic chain settles too.
        law = (law + moved) / 2
    raise InputError(
        f"The chain mixes too slowly for its stationary law to be found in {_MAX_ITERATIONS:,} "
        f"steps. Raise alpha or smoothing, or lower the order to {MAX_SOLVED_CONTEXTS:,} contexts."
    )

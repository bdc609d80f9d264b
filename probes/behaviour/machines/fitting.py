"""Fitting a machine's filter to a model's predictions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from jaxtyping import Float
from scipy.optimize import OptimizeResult, minimize

from probes.behaviour.machines.automaton import TINY, Belief, Machine, Matrices, fundamental_matrix
from probes.behaviour.trials import Laws, Sequences, Trial
from probes.core import compiled

_Numbers: TypeAlias = Float[np.ndarray, "..."]
_Emissions: TypeAlias = Float[np.ndarray, "token hidden"]
_Back: TypeAlias = Callable[[Belief, Matrices], _Numbers]

_SOLVED = 1e-10
"""A fit stops when it leaves this share."""

_PATIENCE = 20
_LEAST_GAIN = 0.01
_SOFTENING = 1e-4


@compiled
def _gap_and_gradients(
    start: Belief, matrices: Matrices, emissions: _Emissions, tokens: Sequences, roots: Laws
) -> tuple[float, Belief, Matrices, _Emissions]:
    """The sum of (sqrt p - sqrt q)^2, by a pass of the filter; and a pass back through it."""
    symbols, size = emissions.shape
    length = tokens.shape[1]
    beliefs = np.empty((length + 1, size))
    scales = np.empty(length)
    by_start = np.zeros(size)
    by_matrices = np.zeros_like(matrices)
    by_emissions = np.zeros_like(emissions)
    by_belief = np.empty(size)
    by_moved = np.empty(size)
    gap = 0.0
    for i in range(size):
        beliefs[0, i] = start[i]
    for row in range(len(tokens)):
        for place in range(length):
            token = tokens[row, place]
            total = 0.0
            for j in range(size):
                moved = TINY
                for i in range(size):
                    moved += beliefs[place, i] * matrices[token, i, j]
                beliefs[place + 1, j] = moved
                total += moved
            scales[place] = 1 / total
            for j in range(size):
                beliefs[place + 1, j] *= scales[place]
        by_belief.fill(0)
        for place in range(length - 1, -1, -1):
            for s in range(symbols):
                chance = TINY
                for j in range(size):
                    chance += beliefs[place + 1, j] * emissions[s, j]
                root = np.sqrt(chance)
                miss = root - roots[row, place, s]
                gap += miss * miss
                by_chance = miss / root
                for j in range(size):
                    by_belief[j] += by_chance * emissions[s, j]
                    by_emissions[s, j] += by_chance * beliefs[place + 1, j]
            along = 0.0
            for j in range(size):
                along += by_belief[j] * beliefs[place + 1, j]
            for j in range(size):
                by_moved[j] = (by_belief[j] - along) * scales[place]
            token = tokens[row, place]
            for i in range(size):
                earlier = 0.0
                for j in range(size):
                    earlier += matrices[token, i, j] * by_moved[j]
                    by_matrices[token, i, j] += beliefs[place, i] * by_moved[j]
                by_belief[i] = earlier
        for i in range(size):
            by_start[i] += by_belief[i]
    return gap, by_start, by_matrices, by_emissions


@dataclass(frozen=True, eq=False)
class Fit:
    """A machine, and the share of the model that it leaves on the fitted sequences."""

    machine: Machine
    left: float


class _Laws:
    """Laws along some axes, as normalised squares. Unlike a softmax, those can reach 0."""

    def __init__(self, roots: _Numbers, axes: int | tuple[int, ...]) -> None:
        self._roots = roots
        self._axes = axes
        self._total = (roots**2).sum(axes, keepdims=True)
        self.law = roots**2 / self._total

    def back(self, gradient: _Numbers) -> _Numbers:
        centred = gradient - (gradient * self.law).sum(self._axes, keepdims=True)
        return (2 * self._roots / self._total * centred).ravel()


@dataclass(frozen=True)
class Form:
    """The machines that a fit may choose from.

    Attributes:
        emits_from_state: It moves and then emits from the new state, as most hidden chains do.
        is_stationary: It starts from its long-run law.
    """

    emits_from_state: bool = False
    is_stationary: bool = False

    def numbers(self, machine: Machine) -> _Numbers:
        parts = [machine.start, machine.matrices]
        if self.emits_from_state:
            arrivals = np.einsum("i,sij->sj", machine.long_run, machine.matrices) + TINY
            parts = [machine.start, machine.matrices.sum(0), arrivals / arrivals.sum(0)]
        return np.sqrt(np.concatenate([each.ravel() for each in parts]))

    def machine(self, numbers: _Numbers, size: int) -> tuple[Machine, _Back]:
        """The machine, and the function that takes its gradients back to the numbers."""
        start = _Laws(numbers[:size], 0)
        matrices, to_numbers = self._matrices(numbers[size:], size)
        if not self.is_stationary:
            machine = Machine(start.law, matrices)
            return machine, lambda by_start, by: np.append(start.back(by_start), to_numbers(by))
        inverse = fundamental_matrix(matrices)
        long_run = inverse.sum(0).clip(min=0)

        def back(by_start: Belief, by: Matrices) -> _Numbers:
            return np.append(
                np.zeros(size), to_numbers(by + np.outer(long_run, inverse @ by_start))
            )

        return Machine(long_run, matrices), back

    def _matrices(
        self, numbers: _Numbers, size: int
    ) -> tuple[Matrices, Callable[[Matrices], _Numbers]]:
        if not self.emits_from_state:
            moves = _Laws(numbers.reshape(-1, size, size), (0, 2))
            return moves.law, moves.back
        transition = _Laws(numbers[: size**2].reshape(1, size, size), 2)
        emission = _Laws(numbers[size**2 :].reshape(-1, 1, size), 0)

        def back(by: Matrices) -> _Numbers:
            by_transition = (by * emission.law).sum(0, keepdims=True)
            by_emission = (by * transition.law).sum(1, keepdims=True)
            return np.append(transition.back(by_transition), emission.back(by_emission))

        return transition.law * emission.law, back


ANY = Form()


def log_left(
    numbers: _Numbers, size: int, trial: Trial, form: Form, sparsity: float = 0
) -> tuple[float, _Numbers]:
    """The log of the share that a machine leaves, and its gradient. A log has no scale to tune."""
    machine, back = form.machine(numbers, size)
    matrices = machine.matrices
    gap, by_start, by_matrices, by_emissions = _gap_and_gradients(
        machine.start, matrices, matrices.sum(-1), trial.tokens, trial.roots
    )
    scale = 2 / trial.spread.sum()
    left = gap * scale + _SOLVED / 100
    by_matrices = (by_matrices + by_emissions[..., None]) * scale
    if sparsity:
        softened = np.sqrt(matrices + _SOFTENING)
        left += sparsity * softened.sum()
        by_matrices += sparsity / (2 * softened)
    return np.log(left), back(by_start * scale, by_matrices) / left


def fit(machine: Machine, trial: Trial, steps: int, form: Form = ANY, sparsity: float = 0) -> Fit:
    """Improve a machine by L-BFGS, until it stalls. `sparsity` is a penalty on many moves."""
    logs: list[float] = []

    def stop_if_stalled(intermediate_result: OptimizeResult) -> None:
        logs.append(intermediate_result.fun)
        has_stalled = len(logs) > _PATIENCE and logs[-_PATIENCE] - logs[-1] < _LEAST_GAIN
        if has_stalled or logs[-1] < np.log(_SOLVED):
            raise StopIteration

    best = minimize(
        log_left,
        form.numbers(machine),
        args=(machine.size, trial, form, sparsity),
        jac=True,
        method="L-BFGS-B",
        callback=stop_if_stalled,
        options={"maxiter": steps, "maxcor": 30, "ftol": 0, "gtol": 0},
    )
    return Fit(form.machine(best.x, machine.size)[0], float(np.exp(best.fun)))

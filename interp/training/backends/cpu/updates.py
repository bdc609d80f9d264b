"""Kernels over all the weights at once. torch's would wake threads that then spin against ours."""

import math

import numpy as np
from jaxtyping import Float, Int

from interp.training.backends.cpu.compiling import entry_point

Flat = Float[np.ndarray, " weight"]
Packed = Float[np.ndarray, " cell"]

_SUMS = 256


@entry_point
def gather(
    packed: Packed, weights: Flat, origins: Int[np.ndarray, " cell"], factors: Packed
) -> None:
    """Pack the weights: each cell is the weight at its origin, times its factor."""
    for cell in range(len(packed)):
        packed[cell] = factors[cell] * weights[origins[cell]]


@entry_point
def move(out: Packed, packed: Packed, add: bool) -> None:
    """out = packed, or out += packed; and then packed = 0."""
    for cell in range(len(packed)):
        out[cell] = out[cell] + packed[cell] if add else packed[cell]
        packed[cell] = 0


@entry_point
def scatter(
    gradient: Flat,
    by_shard: Float[np.ndarray, "shard cell"],
    origins: Int[np.ndarray, " cell"],
    factors: Packed,
    scale: float,
) -> None:
    """The gradient of `gather`, from the shards' sum times `scale`. It sums into the first."""
    packed = by_shard[0]
    for shard in range(1, len(by_shard)):
        for cell in range(len(packed)):
            packed[cell] += by_shard[shard, cell]
    gradient.fill(0)
    for cell in range(len(packed)):
        gradient[origins[cell]] += scale * factors[cell] * packed[cell]


@entry_point
def mask(gradient: Flat, moves: Flat) -> float:
    """gradient *= moves, and return its norm."""
    # Sums side by side, since one would wait on each addition.
    squares = np.zeros(_SUMS)
    for start in range(0, len(gradient), _SUMS):
        own, kept = gradient[start : start + _SUMS], moves[start : start + _SUMS]
        for index in range(len(own)):
            own[index] *= kept[index]
            squares[index] += np.float64(own[index]) ** 2
    return math.sqrt(squares.sum())


@entry_point
def adamw(
    weights: Flat,
    gradient: Flat,
    means: Flat,
    variances: Flat,
    decays: Flat,
    step: int,
    rate: float,
    betas: tuple[float, float],
    decay: float,
    shrink: float,
) -> None:
    """As torch's AdamW, on the gradient times `shrink`. `decays` is 0 or 1."""
    size, correction = rate / (1 - betas[0] ** step), 1 / (1 - betas[1] ** step)
    for index in range(len(weights)):
        value = shrink * gradient[index]
        mean = betas[0] * means[index] + (1 - betas[0]) * value
        variance = betas[1] * variances[index] + (1 - betas[1]) * value * value
        change = size * mean / (math.sqrt(correction * variance) + 1e-8)
        weights[index] = (1 - rate * decay * decays[index]) * weights[index] - change
        means[index], variances[index] = mean, variance

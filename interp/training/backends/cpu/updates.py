"""Kernels over all the weights at once. torch's would wake threads that then spin against ours."""

import math

import numpy as np
from jaxtyping import Float, Int

from interp.training.backends.cpu.compiling import entry_point

Flat = Float[np.ndarray, " weight"]
Packed = Float[np.ndarray, " cell"]


@entry_point
def gather(
    packed: Packed, weights: Flat, origins: Int[np.ndarray, " cell"], factors: Packed
) -> None:
    """Pack the weights: each cell is the weight at its origin, times its factor."""
    for cell in range(len(packed)):
        packed[cell] = factors[cell] * weights[origins[cell]]


@entry_point
def scatter(
    gradient: Flat, packed: Packed, origins: Int[np.ndarray, " cell"], factors: Packed
) -> None:
    """The gradient of `gather`."""
    gradient.fill(0)
    for cell in range(len(packed)):
        gradient[origins[cell]] += factors[cell] * packed[cell]


@entry_point
def adamw(
    weights: Flat,
    gradient: Flat,
    moments: Float[np.ndarray, "2 weight"],
    step: int,
    rate: float,
    betas: tuple[float, float],
    decay: float,
    decays: Flat,
    clip: float,
) -> None:
    """As torch's clip_grad_norm_ (unless `clip` is 0), and then its AdamW. `decays` is 0 or 1."""
    squares = 0.0
    for index in range(len(gradient) if clip else 0):
        squares += np.float64(gradient[index]) ** 2
    shrink = min(1.0, clip / (math.sqrt(squares) + 1e-6)) if clip else 1.0
    size, correction = rate / (1 - betas[0] ** step), 1 / (1 - betas[1] ** step)
    means, variances = moments[0], moments[1]
    for index in range(len(weights)):
        value = shrink * gradient[index]
        mean = betas[0] * means[index] + (1 - betas[0]) * value
        variance = betas[1] * variances[index] + (1 - betas[1]) * value * value
        change = size * mean / (math.sqrt(correction * variance) + 1e-8)
        weights[index] = (1 - rate * decay * decays[index]) * weights[index] - change
        means[index], variances[index] = mean, variance

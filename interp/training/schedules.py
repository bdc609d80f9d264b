"""When to save, and how fast to learn."""

from math import cos, pi

from interp.training.recipes import Training


def checkpoint_steps(training: Training) -> list[int]:
    """The steps to save, from 0 to the last, spaced quadratically: early phases are short."""
    intervals = min(training.checkpoints - 1, training.steps)
    spare = training.steps - intervals
    return [index + round(spare * (index / intervals) ** 2) for index in range(intervals + 1)]


def learning_rate(training: Training, done: int) -> float:
    """The rate for the update that follows `done` updates."""
    rate = training.learning_rate * min(1.0, (done + 1) / max(training.warmup, 1))
    if training.schedule == "constant":
        return rate
    left = min(1.0, (1 - done / training.steps) / training.decay_fraction)
    if training.schedule == "cosine":
        left = (1 - cos(pi * left)) / 2
    return rate * (training.learning_rate_floor + (1 - training.learning_rate_floor) * left)

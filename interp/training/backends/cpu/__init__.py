"""The compiled CPU backend: small routines that numba compiles on first use, and their driver.

Only `backend` and `tape` know of models. In the routines, a row is a position of one sequence,
matrices have contiguous rows, and a backward routine adds to the gradients of weights.
"""

from interp.training.backends.cpu.backend import CpuBackend

__all__ = ["CpuBackend"]

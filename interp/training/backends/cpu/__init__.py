"""The compiled CPU backend: small routines that numba compiles on first use, and their driver.

Only `backend`, `tape` and `inference` know of models. In the routines, a row is a position of one
sequence, matrices have contiguous rows, and a backward routine adds to the weights' gradients.

One thread takes one sequence forward and backward at a time, so its activations stay in the cache.
A batch is always summed in the same shards, so the thread count does not change a run.
"""

from interp.training.backends.cpu.backend import CpuBackend
from interp.training.backends.cpu.inference import compiled_attention

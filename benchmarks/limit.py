"""The least time that a step could take: its products and exponentials, at the machine's rates."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numba
import numpy as np
import torch
import torch.nn.functional as F

from interp.models import ModelSpec
from interp.support.parallel import usable_cores
from interp.training.backends.cpu.compiling import Matrix
from interp.training.backends.cpu.vectors import exp, lanes, load_whole, store_whole

_SQUARE = 1024
_EXPONENTS = 2048
_REPEATS = 2**14


class Rates(NamedTuple):
    """In a millisecond, on all cores."""

    operations: float
    exponentials: float


@numba.njit(nogil=True)
def _exponentials(out: Matrix, x: Matrix) -> None:
    for repeat in range(_REPEATS):
        for c in range(0, _EXPONENTS, lanes(x)):
            store_whole(out, repeat % 2, c, exp(load_whole(x, 0, c)))


def yardsticks() -> dict[str, Callable[[], object]]:
    """Large products, and exponentials within the first cache, to be timed beside the steps."""
    square = np.ones((_SQUARE, _SQUARE), np.float32)
    same = torch.from_numpy(square)
    for_onednn = same.to_mkldnn()
    pool = ThreadPoolExecutor(usable_cores())
    # torch, unlike numpy, starts a buffer on a cache line.
    outs = [torch.zeros(2, _EXPONENTS).numpy() for _ in range(usable_cores())]
    x = torch.linspace(-20, 0, _EXPONENTS)[None].numpy()
    return {
        "numpy": lambda: square @ square,
        "torch": lambda: same @ same,
        "oneDNN": lambda: F.linear(for_onednn, for_onednn),
        "exp": lambda: list(pool.map(_exponentials, outs, [x] * len(outs))),
    }


def rates(milliseconds: Mapping[str, float]) -> Rates:
    """The rates that the times of `yardsticks` show."""
    product = min(milliseconds[library] for library in ("numpy", "torch", "oneDNN"))
    exponentials = usable_cores() * _REPEATS * _EXPONENTS
    return Rates(2 * _SQUARE**3 / product, exponentials / milliseconds["exp"])


def least_time(model_spec: ModelSpec, batch: int, at: Rates, by_token: bool = False) -> float:
    """Milliseconds for one head's causal half: products once forward and twice back, exp once.

    `by_token` leaves out the products that a first layer without absolute positions can look up.
    """
    arch = model_spec.architecture
    keys = (model_spec.length + 1) / 2
    by_pair = 2 + arch.relative + ("values" in arch.positions)
    products = arch.layers * (4 * arch.width + 2 * arch.d_mlp + by_pair * keys) + model_spec.states
    if by_token and arch.relative and not arch.absolute:
        products -= 3 * arch.width + 3 * keys
    exponentials = arch.layers * keys + model_spec.states
    per_token = 6 * arch.width * products / at.operations + exponentials / at.exponentials
    return batch * model_spec.length * per_token

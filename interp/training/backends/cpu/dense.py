"""Kernels that treat each token, one a row, by itself. A bias or a gain is a matrix of one row."""

import math

from interp.training.backends.cpu.compiling import Matrix, helper
from interp.training.backends.cpu.matmul import multiply, transpose
from interp.training.backends.cpu.vectors import (
    exp,
    first_lanes,
    fma,
    full,
    lanes,
    load,
    maximum,
    store,
    total,
    where_negative,
)

_ROWS = 64
"""Rows are taken in blocks that stay in the cache between the steps of a routine."""


@helper
def linear_backward(
    d_x: Matrix,
    d_weight: Matrix,
    d_bias: Matrix,
    d_out: Matrix,
    x: Matrix,
    weight: Matrix,
    transposed: Matrix,
    add: bool,
) -> None:
    """The gradient of `matmul.linear`. `transposed` is scratch space."""
    transpose(transposed, weight)
    for start in range(0, len(x), _ROWS):
        block = d_out[start : start + _ROWS]
        multiply(d_x[start : start + _ROWS], block, transposed, add)
        multiply(d_weight, x[start : start + _ROWS].T, block, True)
        for c in range(0, block.shape[1], lanes(block)):
            sums = load(block, 0, c) if len(block) % 2 else full(block, 0)
            for row in range(len(block) % 2, len(block), 2):
                sums = sums + (load(block, row, c) + load(block, row + 1, c))
            store(d_bias, 0, c, load(d_bias, 0, c) + sums)


@helper
def norm(
    out: Matrix, unit: Matrix, scales: Matrix, x: Matrix, gain: Matrix, bias: Matrix, eps: float
) -> None:
    """Layer norm. `scales` is three columns: one for the backward pass, and two of scratch."""
    width, step = x.shape[1], lanes(x)
    share, least, one = x.dtype.type(1 / width), x.dtype.type(eps), x.dtype.type(1)
    # In separate sweeps over the rows, so that no step waits on the one just before it.
    for row in range(len(x)):
        sums = full(x, 0)
        for c in range(0, width, step):
            sums = sums + load(x, row, c)
        scales[row, 1] = total(sums) * share
    for row in range(len(x)):
        squares, mean = full(x, 0), scales[row, 1]
        for c in range(0, width, step):
            centred = first_lanes(load(x, row, c) - mean, width - c, 0)
            squares = fma(centred, centred, squares)
        scales[row, 0] = one / math.sqrt(total(squares) * share + least)
    for c in range(0, width, step):
        slope, shift = load(gain, 0, c), load(bias, 0, c)
        for row in range(len(x)):
            scaled = (load(x, row, c) - scales[row, 1]) * scales[row, 0]
            store(unit, row, c, scaled)
            store(out, row, c, fma(scaled, slope, shift))


@helper
def norm_backward(
    d_x: Matrix,
    d_gain: Matrix,
    d_bias: Matrix,
    d_out: Matrix,
    unit: Matrix,
    scales: Matrix,
    gain: Matrix,
) -> None:
    """The gradient of `norm`."""
    width, step = unit.shape[1], lanes(unit)
    share = unit.dtype.type(1 / width)
    for row in range(len(unit)):
        sums = along = full(unit, 0)
        for c in range(0, width, step):
            d_unit = load(d_out, row, c) * load(gain, 0, c)
            sums, along = sums + d_unit, fma(d_unit, load(unit, row, c), along)
        scales[row, 1], scales[row, 2] = total(sums) * share, total(along) * share
    for c in range(0, width, step):
        slope = load(gain, 0, c)
        sums = along = full(unit, 0)
        for row in range(len(unit)):
            d_row, own = load(d_out, row, c), load(unit, row, c)
            sums, along = sums + d_row, fma(d_row, own, along)
            change = d_row * slope - own * scales[row, 2] - scales[row, 1]
            store(d_x, row, c, load(d_x, row, c) + change * scales[row, 0])
        store(d_gain, 0, c, load(d_gain, 0, c) + along)
        store(d_bias, 0, c, load(d_bias, 0, c) + sums)


@helper
def relu(x: Matrix) -> None:
    """x = max(x, 0)."""
    # Without the + 0, LLVM makes this a masked store, which is slow on AMD's AVX2.
    for row in range(len(x)):
        for c in range(0, x.shape[1], lanes(x)):
            store(x, row, c, maximum(load(x, row, c), 0) + 0)


@helper
def relu_backward(d_x: Matrix, out: Matrix) -> None:
    """The gradient of `relu`, in place, given its output."""
    zero = full(out, 0)
    for row in range(len(out)):
        for c in range(0, out.shape[1], lanes(out)):
            passed = where_negative(zero - load(out, row, c), load(d_x, row, c), zero)
            store(d_x, row, c, passed + 0)


@helper
def gelu(x: Matrix, slopes: Matrix) -> None:
    """In place, for float32. `slopes` gets the derivative."""
    one = full(x, 1)
    for row in range(len(x)):
        for c in range(0, x.shape[1], lanes(x)):
            value = load(x, row, c)
            density = exp(value * value * -0.5) / math.sqrt(2 * math.pi)
            # The normal tail to 7.5e-8: Abramowitz and Stegun, formula 26.2.17.
            t = one / (maximum(value, value * -1) * 0.2316419 + 1)
            series = (t * 1.330274429 - 1.821255978) * t + 1.781477937
            tail = density * ((series * t - 0.356563782) * t + 0.319381530) * t
            below = where_negative(value, tail, one - tail)
            store(x, row, c, value * below)
            store(slopes, row, c, fma(value, density, below))


@helper
def scale(x: Matrix, factors: Matrix) -> None:
    """x *= factors."""
    for row in range(len(x)):
        for c in range(0, x.shape[1], lanes(x)):
            store(x, row, c, load(x, row, c) * load(factors, row, c))


@helper
def copy(out: Matrix, x: Matrix) -> None:
    """out = x."""
    for row in range(len(x)):
        for c in range(0, x.shape[1], lanes(x)):
            store(out, row, c, load(x, row, c))


@helper
def accumulate(out: Matrix, x: Matrix) -> None:
    """out += x."""
    for row in range(len(x)):
        for c in range(0, x.shape[1], lanes(x)):
            store(out, row, c, load(out, row, c) + load(x, row, c))


@helper
def clear(x: Matrix) -> None:
    """x = 0."""
    for row in range(len(x)):
        for c in range(0, x.shape[1], lanes(x)):
            store(x, row, c, full(x, 0))

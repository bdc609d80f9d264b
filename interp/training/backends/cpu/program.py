"""Replaying a list of routine calls on many sequences, without returning to Python in between.

Python between the calls would cost as much as the calls, and would hold the GIL.
"""

from enum import IntEnum, auto

import numpy as np
from jaxtyping import Float, Int
from numpy.lib.stride_tricks import as_strided

from interp.training.backends.cpu import attention, dense, first_layer, matmul, tokens
from interp.training.backends.cpu.compiling import Matrix, borrowed, entry_point, view

MAX_OPERANDS = 12

Memory = Float[np.ndarray, " cell"]
Operands = Int[np.ndarray, "call operand 3"]
"""Each matrix's offset in memory, rows and columns."""

Program = tuple[Int[np.ndarray, " call"], Operands, Float[np.ndarray, "call 3"]]


class Op(IntEnum):
    """The routines that a program can call."""

    EMBED = auto()
    EMBED_BACKWARD = auto()
    LINEAR = auto()
    LINEAR_BACKWARD = auto()
    NORM = auto()
    NORM_BACKWARD = auto()
    ATTEND = auto()
    ATTEND_BACKWARD = auto()
    ATTEND_TOKENS = auto()
    ATTEND_TOKENS_BACKWARD = auto()
    ROTATE = auto()
    RELU = auto()
    RELU_BACKWARD = auto()
    GELU = auto()
    SCALE = auto()
    COPY = auto()
    ADD = auto()
    CLEAR = auto()
    CROSS_ENTROPY = auto()


@view
def _matrix(memory: Memory, place: Int[np.ndarray, " 3"]) -> Matrix:
    # `reshape` would call into C for every operand.
    strides = place[2] * memory.itemsize, memory.strides[0]
    return as_strided(memory[place[0] :], (place[1], place[2]), strides)


@entry_point
def replay(
    ops: Int[np.ndarray, " call"],
    operands: Operands,
    settings: Float[np.ndarray, "call 3"],
    memory: Memory,
    sequences: Int[np.ndarray, "sequence position"],
) -> float:
    """A call has its matrices; a flag, a window, a sign or an epsilon; and its part, of so many."""
    loss, cells = 0.0, borrowed(memory)
    for ids in sequences:
        for call in range(len(ops)):
            op, at, setting = ops[call], operands[call], settings[call, 0]
            part, parts = int(settings[call, 1]), int(settings[call, 2])
            a, b, c = _matrix(cells, at[0]), _matrix(cells, at[1]), _matrix(cells, at[2])
            d, e, f = _matrix(cells, at[3]), _matrix(cells, at[4]), _matrix(cells, at[5])
            g, h, i = _matrix(cells, at[6]), _matrix(cells, at[7]), _matrix(cells, at[8])
            if op == Op.EMBED:
                tokens.embed(a, b, c, ids)
            elif op == Op.EMBED_BACKWARD:
                tokens.embed_backward(a, b, c, ids)
            elif op == Op.LINEAR:
                matmul.linear(a, b, c, d, setting > 0)
            elif op == Op.LINEAR_BACKWARD:
                dense.linear_backward(a, b, c, d, e, f, g, setting > 0)
            elif op == Op.NORM:
                dense.norm(a, b, c, d, e, f, setting)
            elif op == Op.NORM_BACKWARD:
                dense.norm_backward(a, b, c, d, e, f, g)
            elif op == Op.ATTEND:
                attention.attend(a, b, c, d, e, f, g, h, i, int(setting), part, parts)
            elif op == Op.ATTEND_BACKWARD:
                j, k, m = _matrix(cells, at[9]), _matrix(cells, at[10]), _matrix(cells, at[11])
                attention.attend_backward(
                    a, b, c, d, e, f, g, h, i, j, k, m, int(setting), part, parts
                )
            elif op == Op.ATTEND_TOKENS:
                first_layer.attend(a, b, c, d, e, f, g, h, i, ids, int(setting), part, parts)
            elif op == Op.ATTEND_TOKENS_BACKWARD:
                j, k, m = _matrix(cells, at[9]), _matrix(cells, at[10]), _matrix(cells, at[11])
                first_layer.attend_backward(
                    a, b, c, d, e, f, g, h, i, j, k, m, ids, int(setting), part, parts
                )
            elif op == Op.ROTATE:
                tokens.rotate(a, b, c, setting)
            elif op == Op.RELU:
                dense.relu(a)
            elif op == Op.RELU_BACKWARD:
                dense.relu_backward(a, b)
            elif op == Op.GELU:
                dense.gelu(a, b)
            elif op == Op.SCALE:
                dense.scale(a, b)
            elif op == Op.COPY:
                dense.copy(a, b)
            elif op == Op.ADD:
                dense.accumulate(a, b)
            elif op == Op.CLEAR:
                dense.clear(a)
            elif op == Op.CROSS_ENTROPY:
                loss += tokens.cross_entropy(a, b, ids)
    return loss

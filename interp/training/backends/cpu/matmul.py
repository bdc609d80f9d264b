"""The one matrix product behind every routine, and the transpose."""

from interp.training.backends.cpu.compiling import Matrix, borrowed, helper
from interp.training.backends.cpu.tiles import SQUARE, product_tile, transpose_square
from interp.training.backends.cpu.vectors import VECTOR_BYTES, lanes

# A tile needs eight or more independent sums to keep the multipliers busy. AVX2 has 16 registers.
_WIDE_ROWS = 8 if VECTOR_BYTES == 64 else 4
_NARROW_ROWS = 8
_BAND = 16
_wide = product_tile(_WIDE_ROWS, 2, VECTOR_BYTES)
_narrow = product_tile(_NARROW_ROWS, 1, VECTOR_BYTES)
_edge = product_tile(_NARROW_ROWS, 1, VECTOR_BYTES, is_edge=True)
_half = product_tile(_NARROW_ROWS, 1, VECTOR_BYTES // 2)


@helper
def multiply(out: Matrix, a: Matrix, b: Matrix, add: bool) -> None:
    """out = a @ b, or out += a @ b. Only `a` may have strided rows, as a transpose has."""
    # Borrowed arrays all have one type, so all callers share one compiled product.
    _multiply(borrowed(out), borrowed(a), borrowed(b), bool(add))


@helper
def _multiply(out: Matrix, a: Matrix, b: Matrix, add: bool) -> None:
    (height, width), step = out.shape, lanes(out)
    paired = width - width % (2 * step)
    for top in range(0, height, _BAND):
        bottom = min(top + _BAND, height)
        for column in range(0, paired, 2 * step):
            for row in range(top, bottom, _WIDE_ROWS):
                _wide(out, a, b, row, column, add)
        for column in range(paired, width, step):
            for row in range(top, bottom, _NARROW_ROWS):
                if width - column >= step:
                    _narrow(out, a, b, row, column, add)
                elif width - column == step // 2:
                    _half(out, a, b, row, column, add)
                else:
                    _edge(out, a, b, row, column, add)


@helper
def transpose(out: Matrix, matrix: Matrix) -> None:
    """out = matrix.T."""
    _transpose(borrowed(out), borrowed(matrix))


@helper
def _transpose(out: Matrix, matrix: Matrix) -> None:
    height, width = matrix.shape
    if min(height, width) < SQUARE:
        for row in range(height):
            for column in range(width):
                out[column, row] = matrix[row, column]
        return
    # The last squares overlap their neighbours.
    for row in range(0, height, SQUARE):
        for column in range(0, width, SQUARE):
            transpose_square(out, matrix, min(row, height - SQUARE), min(column, width - SQUARE))

"""The one matrix product behind every routine, and the transpose."""

from interp.training.backends.cpu.compiling import Matrix, borrowed, helper
from interp.training.backends.cpu.tiles import SQUARE, product_tile, transpose_square
from interp.training.backends.cpu.vectors import VECTOR_BYTES, fma, full, lanes, load_whole, total

# A tile needs eight or more independent sums to keep the multipliers busy. AVX2 has 16 registers.
_FEW = SQUARE // 2
_BROAD_VECTORS = 4 if VECTOR_BYTES == 64 else 2
_BAND = 32
_broad = product_tile(_FEW, _BROAD_VECTORS, VECTOR_BYTES)
_wide = product_tile(SQUARE, 2, VECTOR_BYTES)
_narrow = product_tile(SQUARE, 1, VECTOR_BYTES)
_half = product_tile(SQUARE, 1, VECTOR_BYTES // 2)
_edge = product_tile(SQUARE, 1, VECTOR_BYTES, is_edge=True)
_corner = product_tile(_FEW, 1, VECTOR_BYTES, is_edge=True)


@helper
def multiply(out: Matrix, a: Matrix, b: Matrix, add: bool) -> None:
    """out = a @ b, or out += a @ b. Only `a` may have strided rows, as a transpose has."""
    # Borrowed arrays all have one type, so all callers share one compiled product.
    _affine(borrowed(out), borrowed(a), borrowed(b), borrowed(b)[:0], bool(add))


@helper
def linear(out: Matrix, x: Matrix, weight: Matrix, bias: Matrix, add: bool) -> None:
    """out = x @ weight + bias, or out += that."""
    _affine(borrowed(out), borrowed(x), borrowed(weight), borrowed(bias), bool(add))


@helper
def _affine(out: Matrix, a: Matrix, b: Matrix, bias: Matrix, add: bool) -> None:
    (height, width), step = out.shape, lanes(out)
    broad = width - width % (_BROAD_VECTORS * step)
    paired = width - width % (2 * step)
    for top in range(0, height, _BAND):
        bottom = min(top + _BAND, height)
        whole = bottom - bottom % SQUARE
        for column in range(0, broad, _BROAD_VECTORS * step):
            for row in range(top, bottom, _FEW):
                _broad(out, a, b, bias, row, column, add)
        for column in range(broad, paired, 2 * step):
            for row in range(top, whole, SQUARE):
                _wide(out, a, b, bias, row, column, add)
        for column in range(paired, width, step):
            for row in range(top, whole, SQUARE):
                if width - column >= step:
                    _narrow(out, a, b, bias, row, column, add)
                elif width - column == step // 2:
                    _half(out, a, b, bias, row, column, add)
                else:
                    _edge(out, a, b, bias, row, column, add)
        for row in range(whole, bottom, _FEW):
            for column in range(broad, width, step):
                _corner(out, a, b, bias, row, column, add)


@helper
def dot_rows(out: Matrix, a: Matrix, b: Matrix) -> None:
    """out = a @ b.T, for an `out` too narrow to fill a vector. `a` has rows of whole vectors."""
    _dot_rows(borrowed(out), borrowed(a), borrowed(b))


@helper
def _dot_rows(out: Matrix, a: Matrix, b: Matrix) -> None:
    last = len(a) - 1
    for i in range(0, len(a), 4):
        j, k, m = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        for x in range(0, len(b), 2):
            y = min(x + 1, len(b) - 1)
            ix = jx = kx = mx = iy = jy = ky = my = full(a, 0)
            for c in range(0, a.shape[1], lanes(a)):
                at_i, at_j, at_x = load_whole(a, i, c), load_whole(a, j, c), load_whole(b, x, c)
                at_k, at_m, at_y = load_whole(a, k, c), load_whole(a, m, c), load_whole(b, y, c)
                ix, iy = fma(at_i, at_x, ix), fma(at_i, at_y, iy)
                jx, jy = fma(at_j, at_x, jx), fma(at_j, at_y, jy)
                kx, ky = fma(at_k, at_x, kx), fma(at_k, at_y, ky)
                mx, my = fma(at_m, at_x, mx), fma(at_m, at_y, my)
            out[i, x], out[j, x], out[k, x], out[m, x] = total(ix), total(jx), total(kx), total(mx)
            out[i, y], out[j, y], out[k, y], out[m, y] = total(iy), total(jy), total(ky), total(my)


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

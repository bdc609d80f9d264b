"""Causal attention on one sequence, in memory linear in the length.

The backward pass computes the scores again, unless they are few enough for `kept` to have rows.
A call does one of `parts` shares of the queries, so that threads can divide a long sequence.
`qkv` is [position, (q k v) head d_head], with the queries already scaled. A relative table is
[lag, head d_head] with the longest lag first, or has no rows if the model has no such term.
The same goes for `lag_bias`, which is [head, lag].
"""

from interp.training.backends.cpu.compiling import Matrix, helper, view
from interp.training.backends.cpu.dense import clear
from interp.training.backends.cpu.matmul import multiply, transpose
from interp.training.backends.cpu.panels import (
    BLOCK,
    by_key,
    by_lag,
    clear_margin,
    exponentiate,
    key_range,
    mask,
    whole_vectors,
)
from interp.training.backends.cpu.vectors import exp, fma, full, lanes, load, store, total


@view
def _head(matrix: Matrix, index: int, d_head: int) -> Matrix:
    return matrix[:, index * d_head : (index + 1) * d_head]


@view
def _slot(space: Matrix, index: int, like: Matrix) -> Matrix:
    """A place in the workspace, after the panels, with the shape of like.T."""
    start = 2 * BLOCK + index * like.shape[1]
    return space[start : start + like.shape[1], : len(like)]


@view
def _transposed(space: Matrix, index: int, matrix: Matrix) -> Matrix:
    transpose(_slot(space, index, matrix), matrix)
    return _slot(space, index, matrix)


@view
def _panel(kept: Matrix, space: Matrix, row: int) -> Matrix:
    return kept[row : row + BLOCK] if len(kept) else space[:BLOCK]


@helper
def _dot(panel: Matrix, rows: Matrix, columns: Matrix, relative: Matrix) -> None:
    """panel[n, i] = rows[n] . (columns[:, i] + relative[:, lag])."""
    queries, keys = len(rows), columns.shape[1]
    multiply(by_key(panel, queries, keys), rows, columns, False)
    if relative.shape[1]:
        multiply(by_lag(panel, queries, keys), rows, relative[:, -keys:], True)


@helper
def _add_by_lag(scores: Matrix, bias: Matrix) -> None:
    own = bias[:, -scores.shape[1] :]
    for row in range(len(scores) if len(bias) else 0):
        for c in range(0, scores.shape[1], lanes(scores)):
            store(scores, row, c, load(scores, row, c) + load(own, 0, c))


@helper
def _average(out: Matrix, panel: Matrix, vectors: Matrix, relative: Matrix) -> None:
    """out[n] = sum over i of panel[n, i] * (vectors[i] + relative[lag])."""
    queries, keys = len(out), len(vectors)
    multiply(out, by_key(panel, queries, keys), vectors, False)
    if len(relative):
        multiply(out, by_lag(panel, queries, keys), relative[-keys:], True)


@helper
def _scatter(columns: Matrix, relative: Matrix, panel: Matrix, rows: Matrix) -> None:
    """Add panel[n, i] * rows[n] to columns[:, i] and to relative[lag]."""
    queries, keys = len(rows), columns.shape[1]
    multiply(columns, rows.T, by_key(panel, queries, keys), True)
    if len(relative):
        multiply(relative[-keys:], by_lag(panel, queries, keys).T, rows, True)


@helper
def attend(
    out: Matrix,
    totals: Matrix,
    qkv: Matrix,
    rel_k: Matrix,
    rel_v: Matrix,
    lag_bias: Matrix,
    kept: Matrix,
    space: Matrix,
    window: int,
    part: int,
    parts: int,
) -> None:
    """`totals`, two columns a head, keeps what the backward pass needs of each softmax."""
    length, heads = len(out), totals.shape[1] // 2
    d_head = out.shape[1] // heads
    for head in range(heads):
        q, z, sums = _head(qkv, head, d_head), _head(out, head, d_head), _head(totals, head, 2)
        k_t = _transposed(space, 0, _head(qkv, heads + head, d_head))
        rel_k_t = _transposed(space, 1, _head(rel_k, head, d_head))
        v, own_rel_v = _head(qkv, 2 * heads + head, d_head), _head(rel_v, head, d_head)
        for first in range(part * BLOCK, length, parts * BLOCK):
            start, end = key_range(first, length, window)
            panel = _panel(kept, space, head * length + first)
            _dot(panel, q[first:end], k_t[:, start:end], rel_k_t)
            _add_by_lag(by_lag(panel, end - first, end - start), lag_bias[head : head + 1])
            exponentiate(mask(panel, end - first, end - start, window), sums[first:end])
            _average(z[first:end], panel, v[start:end], own_rel_v)
            for row in range(first, end):
                for c in range(0, d_head, lanes(z)):
                    store(z, row, c, load(z, row, c) * sums[row, 1])


@helper
def _softmax_backward(scores: Matrix, d_scores: Matrix, totals: Matrix, are_raw: bool) -> None:
    """Scores become the pattern, and the pattern's gradient becomes that of the scores."""
    for row in range(len(scores)):
        peak, scale, sums = totals[row, 0], totals[row, 1], full(scores, 0)
        for c in range(0, scores.shape[1], lanes(scores)):
            score = load(scores, row, c)
            pattern = (exp(score - peak) if are_raw else score) * scale
            store(scores, row, c, pattern)
            sums = fma(pattern, load(d_scores, row, c), sums)
        mean = total(sums)
        for c in range(0, scores.shape[1], lanes(scores)):
            store(d_scores, row, c, load(scores, row, c) * (load(d_scores, row, c) - mean))


@helper
def attend_backward(
    d_qkv: Matrix,
    d_rel_k: Matrix,
    d_rel_v: Matrix,
    d_out: Matrix,
    totals: Matrix,
    qkv: Matrix,
    rel_k: Matrix,
    rel_v: Matrix,
    lag_bias: Matrix,
    kept: Matrix,
    space: Matrix,
    window: int,
    part: int,
    parts: int,
) -> None:
    """The gradient of `attend`."""
    length, heads = len(qkv), totals.shape[1] // 2
    d_head, d_panel, are_raw = d_out.shape[1] // heads, space[BLOCK : 2 * BLOCK], not len(kept)
    for head in range(heads):
        q, d_q, d_z = (
            _head(qkv, head, d_head),
            _head(d_qkv, head, d_head),
            _head(d_out, head, d_head),
        )
        k, own_rel_k = _head(qkv, heads + head, d_head), _head(rel_k, head, d_head)
        k_t, rel_k_t = _slot(space, 0, k), _slot(space, 1, own_rel_k)
        if are_raw:
            transpose(k_t, k)
            transpose(rel_k_t, own_rel_k)
        v_t = _transposed(space, 2, _head(qkv, 2 * heads + head, d_head))
        rel_v_t = _transposed(space, 3, _head(rel_v, head, d_head))
        d_k_t, d_v_t = _slot(space, 4, k), _slot(space, 5, k)
        clear(d_k_t)
        clear(d_v_t)
        for first in range(part * BLOCK, length, parts * BLOCK):
            start, end = key_range(first, length, window)
            panel = _panel(kept, space, head * length + first)
            if are_raw:
                _dot(panel, q[first:end], k_t[:, start:end], rel_k_t)
                _add_by_lag(by_lag(panel, end - first, end - start), lag_bias[head : head + 1])
                mask(panel, end - first, end - start, window)
            _dot(d_panel, d_z[first:end], v_t[:, start:end], rel_v_t)
            scores = whole_vectors(panel, end - first, end - start)
            d_scores = clear_margin(d_panel, end - first, end - start)
            _softmax_backward(scores, d_scores, _head(totals, head, 2)[first:end], are_raw)
            _average(d_q[first:end], d_panel, k[start:end], own_rel_k)
            _scatter(d_k_t[:, start:end], _head(d_rel_k, head, d_head), d_panel, q[first:end])
            _scatter(d_v_t[:, start:end], _head(d_rel_v, head, d_head), panel, d_z[first:end])
        transpose(_head(d_qkv, heads + head, d_head), d_k_t)
        transpose(_head(d_qkv, 2 * heads + head, d_head), d_v_t)

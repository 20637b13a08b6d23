"""Grouped GEMMs. A BLAS call per row would cost more than most rows' arithmetic."""

import numpy as np

from jagtree.core.arrays import Indices, NDArray
from jagtree.kernels.budget import Budget
from jagtree.kernels.cpu.copy import row_at
from jagtree.kernels.jit import inlined, kernel, parallel_for, read_only, simd

# Four rows of this many float32 sums take half the CPU's vector registers.
_LANES = 64 if simd.REGISTER_BYTES == 64 else 16
_TILE_ROWS = 64  # of a result, which then stay in the cache for all its columns
_NANOSECONDS_PER_PRODUCT, _NANOSECONDS_PER_SUM = 0.02, 0.2


def row_products(
    out: NDArray,
    x: NDArray,
    dense: NDArray,
    bias: NDArray | None,
    offsets: Indices,
    transposed: bool,
    budget: Budget,
) -> None:
    cost = out.size * (x.shape[1] * _NANOSECONDS_PER_PRODUCT + _NANOSECONDS_PER_SUM)
    flat = [read_only(each.reshape(-1)) for each in (x, dense, out[:0] if bias is None else bias)]
    arguments = out.reshape(-1), *flat, offsets, x.shape[1], out.shape[1], transposed
    parallel_for(_row_products, len(out), cost, *arguments, budget=budget, grain=_TILE_ROWS)


@kernel
def _row_products(
    start: int,
    stop: int,
    out: NDArray,
    x: NDArray,
    dense: NDArray,
    bias: NDArray,  # empty for none
    offsets: Indices,
    inner: int,
    columns: int,
    transposed: bool,
) -> None:
    # Threads split the items, so one long row is shared too.
    turned = np.empty(inner * columns if transposed else 0, out.dtype)
    for row in range(row_at(offsets, start), len(offsets) - 1):
        first = max(offsets[row], start)
        if first >= stop:
            break
        last = min(max(offsets[row + 1], first), stop)
        matrix, own_bias = dense[row * inner * columns :], bias[row * columns :]
        for n in range(columns if transposed and first < last else 0):
            for k in range(inner):
                turned[np.uint64(k * columns + n)] = matrix[np.uint64(n * inner + k)]
        for item in range(first, last, _TILE_ROWS):
            target, a, rows = out[item * columns :], x[item * inner :], min(last - item, _TILE_ROWS)
            if transposed:
                _multiply(target, a, inner, 1, turned, own_bias, rows, inner, columns)
            else:
                _multiply(target, a, inner, 1, matrix, own_bias, rows, inner, columns)


def outer_sums(out: NDArray, sums: NDArray, x: NDArray, y: NDArray, offsets: Indices) -> None:
    cost = y.size * x.shape[1] * _NANOSECONDS_PER_PRODUCT + out.size * _NANOSECONDS_PER_SUM
    tiles = max(-(-x.shape[1] // _TILE_ROWS), 1)
    arrays = out.reshape(-1), sums, read_only(x.reshape(-1)), read_only(y.reshape(-1)), offsets
    parallel_for(_outer_sums, len(sums) * tiles, cost, *arrays, *x.shape, tiles)


@kernel
def _outer_sums(
    start: int,
    stop: int,
    out: NDArray,
    sums: NDArray,
    x: NDArray,
    y: NDArray,
    offsets: Indices,
    total: int,
    inner: int,
    tiles: int,  # for each row
) -> None:
    columns = sums.shape[1]
    for tile in range(start, stop):
        row, k = tile // tiles, tile % tiles * _TILE_ROWS
        first = min(max(offsets[row], 0), total)
        depth = min(max(offsets[row + 1], first), total) - first
        target, a, b = (
            out[(row * inner + k) * columns :],
            x[first * inner + k :],
            y[first * columns :],
        )
        _multiply(target, a, 1, inner, b, y[:0], min(inner - k, _TILE_ROWS), depth, columns)
        for column in range(0, 0 if k else columns, _LANES):
            width, summed = columns - column, simd.load(b, 0, 0, _LANES)
            for item in range(depth):
                line = simd.load(b, item * columns + column, width, _LANES)
                summed = simd.multiply_add(line, sums.dtype.type(1), summed)
            simd.store(sums[row], column, width, summed)


@inlined
def _multiply(
    out: NDArray,
    a: NDArray,
    a_row_stride: int,
    a_depth_stride: int,
    b: NDArray,
    bias: NDArray,
    rows: int,
    depth: int,
    columns: int,
) -> None:
    """`out[rows, columns] = a[rows, depth] @ b[depth, columns] + bias`, on flat arrays."""
    for column in range(0, columns, _LANES):
        width = columns - column
        initial = simd.load(bias, column, width if len(bias) else 0, _LANES)
        for r0 in range(0, rows, 4):
            # Past the last row, it is computed again rather than branched around.
            r1, r2, r3 = min(r0 + 1, rows - 1), min(r0 + 2, rows - 1), min(r0 + 3, rows - 1)
            sum0 = sum1 = sum2 = sum3 = initial
            for k in range(depth):
                line = simd.load(b, k * columns + column, width, _LANES)
                at = k * a_depth_stride
                sum0 = simd.multiply_add(line, a[np.uint64(at + r0 * a_row_stride)], sum0)
                sum1 = simd.multiply_add(line, a[np.uint64(at + r1 * a_row_stride)], sum1)
                sum2 = simd.multiply_add(line, a[np.uint64(at + r2 * a_row_stride)], sum2)
                sum3 = simd.multiply_add(line, a[np.uint64(at + r3 * a_row_stride)], sum3)
            simd.store(out, r0 * columns + column, width, sum0)
            simd.store(out, r1 * columns + column, width, sum1)
            simd.store(out, r2 * columns + column, width, sum2)
            simd.store(out, r3 * columns + column, width, sum3)

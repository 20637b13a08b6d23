"""The grouped GEMM. A BLAS call per row would cost more than most rows' arithmetic."""

import numpy as np

from jagtree.core.arrays import Indices, NDArray
from jagtree.kernels.jit import kernel, parallel_for, read_only, simd
from jagtree.kernels.primitives.products import Products

# Four rows of this many float32 sums take half the CPU's vector registers.
_LANES = 64 if simd.REGISTER_BYTES == 64 else 16


def multiply(
    out: NDArray, a: NDArray, b: NDArray, bias: NDArray | None, products: Products
) -> None:
    tiles = products.tiles
    cost = int(tiles[:, 4] @ tiles[:, 5]) * products.columns * 0.02 + out.size * 0.2
    bias = np.empty(0, out.dtype) if bias is None else bias
    parallel_for(_multiply, len(tiles), cost, out, *map(read_only, (a, b, bias)), *products)


@kernel
def _multiply(
    start: int,
    stop: int,
    out: NDArray,
    a: NDArray,
    b: NDArray,
    bias: NDArray,
    tiles: Indices,
    inner: int,
    transposed: bool,
    columns: int,
) -> None:
    a_row_stride, a_depth_stride = (1, inner) if transposed else (inner, 1)
    for tile in range(start, stop):
        out_start, a_start, b_start, bias_start, rows, depth = tiles[tile]
        for column in range(0, columns, _LANES):
            width = columns - column
            initial = simd.load(bias, bias_start + column, width if len(bias) else 0, _LANES)
            for r0 in range(0, rows, 4):
                # Past the last row, it is computed again rather than branched around.
                r1, r2, r3 = min(r0 + 1, rows - 1), min(r0 + 2, rows - 1), min(r0 + 3, rows - 1)
                sum0 = sum1 = sum2 = sum3 = initial
                for k in range(depth):
                    line = simd.load(b, b_start + k * columns + column, width, _LANES)
                    at = a_start + k * a_depth_stride
                    sum0 = simd.multiply_add(line, a[np.uint64(at + r0 * a_row_stride)], sum0)
                    sum1 = simd.multiply_add(line, a[np.uint64(at + r1 * a_row_stride)], sum1)
                    sum2 = simd.multiply_add(line, a[np.uint64(at + r2 * a_row_stride)], sum2)
                    sum3 = simd.multiply_add(line, a[np.uint64(at + r3 * a_row_stride)], sum3)
                simd.store(out, out_start + r0 * columns + column, width, sum0)
                simd.store(out, out_start + r1 * columns + column, width, sum1)
                simd.store(out, out_start + r2 * columns + column, width, sum2)
                simd.store(out, out_start + r3 * columns + column, width, sum3)

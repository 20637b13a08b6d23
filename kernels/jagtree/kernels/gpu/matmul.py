"""The grouped GEMM."""

import math

import torch
import triton.language as tl
from torch import Tensor

from jagtree.kernels.gpu.launch import INTERPRETED, gpu_kernel, launch
from jagtree.kernels.gpu.transfer import upload
from jagtree.kernels.primitives.products import TILE_ROWS, Products

# The interpreter's bfloat16 arithmetic is silently wrong.
MULTIPLIES_HALVES = not INTERPRETED

_COLUMNS = 64


def multiply(out: Tensor, a: Tensor, b: Tensor, bias: Tensor | None, products: Products) -> None:
    tiles, inner, transposed, columns = products
    chunks = -(-columns // _COLUMNS)
    tf32 = out.dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32"
    # Wide loads need every matrix row to start on 16 bytes, and the compiler to be told so.
    addresses = out.data_ptr(), a.data_ptr(), b.data_ptr()
    aligned = math.gcd(16, inner * a.itemsize, columns * a.itemsize, *addresses) == 16
    launch(
        _multiply,
        len(tiles) * chunks,
        out,
        a.data_ptr(),
        b.data_ptr(),
        out if bias is None else bias,
        upload(tiles, out.device),
        inner,
        columns,
        0 if bias is None else columns,
        chunks,
        TRANSPOSED=transposed,
        ALIGN=16 // a.itemsize if aligned else 1,
        PRECISION="tf32" if tf32 else "ieee",
        ROWS=TILE_ROWS,
        COLUMNS=_COLUMNS,
        DEPTH=32 if a.itemsize == 2 else 16,
        num_warps=4 if aligned else 8,  # narrow loads take a pointer each, and would spill
    )


@gpu_kernel
def _multiply(
    out_ptr: tl.tensor,
    a: tl.int64,  # addresses
    b: tl.int64,
    bias_ptr: tl.tensor,
    tiles_ptr: tl.tensor,  # [tiles, 6], as in Products
    inner: tl.int64,  # a's row length in memory
    columns: tl.int64,
    bias_columns: tl.int64,  # 0 for no bias
    chunks: tl.int32,
    TRANSPOSED: tl.constexpr,
    ALIGN: tl.constexpr,
    PRECISION: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    # A program owns COLUMNS columns of one tile.
    number: tl.constexpr = out_ptr.dtype.element_ty
    size: tl.constexpr = number.primitive_bitwidth // 8
    tile = tiles_ptr + (tl.program_id(0) // chunks).to(tl.int64) * 6
    a_ptr = tl.multiple_of((a + tl.load(tile + 1) * size).to(tl.pointer_type(number)), ALIGN * size)
    b_ptr = tl.multiple_of((b + tl.load(tile + 2) * size).to(tl.pointer_type(number)), ALIGN * size)
    rows, depth = tl.load(tile + 4), tl.load(tile + 5)
    # Rounding changes none of these, and shows the compiler that they are multiples of ALIGN.
    inner, columns = inner // ALIGN * ALIGN, columns // ALIGN * ALIGN
    if TRANSPOSED:
        rows = rows // ALIGN * ALIGN
    else:
        depth = depth // ALIGN * ALIGN
    row = tl.arange(0, ROWS).to(tl.int64)[:, None]
    column = ((tl.program_id(0) % chunks).to(tl.int64) * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    sums = tl.zeros((ROWS, COLUMNS), tl.float64 if size == 8 else tl.float32)
    sums += tl.load(bias_ptr + tl.load(tile + 3) + column, column < bias_columns, 0).to(sums.dtype)
    for first in range(0, depth, DEPTH):
        k = first + tl.arange(0, DEPTH)
        at = row + k[None, :] * inner if TRANSPOSED else row * inner + k[None, :]
        left = tl.load(a_ptr + at, (row < rows) & (k[None, :] < depth), 0)
        right = tl.load(
            b_ptr + k[:, None] * columns + column, (k[:, None] < depth) & (column < columns), 0
        )
        sums = tl.dot(left, right, sums, input_precision=PRECISION, out_dtype=sums.dtype)
    target = tl.multiple_of(out_ptr + tl.load(tile), ALIGN * size) + row * columns + column
    tl.store(target, sums.to(number), (row < rows) & (column < columns))

"""Grouped GEMMs: a matrix product for each row."""

import torch
import triton.language as tl
from torch import Tensor

from jagtree.kernels.budget import Budget
from jagtree.kernels.gpu.launch import INTERPRETED, device_function, gpu_kernel, launch
from jagtree.kernels.gpu.tiling import find_row
from jagtree.kernels.gpu.units import unit_for

# The interpreter's bfloat16 arithmetic is silently wrong.
MULTIPLIES_HALVES = not INTERPRETED

TILE = 64
"""A program owns TILE x TILE of a result."""


def row_products(
    out: Tensor,
    x: Tensor,
    dense: Tensor,
    bias: Tensor | None,
    offsets: Tensor,
    transposed: bool,
    budget: Budget,
) -> None:
    (total, inner), columns, rows = x.shape, out.shape[1], offsets.shape[0] - 1
    chunks = -(-columns // TILE)
    arrays = out, x, dense, out if bias is None else bias, offsets
    numbers = rows, total, inner, columns, 0 if bias is None else columns, chunks
    form = _form(inner, columns, out, x, dense)
    programs = (total // TILE + rows) * chunks
    launch(_row_products, programs, *arrays, *numbers, TRANSPOSED=transposed, **form)


def outer_sums(out: Tensor, sums: Tensor, x: Tensor, y: Tensor, offsets: Tensor) -> None:
    rows, inner, columns = out.shape
    tiles, chunks = max(-(-inner // TILE), 1), -(-columns // TILE)
    arguments = sums, out, x, y, offsets, x.shape[0], inner, columns, tiles, chunks
    # Left to itself, the assembler aims at 96 registers for float32, and spills.
    form = _form(inner, columns, out, x, y) | {"maxnreg": 255 if out.itemsize == 8 else 128}
    launch(_outer_sums, rows * tiles * chunks, *arguments, **form)


def _form(inner: int, columns: int, *matrices: Tensor) -> dict[str, object]:
    size = matrices[0].itemsize
    tf32 = size == 4 and torch.backends.cuda.matmul.fp32_precision == "tf32"
    # Wide loads need every matrix row to start on 16 bytes, and the compiler to be told so.
    aligned = unit_for((inner | columns) * size % 16, *matrices) == 16
    return {
        "ALIGN": 16 // size if aligned else 1,
        "PRECISION": "tf32" if tf32 else "ieee",
        "TILE": TILE,
        "DEPTH": 32 if size == 2 else 16,
        "num_warps": 4 if aligned else 8,  # narrow loads take a pointer each, and would spill
    }


@device_function
def _aligned(matrix_ptr: tl.tensor, start: tl.tensor, ALIGN: tl.constexpr) -> tl.tensor:
    return tl.multiple_of(
        matrix_ptr + start, ALIGN * matrix_ptr.dtype.element_ty.primitive_bitwidth // 8
    )


@device_function
def _zeros(number: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tl.tensor:
    return tl.zeros((ROWS, COLUMNS), tl.float64 if number == tl.float64 else tl.float32)


@gpu_kernel
def _row_products(
    out_ptr: tl.tensor,  # [total, columns]
    x_ptr: tl.tensor,  # [total, inner]
    dense_ptr: tl.tensor,  # [rows, inner, columns], or with the last two TRANSPOSED
    bias_ptr: tl.tensor,  # [rows, columns]
    offsets_ptr: tl.tensor,  # [rows + 1]
    rows: tl.int64,
    total: tl.int64,
    inner: tl.int64,
    columns: tl.int64,
    bias_columns: tl.int64,  # 0 for no bias
    chunks: tl.int32,
    TRANSPOSED: tl.constexpr,
    ALIGN: tl.constexpr,
    PRECISION: tl.constexpr,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    tile = (tl.program_id(0) // chunks).to(tl.int64)
    row = find_row(offsets_ptr, rows, tile, TILE)
    start, end = tl.load(offsets_ptr + row), tl.load(offsets_ptr + row + 1, row < rows, 0)
    first = start + (tile - (start // TILE + row)) * TILE
    count = tl.minimum(end, total) - first
    if (first < 0) | (first >= total) | (count <= 0) | (row >= rows):  # a row has a spare tile
        return
    # Rounding changes neither, and shows the compiler that they are multiples of ALIGN.
    inner, columns = inner // ALIGN * ALIGN, columns // ALIGN * ALIGN
    a_ptr = _aligned(x_ptr, first * inner, ALIGN)
    b_ptr = _aligned(dense_ptr, row * inner * columns, ALIGN)
    item = tl.arange(0, TILE).to(tl.int64)[:, None]
    column = ((tl.program_id(0) % chunks).to(tl.int64) * TILE + tl.arange(0, TILE))[None, :]
    sums = _zeros(out_ptr.dtype.element_ty, TILE, TILE)
    sums += tl.load(bias_ptr + row * columns + column, column < bias_columns, 0).to(sums.dtype)
    for done in range(0, inner, DEPTH):
        k = done + tl.arange(0, DEPTH)
        left = tl.load(a_ptr + item * inner + k[None, :], (item < count) & (k[None, :] < inner), 0)
        at = k[:, None] + column * inner if TRANSPOSED else k[:, None] * columns + column
        right = tl.load(b_ptr + at, (k[:, None] < inner) & (column < columns), 0)
        sums = tl.dot(left, right, sums, input_precision=PRECISION, out_dtype=sums.dtype)
    target = _aligned(out_ptr, first * columns, ALIGN) + item * columns + column
    tl.store(target, sums.to(out_ptr.dtype.element_ty), (item < count) & (column < columns))


@gpu_kernel
def _outer_sums(
    sums_ptr: tl.tensor,  # [rows, columns]
    out_ptr: tl.tensor,  # [rows, inner, columns]
    x_ptr: tl.tensor,  # [total, inner]
    y_ptr: tl.tensor,  # [total, columns]
    offsets_ptr: tl.tensor,  # [rows + 1]
    total: tl.int64,
    inner: tl.int64,
    columns: tl.int64,
    tiles: tl.int32,
    chunks: tl.int32,
    ALIGN: tl.constexpr,
    PRECISION: tl.constexpr,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    # A program walks one row's items in order, so no sum depends on how programs are scheduled.
    number: tl.constexpr = out_ptr.dtype.element_ty
    row = (tl.program_id(0) // chunks // tiles).to(tl.int64)
    tile = tl.program_id(0) // chunks % tiles
    first = tl.minimum(tl.maximum(tl.load(offsets_ptr + row), 0), total)
    count = tl.minimum(tl.maximum(tl.load(offsets_ptr + row + 1), first), total) - first
    inner, columns = inner // ALIGN * ALIGN, columns // ALIGN * ALIGN
    a_ptr, b_ptr = _aligned(x_ptr, first * inner, ALIGN), _aligned(y_ptr, first * columns, ALIGN)
    k = (tile.to(tl.int64) * TILE + tl.arange(0, TILE))[:, None]
    column = ((tl.program_id(0) % chunks).to(tl.int64) * TILE + tl.arange(0, TILE))[None, :]
    products, items = _zeros(number, TILE, TILE), _zeros(number, DEPTH, TILE)
    for done in range(0, count, DEPTH):
        item = done + tl.arange(0, DEPTH)
        left = tl.load(a_ptr + k + item[None, :] * inner, (k < inner) & (item[None, :] < count), 0)
        is_read = (item[:, None] < count) & (column < columns)
        right = tl.load(b_ptr + item[:, None] * columns + column, is_read, 0)
        products = tl.dot(
            left, right, products, input_precision=PRECISION, out_dtype=products.dtype
        )
        items += right.to(items.dtype)
    sums = tl.sum(items, 0, keep_dims=True).to(number)
    tl.store(sums_ptr + row * columns + column, sums, (tile == 0) & (column < columns))
    target = _aligned(out_ptr, row * inner * columns, ALIGN) + k * columns + column
    tl.store(target, products.to(number), (k < inner) & (column < columns))

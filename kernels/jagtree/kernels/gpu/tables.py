"""Reading and adding to the rows of a table, by index."""

import torch
import triton.language as tl
from torch import Tensor

from jagtree.kernels.budget import Budget
from jagtree.kernels.gpu.launch import gpu_kernel, launch
from jagtree.kernels.gpu.tiling import is_within, matrix_tiles, tile_cells
from jagtree.kernels.gpu.units import unit_for, units_at

TILE = 1024
_SPARE_ROWS = 1024


def gather_rows(out: Tensor, table: Tensor, indices: Tensor, budget: Budget) -> None:
    unit = unit_for(row := out.nbytes // (rows := out.shape[0]), out, table)
    programs, *tiling = matrix_tiles(rows, row // unit, TILE)
    numbers = table.shape[0], rows, row // unit, *tiling
    launch(_gather_rows, programs, out, table, indices, *numbers, UNIT=unit, TILE=TILE)


@gpu_kernel
def _gather_rows(
    out_ptr: tl.pi32_t,  # [rows, width] units
    table_ptr: tl.pi32_t,  # [entries, width] units
    indices_ptr: tl.tensor,  # [rows]
    entries: tl.int64,
    rows: tl.int64,
    width: tl.int64,
    shift: tl.int32,
    chunks: tl.int32,
    UNIT: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    # A program owns TILE units of the output: several short rows, or part of a long one.
    row, column = tile_cells(shift, chunks, TILE)
    inside = (row < rows) & (column < width)
    index = tl.load(indices_ptr + row, inside, -1)
    source = units_at(table_ptr.to(tl.int64), index * width + column, UNIT)
    words = tl.load(source, is_within(index, entries)[:, None], 0)
    tl.store(units_at(out_ptr.to(tl.int64), row * width + column, UNIT), words, inside[:, None])


def scatter_add_rows(out: Tensor, rows: Tensor, indices: Tensor) -> None:
    if torch.are_deterministic_algorithms_enabled():
        _add_in_order(out, rows, indices)
        return
    out.zero_()
    if rows.numel():
        programs, *tiling = matrix_tiles(len(rows), rows.shape[1], TILE)
        numbers = len(out), *rows.shape, *tiling
        launch(_scatter_add_rows, programs, out, rows, indices, *numbers, TILE=TILE)


def _add_in_order(out: Tensor, rows: Tensor, indices: Tensor) -> None:
    """torch then sorts the indices, and sums each run in turn. So padding is spread over many."""
    spare = len(out) + torch.arange(len(indices), device=out.device) % _SPARE_ROWS
    targets = torch.where((indices >= 0) & (indices < len(out)), indices, spare)
    sums = out.new_zeros(len(out) + _SPARE_ROWS, out.shape[1]).index_add_(0, targets, rows)
    out.copy_(sums[: len(out)])


@gpu_kernel
def _scatter_add_rows(
    out_ptr: tl.tensor,  # [entries, width], zeros
    rows_ptr: tl.tensor,  # [rows, width]
    indices_ptr: tl.tensor,  # [rows]
    entries: tl.int64,
    rows: tl.int64,
    width: tl.int64,
    shift: tl.int32,
    chunks: tl.int32,
    TILE: tl.constexpr,
) -> None:
    # A program owns TILE elements of the rows.
    row, column = tile_cells(shift, chunks, TILE)
    index = tl.load(indices_ptr + row, (row < rows) & (column < width), -1)
    is_added = is_within(index, entries)
    values = tl.load(rows_ptr + row * width + column, is_added)
    tl.atomic_add(out_ptr + index * width + column, values, is_added, sem="relaxed")

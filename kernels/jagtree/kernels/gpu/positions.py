"""Positions of items in their rows."""

import triton.language as tl
from torch import Tensor

from jagtree.kernels.budget import Budget
from jagtree.kernels.gpu.launch import asserting_kernel, gpu_kernel, launch
from jagtree.kernels.gpu.tiling import even_rows, find_rows, is_within, tile_positions

TILE = 512


def number_items(out: Tensor, offsets: Tensor, budget: Budget) -> None:
    size = out.shape[1]
    launch(_number_items, -(-size // TILE), out, offsets, len(offsets) - 1, size, TILE=TILE)


@gpu_kernel
def _number_items(
    out_ptr: tl.tensor,  # [2, size]
    offsets_ptr: tl.tensor,  # [rows + 1]
    rows: tl.int64,
    size: tl.int64,
    TILE: tl.constexpr,
) -> None:
    position, row = tile_positions(TILE), find_rows(offsets_ptr, rows, 1, TILE)
    tl.store(out_ptr + position, row, position < size)
    tl.store(out_ptr + size + position, position - tl.load(offsets_ptr + row), position < size)


def kept_positions(
    bounds: Tensor,
    found: Tensor,
    topk: Tensor,
    rows: Tensor,
    offsets: Tensor,
    dropped: Tensor,
    padded: Tensor,
    drop_left: bool,
    pad_left: bool,
) -> None:
    """Stream compaction: one pass marks the kept columns, a scan places them, and one writes."""
    if not (size := len(found)):
        bounds.zero_()
        return
    before, width = found.new_zeros(size + 1), topk.shape[1]
    arguments = topk, rows, offsets, dropped, padded, len(dropped), width, size
    sides, programs = (int(drop_left), int(pad_left)), -(-size // TILE)
    launch(_kept_positions, programs, found, before, *arguments, *sides, 0, TILE=TILE)
    before.cumsum_(0)
    launch(_kept_positions, programs, found, before, *arguments, *sides, 1, TILE=TILE)
    bounds.copy_(before[::width])


@asserting_kernel
def _kept_positions(
    found_ptr: tl.tensor,  # [size]
    before_ptr: tl.tensor,  # [size + 1]
    topk_ptr: tl.tensor,  # [size / width, width]
    rows_ptr: tl.tensor,  # [size / width]
    offsets_ptr: tl.tensor,  # [source_rows + 1]
    dropped_ptr: tl.tensor,  # [source_rows]
    padded_ptr: tl.tensor,
    source_rows: tl.int64,
    width: tl.int64,
    size: tl.int64,
    drop_left: tl.int32,
    pad_left: tl.int32,
    is_placed: tl.int32,
    TILE: tl.constexpr,
) -> None:
    position = tile_positions(TILE)
    inside = position < size
    row = tl.load(rows_ptr + even_rows(width, TILE), inside, 0)
    is_row = inside & is_within(row, source_rows)
    start, dropped = tl.load(offsets_ptr + row, is_row, 0), tl.load(dropped_ptr + row, is_row, 0)
    count = tl.load(offsets_ptr + row + 1, is_row, 0) - start - dropped
    padded, column = tl.load(padded_ptr + row, is_row, 0), tl.load(topk_ptr + position, inside, 0)
    tl.device_assert(is_row | ~inside, "topk_index: rows names no row of offsets")
    fits = (start >= 0) & (count >= 0) & (dropped >= 0) & (padded >= 0)
    tl.device_assert(fits, "topk_index: dropped or padded does not fit its row")
    item = column - padded * pad_left
    is_kept = is_row & (column >= padded * pad_left) & (item < count)
    if is_placed:
        target = tl.load(before_ptr + position, is_kept, 0)
        tl.store(found_ptr + target, start + dropped * drop_left + item, is_kept)
    else:
        tl.store(before_ptr + position + 1, is_kept, inside)
        tl.store(found_ptr + position, 0, inside)

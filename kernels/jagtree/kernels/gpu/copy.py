"""Copies between rows. A program owns a tile of the output, so skewed rows cost nothing."""

import functools

import torch
import triton.language as tl
from torch import Tensor

from jagtree.core.arrays import Device
from jagtree.core.ops.window import PerRow
from jagtree.kernels.budget import Budget
from jagtree.kernels.gpu.launch import gpu_kernel, launch
from jagtree.kernels.gpu.tiling import even_rows, find_rows, is_within, tile_positions
from jagtree.kernels.gpu.units import unit_for, units_at
from jagtree.kernels.primitives.rows import Rows

TILE = 1024
_TRIM_ROWS, _TRIM_COLUMNS = 16, 128
_PER_ROW = tl.constexpr(-1)
"""In place of an option's one value: read it from its array."""


@functools.cache
def _unused(device: Device, dtype: torch.dtype) -> Tensor:
    """For a pointer that a call does not read. None would compile another form."""
    return torch.empty(0, dtype=dtype, device=device)


def _option(value: PerRow, unused: Tensor) -> tuple[Tensor, int]:
    return (unused, int(value)) if isinstance(value, int) else (value, _PER_ROW.value)


def copy_rows(
    out: Tensor,
    source: Tensor,
    rows: Rows,
    new_rows: Rows,
    drop_left: PerRow,
    pad_left: PerRow,
    fill: int,
    budget: Budget,
) -> None:
    unit = unit_for(item := (size := out.nbytes) // new_rows.size, out, source)
    no_offsets, no_flags = _unused(out.device, torch.int64), _unused(out.device, torch.bool)
    starts = no_offsets if rows.offsets is None else rows.offsets
    launch(
        _copy_rows,
        -(-size // (unit * TILE)),
        out,
        no_offsets if new_rows.offsets is None else new_rows.offsets,
        new_rows.width,
        new_rows.size,
        source,
        starts,
        *((starts, 1) if rows.ends is None else (rows.ends, 0)),
        rows.width,
        rows.size,
        rows.number,
        item // unit,
        *_option(drop_left, no_flags),
        *_option(pad_left, no_flags),
        fill,
        TO_DENSE=new_rows.offsets is None,
        UNIT=unit,
        TILE=TILE,
        num_warps=8,  # four units a thread: with eight, registers leave an SM a fifth full
    )


@gpu_kernel
def _copy_rows(
    out_ptr: tl.pi32_t,  # [size, lanes] units
    offsets_ptr: tl.tensor,  # [rows + 1], unless TO_DENSE
    width: tl.int64,  # if TO_DENSE
    size: tl.int64,
    source_ptr: tl.pi32_t,  # [source_size, lanes] units
    starts_ptr: tl.tensor,  # read if `source_width` is -1
    ends_ptr: tl.tensor,
    ends_shift: tl.int32,  # 1 if both are the same offsets
    source_width: tl.int64,
    source_size: tl.int64,
    rows: tl.int64,
    lanes: tl.int64,
    drop_left_ptr: tl.tensor,  # [rows]
    drop_left: tl.int32,
    pad_left_ptr: tl.tensor,  # [rows]
    pad_left: tl.int32,
    fill: tl.int64,
    TO_DENSE: tl.constexpr,
    UNIT: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    position = tile_positions(TILE)
    if not TO_DENSE:
        row = find_rows(offsets_ptr, rows, lanes, TILE)
        begin = tl.load(offsets_ptr + row, row < rows, 0)
        slots = tl.load(offsets_ptr + row + 1, row < rows, 0) - begin
    else:
        row = even_rows(width * lanes, TILE)
        begin, slots = row * width, width
    if source_width < 0:
        start = tl.load(starts_ptr + row, row < rows, 0)
        length = tl.load(ends_ptr + ends_shift + row, row < rows, 0) - start
    else:
        start, length = row * source_width, tl.zeros_like(row) + source_width
    count = tl.minimum(length, slots)
    if drop_left != 0:
        from_end = tl.load(drop_left_ptr + row, (row < rows) & (drop_left == _PER_ROW), 1)
        start += tl.where(from_end, length - count, 0)
    if pad_left != 0:
        to_end = tl.load(pad_left_ptr + row, (row < rows) & (pad_left == _PER_ROW), 1)
        begin += tl.where(to_end, slots - count, 0)
    at = position - begin * lanes
    taken = start * lanes + at
    is_copied = is_within(at, count * lanes) & is_within(taken, source_size * lanes)
    source = units_at(source_ptr.to(tl.int64), taken, UNIT)
    words = tl.load(source, is_copied[:, None], tl.cast(fill, source.dtype.element_ty))
    tl.store(
        units_at(out_ptr.to(tl.int64), position, UNIT), words, (position < size * lanes)[:, None]
    )


def move_halves(
    joined: Tensor,
    left: Tensor,
    right: Tensor,
    offsets: Tensor,
    left_offsets: Tensor,
    prefix: int,
    budget: Budget,
    *,
    joins: bool,
) -> None:
    size, left_size = joined.shape[0], left.shape[0]
    unit = unit_for(item := joined.nbytes // size, joined, left, right)
    arrays, lanes = (joined, left, right, offsets, left_offsets), item // unit
    numbers = offsets.shape[0] - 1, lanes, size, left_size, prefix, int(joins)
    launch(_move_halves, -(-size * lanes // TILE), *arrays, *numbers, UNIT=unit, TILE=TILE)


@gpu_kernel
def _move_halves(
    joined_ptr: tl.pi32_t,  # [size, lanes] units
    left_ptr: tl.pi32_t,  # [left_size, lanes]
    right_ptr: tl.pi32_t,  # [size - left_size, lanes]
    offsets_ptr: tl.tensor,  # [rows + 1]
    left_offsets_ptr: tl.tensor,
    rows: tl.int64,
    lanes: tl.int64,
    size: tl.int64,
    left_size: tl.int64,
    prefix: tl.int64,
    joins: tl.int32,
    UNIT: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    # A program owns a tile of the joined rows, whichever way the items go.
    position, row = tile_positions(TILE), find_rows(offsets_ptr, rows, lanes, TILE)
    at = position - (tl.load(offsets_ptr + row) + prefix) * lanes
    lefts_before = tl.load(left_offsets_ptr + row) * lanes
    lefts_through = tl.load(left_offsets_ptr + row + 1, row < rows, 0) * lanes
    is_left = is_within(at, lefts_through - lefts_before)
    index = tl.where(
        is_left, lefts_before + at, position - tl.where(at < 0, lefts_before, lefts_through)
    )
    half_size = tl.where(is_left, left_size, size - left_size) * lanes
    inside = ((position < size * lanes) & is_within(index, half_size))[:, None]
    half = tl.where(is_left, left_ptr.to(tl.int64), right_ptr.to(tl.int64)) + index * UNIT
    whole = joined_ptr.to(tl.int64) + position * UNIT
    words = tl.load(units_at(tl.where(joins != 0, half, whole), 0, UNIT), inside)
    tl.store(units_at(tl.where(joins != 0, whole, half), 0, UNIT), words, inside)


def cut_offsets(out: Tensor, offsets: Tensor, keep: PerRow) -> None:
    option, size = _option(keep, offsets), out.shape[0]
    launch(_cut_lengths, -(-size // TILE), out, offsets, *option, size, TILE=TILE)
    out.cumsum_(0)


@gpu_kernel
def _cut_lengths(
    out_ptr: tl.tensor,  # [size]: 0, then each row's length
    offsets_ptr: tl.tensor,
    keep_ptr: tl.tensor,  # [size - 1]
    keep: tl.int64,
    size: tl.int64,
    TILE: tl.constexpr,
) -> None:
    row = tile_positions(TILE) - 1
    is_row = is_within(row, size - 1)
    length = tl.load(offsets_ptr + row + 1, is_row, 0) - tl.load(offsets_ptr + row, is_row, 0)
    most = tl.load(keep_ptr + row, is_row & (keep == _PER_ROW), keep)
    tl.store(out_ptr + row + 1, tl.maximum(tl.minimum(length, most), 0), row + 1 < size)


def trimmed_lengths(
    out: Tensor, bits: Tensor, mask: int, low: int, high: int, budget: Budget
) -> None:
    rows, width = bits.shape
    out.zero_()
    if chunks := -(-width // _TRIM_COLUMNS):
        arguments = out, bits, rows, width, chunks, mask, low, high
        programs = -(-rows // _TRIM_ROWS) * chunks
        launch(_trimmed_lengths, programs, *arguments, ROWS=_TRIM_ROWS, COLUMNS=_TRIM_COLUMNS)


@gpu_kernel
def _trimmed_lengths(
    lengths_ptr: tl.tensor,  # [rows], zeros
    bits_ptr: tl.tensor,  # [rows, width]
    rows: tl.int64,
    width: tl.int64,
    chunks: tl.int32,
    mask: tl.int64,
    low: tl.int64,
    high: tl.int64,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    # A program owns ROWS x COLUMNS elements.
    row = (tl.program_id(0) // chunks).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    first = (tl.program_id(0) % chunks).to(tl.int64) * COLUMNS
    lane = tl.arange(0, COLUMNS)[None, :]
    inside = (row < rows)[:, None] & (first + lane < width)
    bits = tl.load(bits_ptr + row[:, None] * width + first + lane, inside, 0).to(tl.int64) & mask
    # In 32 bits, a warp finds its maximum with one instruction.
    end = tl.max(tl.where(inside & ((bits < low) | (bits > high)), lane + 1, 0), 1)
    tl.atomic_max(lengths_ptr + row, first + end, end > 0, sem="relaxed")

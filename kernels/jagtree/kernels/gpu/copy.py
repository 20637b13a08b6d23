"""Copying segments and gathering rows, in the widest words that their addresses allow."""

import math

import numpy as np
import torch
import triton.language as tl
from torch import Tensor

from jagtree.core.arrays import Chunks, Indices
from jagtree.kernels.gpu.launch import device_function, gpu_kernel, launch
from jagtree.kernels.gpu.tiling import (
    find_runs,
    matrix_tiles,
    tile_cells,
    tile_owners,
    tile_positions,
)
from jagtree.kernels.gpu.transfer import download, upload_tables
from jagtree.kernels.jit import kernel
from jagtree.kernels.primitives.segments import Segments

TILE = 1024
_TRIM_ROWS, _TRIM_COLUMNS = 16, 128
_WORDS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def _as_words(out: Tensor, *sizes_and_addresses: int) -> tuple[Tensor, int, int]:
    """`out` as flat words, the bytes that one lane moves (up to 16), and the words in those."""
    unit = math.gcd(16, out.data_ptr(), *sizes_and_addresses)
    word = min(unit, 8)
    return out.view(-1).view(_WORDS[word]), unit, unit // word


@device_function
def _unit_at(address: tl.tensor, word: tl.constexpr, VECTOR: tl.constexpr) -> tl.tensor:
    # [lanes, VECTOR] pointers to each lane's words, which become one access.
    first = tl.multiple_of(address.to(tl.pointer_type(word)), VECTOR * word.primitive_bitwidth // 8)
    return first[:, None] + tl.arange(0, VECTOR)[None, :]


def copy_segments(out: Tensor, source: Chunks, segments: Segments, pattern: int) -> None:
    item = out.nbytes // len(out)
    addresses = [part.data_ptr() for part in source.parts]
    words, unit, vector = _as_words(out, item, *addresses)
    runs = _runs(np.array([addresses, source.starts[:-1]]), *segments, item, item // unit)
    size = out.nbytes // unit
    owners = tile_owners(runs[0], size, TILE)
    tables = upload_tables([*runs, owners], out.device)
    launch(_copy_segments, len(owners) - 1, words, *tables, size, pattern, VECTOR=vector, TILE=TILE)


@kernel
def _runs(
    parts: Indices,  # [2, parts]: each part's address, and its first item
    starts: Indices,
    counts: Indices,
    targets: Indices,
    item_bytes: int,
    item_lanes: int,
) -> tuple[Indices, Indices, Indices]:
    """The tables of `_copy_segments`, with no more entries to search than it needs."""
    begins, ends = np.zeros(len(counts) + 1, np.int64), np.zeros(len(counts) + 1, np.int64)
    origins = np.zeros(len(counts) + 1, np.int64)
    last = 0  # run 0 is empty, so that every position has a run at or before it
    for i in range(len(counts)):
        if counts[i]:
            part = np.searchsorted(parts[1], starts[i], side="right") - 1
            origin = parts[0, part] + (starts[i] - parts[1, part] - targets[i]) * item_bytes
            if origin != origins[last] or targets[i] * item_lanes != ends[last]:
                last += 1
                begins[last], origins[last] = targets[i] * item_lanes, origin
            ends[last] = (targets[i] + counts[i]) * item_lanes
    return begins[: last + 1], ends[: last + 1], origins[: last + 1]


@gpu_kernel
def _copy_segments(
    out_ptr: tl.tensor,  # [size, VECTOR] words
    begins_ptr: tl.tensor,  # [runs] where each starts in the output,
    ends_ptr: tl.tensor,  # where it ends,
    origins_ptr: tl.tensor,  # and the address that it would read output position 0 from
    owners_ptr: tl.tensor,
    size: tl.int64,
    pattern: tl.int64,
    VECTOR: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    # A program owns TILE lanes of the output.
    word: tl.constexpr = out_ptr.dtype.element_ty
    position = tile_positions(TILE)
    offset = position * (VECTOR * word.primitive_bitwidth // 8)
    run = find_runs(position, begins_ptr, owners_ptr)
    copied = position < tl.load(ends_ptr + run)
    source = _unit_at(tl.load(origins_ptr + run) + offset, word, VECTOR)
    words = tl.load(source, copied[:, None], tl.cast(pattern, word))
    target = _unit_at(out_ptr.to(tl.int64) + offset, word, VECTOR)
    tl.store(target, words, (position < size)[:, None])


def gather_rows(out: Tensor, table: Tensor, indices: Tensor) -> None:
    row = out.nbytes // len(out)
    words, unit, vector = _as_words(out, row, table.data_ptr())
    shape = len(out), row // unit
    programs, *tiling = matrix_tiles(*shape, TILE)
    arguments = indices, table.data_ptr(), *shape, *tiling
    launch(_gather_rows, programs, words, *arguments, VECTOR=vector, TILE=TILE)


@gpu_kernel
def _gather_rows(
    out_ptr: tl.tensor,  # [rows, width, VECTOR] words
    indices_ptr: tl.tensor,  # [rows]
    table: tl.int64,  # its address
    rows: tl.int64,
    width: tl.int64,
    shift: tl.int32,
    chunks: tl.int32,
    VECTOR: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    # A program owns TILE lanes of the output: several short rows, or part of a long one.
    word: tl.constexpr = out_ptr.dtype.element_ty
    unit: tl.constexpr = VECTOR * word.primitive_bitwidth // 8
    row, column = tile_cells(shift, chunks, TILE)
    inside = (row < rows) & (column < width)
    index = tl.load(indices_ptr + row, inside, -1)
    source = _unit_at(table + (index * width + column) * unit, word, VECTOR)
    target = _unit_at(out_ptr.to(tl.int64) + (row * width + column) * unit, word, VECTOR)
    tl.store(target, tl.load(source, (index >= 0)[:, None], 0), inside[:, None])


def scatter_add_rows(out: Tensor, rows: Tensor, indices: Tensor) -> None:
    out.zero_()
    if rows.numel():
        programs, *tiling = matrix_tiles(len(rows), rows.shape[1], TILE)
        launch(_scatter_add_rows, programs, out, rows, indices, *rows.shape, *tiling, TILE=TILE)


@gpu_kernel
def _scatter_add_rows(
    out_ptr: tl.tensor,  # [entries, width], zeros
    rows_ptr: tl.tensor,  # [rows, width]
    indices_ptr: tl.tensor,  # [rows]
    rows: tl.int64,
    width: tl.int64,
    shift: tl.int32,
    chunks: tl.int32,
    TILE: tl.constexpr,
) -> None:
    # A program owns TILE elements of the rows.
    row, column = tile_cells(shift, chunks, TILE)
    index = tl.load(indices_ptr + row, (row < rows) & (column < width), -1)
    values = tl.load(rows_ptr + row * width + column, index >= 0)
    tl.atomic_add(out_ptr + index * width + column, values, index >= 0, sem="relaxed")


def trimmed_lengths(bits: Tensor, mask: int, low: int, high: int) -> Indices:
    rows, width = bits.shape
    lengths = torch.zeros(rows, dtype=torch.int64, device=bits.device)
    chunks = -(-width // _TRIM_COLUMNS)
    arguments = bits, rows, width, chunks, mask, low, high
    programs = -(-rows // _TRIM_ROWS) * chunks
    launch(_trimmed_lengths, programs, lengths, *arguments, ROWS=_TRIM_ROWS, COLUMNS=_TRIM_COLUMNS)
    return download(lengths)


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

"""Copying segments and gathering rows, in the widest words that their addresses allow."""

import math
from typing import Any

import numpy as np
import torch
import triton.language as tl
from torch import Tensor

from jagtree.core.arrays import Chunks, Indices, to_host
from jagtree.kernels.gpu.launch import gpu_kernel, launch
from jagtree.kernels.gpu.tiling import find_runs, tile_owners, tile_positions
from jagtree.kernels.gpu.transfer import upload_tables
from jagtree.kernels.segments import Segments

TILE = 1024
_TRIM_ROWS, _TRIM_COLUMNS = 16, 128
_WORDS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def _as_words(out: Tensor, *sizes_and_addresses: int) -> tuple[Tensor, int, int]:
    """`out` as flat words, the bytes that one lane moves (up to 16), and the words in those."""
    unit = math.gcd(16, *sizes_and_addresses)
    word = min(unit, 8)
    return out.reshape(-1).view(torch.uint8).view(_WORDS[word]), unit, unit // word


def copy_segments(out: Tensor, source: Chunks, segments: Segments, pattern: int) -> None:
    """`pattern` is the fill, repeated to 8 bytes."""
    item = out.nbytes // len(out)
    addresses = np.array([part.data_ptr() for part in source.parts])
    words, unit, vector = _as_words(out, item, *addresses.tolist())
    # An empty segment comes first, so that every position has a segment at or before it.
    starts, counts, targets = (np.append(0, each[: len(segments.counts)]) for each in segments)
    part = np.searchsorted(source.starts[:-1], starts, side="right") - 1
    origins = addresses[part] + (starts - np.array(source.starts)[part] - targets) * item
    begins, ends, size = (
        targets * (item // unit),
        (targets + counts) * (item // unit),
        out.nbytes // unit,
    )
    owners = tile_owners(begins, size, TILE)
    tables = upload_tables([begins, ends, origins, owners], out.device)
    launch(_copy_segments, len(owners) - 1, words, *tables, size, pattern, VECTOR=vector, TILE=TILE)


@gpu_kernel("out_ptr")
def _copy_segments(
    out_ptr: Any,  # [size, VECTOR] words
    begins_ptr: Any,  # [segments] where each starts in the output,
    ends_ptr: Any,  # where it ends,
    origins_ptr: Any,  # and the address that it would read output position 0 from
    owners_ptr: Any,
    size: tl.int64,
    pattern: tl.int64,
    VECTOR: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    # A program owns TILE lanes of the output.
    word: tl.constexpr = out_ptr.dtype.element_ty
    position = tile_positions(TILE)
    segment = find_runs(position, begins_ptr, owners_ptr)
    copied = position < tl.load(ends_ptr + segment)
    unit: tl.constexpr = VECTOR * word.primitive_bitwidth // 8
    source = (tl.load(origins_ptr + segment) + position * unit).to(tl.pointer_type(word))
    source = tl.multiple_of(source, unit)
    lane = tl.arange(0, VECTOR)[None, :]
    words = tl.load(source[:, None] + lane, copied[:, None], tl.cast(pattern, word))
    tl.store(out_ptr + position[:, None] * VECTOR + lane, words, (position < size)[:, None])


def gather_rows(out: Tensor, table: Tensor, indices: Tensor) -> None:
    """`out[i] = table[indices[i]]`, or zeros where the index is -1."""
    row = out.nbytes // len(out)
    words, unit, vector = _as_words(out, row, table.data_ptr())
    size = out.nbytes // unit
    arguments = indices, table.data_ptr(), row // unit, size
    launch(_gather_rows, -(-size // TILE), words, *arguments, VECTOR=vector, TILE=TILE)


@gpu_kernel("out_ptr")
def _gather_rows(
    out_ptr: Any,  # [size, VECTOR] words
    indices_ptr: Any,  # [size / width]
    table: tl.int64,  # its address
    width: tl.int64,
    size: tl.int64,
    VECTOR: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    # A program owns TILE lanes of the output.
    word: tl.constexpr = out_ptr.dtype.element_ty
    position = tile_positions(TILE)
    row = position // width
    index = tl.load(indices_ptr + row, position < size, -1)
    unit: tl.constexpr = VECTOR * word.primitive_bitwidth // 8
    source = (table + (position + (index - row) * width) * unit).to(tl.pointer_type(word))
    source = tl.multiple_of(source, unit)
    lane = tl.arange(0, VECTOR)[None, :]
    words = tl.load(source[:, None] + lane, (index >= 0)[:, None], 0)
    tl.store(out_ptr + position[:, None] * VECTOR + lane, words, (position < size)[:, None])


def scatter_add_rows(out: Tensor, rows: Tensor, indices: Tensor) -> None:
    """`out[j]` is the sum of the `rows[i]` whose index is `j`. Both are [n, width]."""
    out.zero_()
    if size := rows.numel():
        launch(
            _scatter_add_rows, -(-size // TILE), out, rows, indices, out.shape[1], size, TILE=TILE
        )


@gpu_kernel("out_ptr")
def _scatter_add_rows(
    out_ptr: Any,
    rows_ptr: Any,
    indices_ptr: Any,
    width: tl.int64,
    size: tl.int64,
    TILE: tl.constexpr,
) -> None:
    # A program owns TILE elements of the rows.
    position = tile_positions(TILE)
    row = position // width
    index = tl.load(indices_ptr + row, position < size, -1)
    values = tl.load(rows_ptr + position, index >= 0)
    tl.atomic_add(out_ptr + position + (index - row) * width, values, index >= 0, sem="relaxed")


def trimmed_lengths(bits: Tensor, mask: int, low: int, high: int) -> Indices:
    """Per row of signed bits: how many precede the last run of `low <= b & mask <= high`.

    The host waits for the answer.
    """
    rows, width = bits.shape
    lengths = torch.zeros(rows, dtype=torch.int64, device=bits.device)
    chunks = -(-width // _TRIM_COLUMNS)
    arguments = bits, rows, width, chunks, mask, low, high
    programs = -(-rows // _TRIM_ROWS) * chunks
    launch(_trimmed_lengths, programs, lengths, *arguments, ROWS=_TRIM_ROWS, COLUMNS=_TRIM_COLUMNS)
    return to_host(lengths)


@gpu_kernel("lengths_ptr")
def _trimmed_lengths(
    lengths_ptr: Any,  # [rows], zeros
    bits_ptr: Any,  # [rows, width]
    rows: tl.int64,
    width: tl.int64,
    chunks: tl.int64,
    mask: tl.int64,
    low: tl.int64,
    high: tl.int64,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    # A program owns ROWS x COLUMNS elements.
    program = tl.program_id(0).to(tl.int64)
    row = program // chunks * ROWS + tl.arange(0, ROWS)
    column = (program % chunks * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    inside = (row < rows)[:, None] & (column < width)
    bits = tl.load(bits_ptr + row[:, None] * width + column, inside, 0).to(tl.int64) & mask
    ends = tl.where(inside & ((bits < low) | (bits > high)), column + 1, 0)
    tl.atomic_max(lengths_ptr + row, tl.max(ends, 1), row < rows, sem="relaxed")

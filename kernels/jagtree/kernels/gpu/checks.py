"""Checks of offsets and indices, as device assertions."""

import triton.language as tl
from torch import Tensor

from jagtree.kernels.gpu.launch import asserting_kernel, launch
from jagtree.kernels.gpu.tiling import even_rows, is_within, tile_positions

TILE = 512


def check_offsets(
    out: Tensor, given: Tensor, size: int, min_len: int, max_len: int, rule: str
) -> None:
    numbers = (count := out.shape[0]), size, min_len, max_len
    launch(_check_offsets, -(-count // TILE), out, given, *numbers, RULE=rule, TILE=TILE)


@asserting_kernel
def _check_offsets(
    out_ptr: tl.tensor,  # [count]
    given_ptr: tl.tensor,
    count: tl.int64,
    size: tl.int64,  # -1 for any
    min_len: tl.int64,
    max_len: tl.int64,
    RULE: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    at = tile_positions(TILE)
    start = tl.load(given_ptr + at, at < count, 0).to(tl.int64)
    end = tl.load(given_ptr + at + 1, at + 1 < count, 0).to(tl.int64)
    is_row = (end >= start) & (end - start >= min_len) & (end - start <= max_len)
    is_good = tl.where(at + 1 < count, is_row, (size < 0) | (start == size))
    tl.device_assert((at >= count) | (is_good & ((at > 0) | (start == 0))), RULE)
    tl.store(out_ptr + at, start, at < count)


def check_indices(out: Tensor, given: Tensor, entries: int, rule: str) -> None:
    count = out.shape[0]
    launch(_check_indices, -(-count // TILE), out, given, count, entries, RULE=rule, TILE=TILE)


@asserting_kernel
def _check_indices(
    out_ptr: tl.tensor,  # [count]
    given_ptr: tl.tensor,
    count: tl.int64,
    entries: tl.int64,
    RULE: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    at = tile_positions(TILE)
    index = tl.load(given_ptr + at, at < count, 0).to(tl.int64)
    tl.store(out_ptr + at, index, at < count)  # first, so that no register outlives the assertion
    tl.device_assert((at >= count) | is_within(index, entries), RULE)


def check_and_pad(
    out: Tensor, given: Tensor, offsets: Tensor, width: int, pad_left: bool, entries: int, rule: str
) -> None:
    numbers = (count := given.shape[0]), offsets.shape[0] - 1, width, int(pad_left), entries
    programs = -(-max(count, out.shape[0]) // TILE)
    launch(_check_and_pad, programs, out, given, offsets, *numbers, RULE=rule, TILE=TILE)


@asserting_kernel
def _check_and_pad(
    out_ptr: tl.tensor,  # [rows * width]
    given_ptr: tl.tensor,  # [count]
    offsets_ptr: tl.tensor,  # [rows + 1]
    count: tl.int64,
    rows: tl.int64,
    width: tl.int64,
    pad_left: tl.int32,
    entries: tl.int64,
    RULE: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    # A program fills one tile of the slots, and checks one tile of the indices.
    at, row = tile_positions(TILE), even_rows(width, TILE)
    start = tl.load(offsets_ptr + row, row < rows, 0)
    kept = tl.minimum(tl.load(offsets_ptr + row + 1, row < rows, 0) - start, width)
    item = at - row * width - pad_left * (width - kept)
    is_kept = is_within(item, kept) & is_within(start + item, count)
    index = tl.load(given_ptr + start + item, is_kept, 0).to(tl.int64)
    tl.store(out_ptr + at, tl.where(is_kept, index, -1), row < rows)
    index = tl.load(given_ptr + at, at < count, 0).to(tl.int64)
    tl.device_assert((at >= count) | is_within(index, entries), RULE)

"""Checks of offsets and indices, as device assertions."""

import triton.language as tl
from torch import Tensor

from jagtree.kernels.gpu.launch import asserting_kernel, launch
from jagtree.kernels.gpu.tiling import is_within, tile_positions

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

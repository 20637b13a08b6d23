"""Mapping numbers to ids."""

from typing import Any

import triton.language as tl
from torch import Tensor

from jagtree.kernels.gpu.launch import gpu_kernel, launch
from jagtree.kernels.gpu.tiling import tile_positions

TILE = 1024


def modulo(out: Tensor, ids: Tensor, n: int) -> None:
    """`out` may be `ids`."""
    launch(_modulo, -(-len(out) // TILE), out, ids, n - 1, len(out), TILE=TILE)


@gpu_kernel("out_ptr")
def _modulo(
    out_ptr: Any, ids_ptr: Any, highest: tl.int64, size: tl.int64, TILE: tl.constexpr
) -> None:
    # A program owns TILE ids. The modulus comes less 1, since 2**63 is no int64.
    position = tile_positions(TILE)
    ids = tl.load(ids_ptr + position, position < size, 0).to(tl.uint64, bitcast=True)
    rest = ids % (tl.cast(highest, tl.uint64) + 1)
    tl.store(out_ptr + position, rest.to(tl.int64, bitcast=True), position < size)


def bucketize(out: Tensor, values: Tensor, bounds: Tensor) -> None:
    """How many of `bounds`, which have the values' dtype, are not above each value."""
    launch(_bucketize, -(-len(out) // TILE), out, values, bounds, len(bounds), len(out), TILE=TILE)


@gpu_kernel("out_ptr")
def _bucketize(
    out_ptr: Any,
    values_ptr: Any,
    bounds_ptr: Any,
    count: tl.int64,
    size: tl.int64,
    TILE: tl.constexpr,
) -> None:
    # A program owns TILE values, which take each step of the search together.
    position = tile_positions(TILE)
    values = tl.load(values_ptr + position, position < size, 0)
    found = tl.zeros_like(position)
    span = tl.cast(count, tl.int64) + 1
    while span > 1:
        half = span // 2
        found += tl.where(values < tl.load(bounds_ptr + found + half - 1), 0, half)
        span -= half
    tl.store(out_ptr + position, found, position < size)

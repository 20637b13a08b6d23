"""Mapping numbers to ids."""

import numpy as np
import triton.language as tl
from torch import Tensor

from jagtree.kernels.budget import Budget
from jagtree.kernels.gpu.launch import gpu_kernel, launch
from jagtree.kernels.gpu.tiling import tile_positions

TILE = 1024


def modulo(out: Tensor, ids: Tensor, n: int, budget: Budget) -> None:
    signed = np.array([n, (2**64 - 1) // n], np.uint64).view(np.int64).tolist()
    launch(_modulo, -(-len(out) // TILE), out, ids, *signed, len(out), TILE=TILE)


@gpu_kernel
def _modulo(
    out_ptr: tl.tensor,  # [size]
    ids_ptr: tl.tensor,
    n: tl.int64,  # the bits of two uint64
    reciprocal: tl.int64,
    size: tl.int64,
    TILE: tl.constexpr,
) -> None:
    # A program owns TILE ids. Barrett reduction: the quotient is right or one too low.
    position = tile_positions(TILE)
    ids = tl.load(ids_ptr + position, position < size, 0).to(tl.uint64)
    inverse = tl.zeros_like(ids) + reciprocal.to(tl.uint64)
    rest = ids - tl.umulhi(ids, inverse) * n.to(tl.uint64)
    rest = tl.minimum(rest, rest - n.to(tl.uint64))
    tl.store(out_ptr + position, rest.to(tl.int64), position < size)


def bucketize(out: Tensor, values: Tensor, bounds: Tensor, budget: Budget) -> None:
    launch(_bucketize, -(-len(out) // TILE), out, values, bounds, len(bounds), len(out), TILE=TILE)


@gpu_kernel
def _bucketize(
    out_ptr: tl.tensor,  # [size]
    values_ptr: tl.tensor,
    bounds_ptr: tl.tensor,  # [count]
    count: tl.int64,
    size: tl.int64,
    TILE: tl.constexpr,
) -> None:
    # A program owns TILE values, and binary-searches for them in lockstep.
    position = tile_positions(TILE)
    values = tl.load(values_ptr + position, position < size, 0)
    found = tl.zeros_like(position)
    span = tl.cast(count, tl.int64) + 1
    while span > 1:
        half = span >> 1
        found += tl.where(values < tl.load(bounds_ptr + found + half - 1), 0, half)
        span -= half
    tl.store(out_ptr + position, found, position < size)

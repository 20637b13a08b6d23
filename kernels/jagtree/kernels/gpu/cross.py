"""Hashing every pair of two sides' distinct ids."""

import triton.language as tl
from torch import Tensor

from jagtree.core.arrays import Indices
from jagtree.kernels.gpu.launch import device_function, gpu_kernel, launch
from jagtree.kernels.gpu.tiling import find_runs, tile_owners, tile_positions
from jagtree.kernels.gpu.transfer import upload_tables
from jagtree.kernels.primitives import hashes
from jagtree.kernels.primitives.cross import Distinct

TILE = 512
_MULTIPLIER = tl.constexpr(hashes.MURMUR_MULTIPLIER)
_PAIR_START = tl.constexpr(hashes.MURMUR_PAIR_START)
_SHIFT = tl.constexpr(hashes.MURMUR_SHIFT)


def cross(
    ids: Tensor, weights: Tensor | None, found: Distinct, x: Indices, y: Indices, offsets: Indices
) -> None:
    weights = found.weights[:0] if weights is None else weights
    owners = tile_owners(offsets[:-1], len(ids), TILE)
    tables = upload_tables([offsets, x[:, 0], y[:, 0], y[:, 1], owners], ids.device)
    arguments = weights, found.ids, found.weights, *tables, len(ids), len(weights)
    launch(_cross, len(owners) - 1, ids, *arguments, TILE=TILE)


@device_function
def _absorb(word: tl.tensor, state: tl.tensor) -> tl.tensor:
    word = word.to(tl.uint64, bitcast=True) * _MULTIPLIER
    return (((word ^ (word >> _SHIFT)) * _MULTIPLIER) ^ state) * _MULTIPLIER


@gpu_kernel
def _cross(
    ids_ptr: tl.tensor,  # [size]
    weights_ptr: tl.tensor,
    distinct_ptr: tl.tensor,
    factors_ptr: tl.tensor,
    offsets_ptr: tl.tensor,  # [rows + 1]
    x_starts_ptr: tl.tensor,  # [rows]
    y_starts_ptr: tl.tensor,
    y_counts_ptr: tl.tensor,
    owners_ptr: tl.tensor,
    size: tl.int64,
    weighted: tl.int64,  # `size`, or 0
    TILE: tl.constexpr,
) -> None:
    # A program owns TILE pairs.
    position = tile_positions(TILE)
    inside = position < size
    row = find_runs(position, offsets_ptr, owners_ptr)
    pair = position - tl.load(offsets_ptr + row)
    width = tl.maximum(tl.load(y_counts_ptr + row), 1)
    # One row can have 2**32 pairs. Below that, the compiled division takes a 32-bit shortcut.
    x = pair // width
    y = tl.load(y_starts_ptr + row) + pair - x * width
    x += tl.load(x_starts_ptr + row)
    state = _absorb(tl.load(distinct_ptr + x, inside, 0), _PAIR_START)
    state = _absorb(tl.load(distinct_ptr + y, inside, 0), state)
    state = (state ^ (state >> _SHIFT)) * _MULTIPLIER
    tl.store(ids_ptr + position, (state ^ (state >> _SHIFT)).to(tl.int64, bitcast=True), inside)
    wanted = position < weighted
    product = tl.load(factors_ptr + x, wanted, 0) * tl.load(factors_ptr + y, wanted, 0)
    tl.store(weights_ptr + position, product, wanted)

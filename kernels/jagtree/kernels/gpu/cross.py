"""Hashing every pair of two sides' distinct ids."""

import torch
import triton.language as tl
from torch import Tensor

from jagtree.core.offsets import offsets_of
from jagtree.core.tracing import read_sizes
from jagtree.kernels.budget import Budget
from jagtree.kernels.gpu.launch import device_function, gpu_kernel, launch
from jagtree.kernels.gpu.tiling import find_rows, tile_positions
from jagtree.kernels.primitives import hashes
from jagtree.kernels.primitives.cross import Distinct

TILE = 512
_MULTIPLIER = tl.constexpr(hashes.MURMUR_MULTIPLIER)
_PAIR_START = tl.constexpr(hashes.MURMUR_PAIR_START)
_SHIFT = tl.constexpr(hashes.MURMUR_SHIFT)


def count_pairs(found: Distinct, x: Tensor, y: Tensor) -> tuple[Tensor, int, int]:
    offsets = offsets_of(x[:, 1] * y[:, 1])
    size, repeats = read_sizes(torch.stack([offsets[-1], found.repeats]))
    return offsets, size, repeats


def cross(
    ids: Tensor,
    weights: Tensor | None,
    found: Distinct,
    x: Tensor,
    y: Tensor,
    offsets: Tensor,
    budget: Budget,
) -> None:
    weights = found.weights[:0] if weights is None else weights
    arguments = (
        ids,
        weights,
        found.ids,
        found.weights,
        x,
        y,
        offsets,
        len(x),
        len(ids),
        len(weights),
    )
    launch(_cross, -(-len(ids) // TILE), *arguments, TILE=TILE)


def pair_slots(out: Tensor, x: Tensor, y: Tensor, offsets: Tensor) -> None:
    size = out.shape[1]
    launch(_pair_slots, -(-size // TILE), out, x, y, offsets, len(x), size, TILE=TILE)


@device_function
def _slots(
    x_ptr: tl.tensor, y_ptr: tl.tensor, offsets_ptr: tl.tensor, rows: tl.tensor, TILE: tl.constexpr
) -> tl.tensor:
    # Where the two ids of each pair in this program's tile are.
    row = find_rows(offsets_ptr, rows, 1, TILE)
    pair = tile_positions(TILE) - tl.load(offsets_ptr + row)
    width = tl.maximum(tl.load(y_ptr + 2 * row + 1), 1)
    # One row can have 2**32 pairs. Below that, the compiled division takes a 32-bit shortcut.
    x = pair // width
    return tl.load(x_ptr + 2 * row) + x, tl.load(y_ptr + 2 * row) + pair - x * width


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
    x_ptr: tl.tensor,  # [rows, 2] spans
    y_ptr: tl.tensor,
    offsets_ptr: tl.tensor,  # [rows + 1]
    rows: tl.int64,
    size: tl.int64,
    weighted: tl.int64,  # `size`, or 0
    TILE: tl.constexpr,
) -> None:
    # A program owns TILE pairs.
    position = tile_positions(TILE)
    inside, wanted = position < size, position < weighted
    x, y = _slots(x_ptr, y_ptr, offsets_ptr, rows, TILE)
    state = _absorb(tl.load(distinct_ptr + x, inside, 0), _PAIR_START)
    state = _absorb(tl.load(distinct_ptr + y, inside, 0), state)
    state = (state ^ (state >> _SHIFT)) * _MULTIPLIER
    tl.store(ids_ptr + position, (state ^ (state >> _SHIFT)).to(tl.int64, bitcast=True), inside)
    product = tl.load(factors_ptr + x, wanted, 0) * tl.load(factors_ptr + y, wanted, 0)
    tl.store(weights_ptr + position, product, wanted)


@gpu_kernel
def _pair_slots(
    out_ptr: tl.tensor,  # [2, size]
    x_ptr: tl.tensor,
    y_ptr: tl.tensor,
    offsets_ptr: tl.tensor,
    rows: tl.int64,
    size: tl.int64,
    TILE: tl.constexpr,
) -> None:
    position = tile_positions(TILE)
    x, y = _slots(x_ptr, y_ptr, offsets_ptr, rows, TILE)
    tl.store(out_ptr + position, x, position < size)
    tl.store(out_ptr + size + position, y, position < size)

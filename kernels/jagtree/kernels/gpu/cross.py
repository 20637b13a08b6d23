"""Dropping each row's repeated ids, and hashing every pair that remains."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
import triton.language as tl
from torch import Tensor

from jagtree.core.arrays import Indices, offsets_of, to_host
from jagtree.kernels import hashes
from jagtree.kernels.gpu.launch import device_function, gpu_kernel, launch
from jagtree.kernels.gpu.tiling import find_runs, tile_owners, tile_positions
from jagtree.kernels.gpu.transfer import upload, upload_tables
from jagtree.kernels.sides import Distinct, Side

TILE = 1024
_MULTIPLIER = tl.constexpr(hashes.MURMUR_MULTIPLIER)
_PAIR_START = tl.constexpr(hashes.MURMUR_PAIR_START)
_SHIFT = tl.constexpr(hashes.MURMUR_SHIFT)


def distinct(sides: Sequence[Side], dtype: str, add: bool, with_slots: bool) -> list[Distinct]:
    """By one stable sort of all sides' ids, which leaves a row's repeats next to each other.

    The host waits once, for the counts.
    """
    ids = torch.cat([side.ids for side in sides])
    ones = torch.ones(1, dtype=getattr(torch, dtype), device=ids.device)
    weights = torch.cat(
        [ones.expand(len(s.ids)) if s.weights is None else s.weights for s in sides]
    )
    bases = offsets_of([len(side.ids) for side in sides])
    offsets = np.concatenate([side.offsets + base for side, base in zip(sides, bases)])
    bounds = upload(offsets, ids.device)

    ascending, order = torch.sort(ids, stable=True)
    row = torch.searchsorted(bounds, order, right=True)
    leads = torch.ones_like(ids, dtype=torch.bool)
    leads[1:] = (ascending[1:] != ascending[:-1]) | (row[1:] != row[:-1])
    run = leads.cumsum(0) - 1
    first_of_run = torch.full_like(ids, len(ids)).scatter_reduce_(0, run, order, "amin")
    is_first = torch.empty_like(leads).scatter_(0, order, leads)
    firsts_before = torch.nn.functional.pad(is_first.cumsum(0), (1, 0))
    slots = torch.empty_like(ids).scatter_(0, order, firsts_before[first_of_run[run]])

    kept = torch.empty_like(ids).scatter_(0, slots, ids)
    counted = weights if add else torch.where(is_first, weights, 0)
    kept_weights = torch.zeros_like(weights).index_add_(0, slots, counted)
    starts = to_host(firsts_before[bounds])

    results = []
    spans = pairwise(offsets_of([len(side.offsets) for side in sides]))
    for (begin, end), items in zip(spans, pairwise(bases)):
        own, base = starts[begin:end], int(starts[begin])
        own_slots = slots[slice(*items)] - base if with_slots else None
        results.append(
            Distinct(kept[base:], kept_weights[base:], own - base, np.diff(own), own_slots)
        )
    return results


def cross(ids: Tensor, weights: Tensor, x: Distinct, y: Distinct, offsets: Indices) -> None:
    """Output row `r`, at `offsets[r]`, pairs row `r` of `x` with row `r` of `y`."""
    owners = tile_owners(offsets[:-1], len(ids), TILE)
    tables = upload_tables([offsets, x.starts, y.starts, y.counts, owners], ids.device)
    sides = x.ids, x.weights, y.ids, y.weights
    launch(_cross, len(owners) - 1, ids, weights, *sides, *tables, len(ids), TILE=TILE)


@device_function
def _absorb(word: Any, state: Any) -> Any:
    word = word.to(tl.uint64, bitcast=True) * _MULTIPLIER
    return (((word ^ (word >> _SHIFT)) * _MULTIPLIER) ^ state) * _MULTIPLIER


@gpu_kernel("ids_ptr", "weights_ptr")
def _cross(
    ids_ptr: Any,  # [size]
    weights_ptr: Any,
    x_ids_ptr: Any,
    x_weights_ptr: Any,
    y_ids_ptr: Any,
    y_weights_ptr: Any,
    offsets_ptr: Any,  # [rows + 1]
    x_starts_ptr: Any,  # [rows]
    y_starts_ptr: Any,
    y_counts_ptr: Any,
    owners_ptr: Any,
    size: tl.int64,
    TILE: tl.constexpr,
) -> None:
    # A program owns TILE pairs.
    position = tile_positions(TILE)
    inside = position < size
    row = find_runs(position, offsets_ptr, owners_ptr)
    pair = position - tl.load(offsets_ptr + row)
    width = tl.maximum(tl.load(y_counts_ptr + row), 1)
    x = pair // width
    y = tl.load(y_starts_ptr + row) + pair - x * width
    x += tl.load(x_starts_ptr + row)
    state = _absorb(tl.load(x_ids_ptr + x, inside, 0), _PAIR_START)
    state = _absorb(tl.load(y_ids_ptr + y, inside, 0), state)
    state = (state ^ (state >> _SHIFT)) * _MULTIPLIER
    tl.store(ids_ptr + position, (state ^ (state >> _SHIFT)).to(tl.int64, bitcast=True), inside)
    product = tl.load(x_weights_ptr + x, inside, 0) * tl.load(y_weights_ptr + y, inside, 0)
    tl.store(weights_ptr + position, product, inside)

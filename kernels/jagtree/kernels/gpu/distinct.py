"""Dropping each row's repeated ids, through a hash table with two slots for each id of a row.

It is the phase-concurrent linear probing of Shun and Blelloch. The earlier of two ids takes a slot
by `atomic_max`, and the later one moves on, so the table is the same in whatever order lanes run.
"""

import secrets

import torch
import triton.language as tl

from jagtree.kernels.budget import Budget
from jagtree.kernels.gpu.launch import device_function, gpu_kernel, launch
from jagtree.kernels.gpu.tables import scatter_add_rows
from jagtree.kernels.gpu.tiling import find_rows, is_within, tile_positions
from jagtree.kernels.primitives.cross import Distinct, Side

TILE = 128  # with one warp, asking whether any lane is still probing takes no barrier
# A secret multiplier for the multiply-shift hash, against hash flooding.
_SALT = secrets.randbits(63) | 1


def distinct(x: Side, y: Side, dtype: str, add: bool, with_slots: bool, budget: Budget) -> Distinct:
    ids, offsets = torch.cat([x.ids, y.ids]), torch.cat([x.offsets[:-1], y.offsets + len(x.ids)])
    size, rows = len(ids), len(offsets) - 1
    table, before = ids.new_zeros(2 * size), ids.new_zeros(size + 1)
    kept, slots, spans = torch.empty_like(ids), torch.empty_like(ids), ids.new_empty(rows, 2)
    if size:
        programs, arguments = -(-size // TILE), (table, ids, offsets, rows, size, _SALT)
        launch(_insert, programs, *arguments, TILE=TILE, num_warps=1)
        launch(_find_firsts, programs, slots, before, *arguments, TILE=TILE, num_warps=1)
        before.cumsum_(0)
    if programs := -(-max(size, rows) // TILE):
        arrays = kept, slots, spans, before, ids, offsets
        launch(_compact, programs, *arrays, rows, size, int(add), TILE=TILE)
    sums = ids.new_empty(size, dtype=getattr(torch, dtype))
    if size:
        one = sums.new_ones(1)
        weights = torch.cat([one.expand(len(own)) if w is None else w for own, w, _ in (x, y)])
        scatter_add_rows(sums[:, None], weights[:, None], slots)
    return Distinct(kept, sums, spans, slots, size - before[-1])


@device_function
def _home(
    ids_ptr: tl.tensor,
    offsets_ptr: tl.tensor,
    rows: tl.tensor,
    size: tl.tensor,
    salt: tl.tensor,
    TILE: tl.constexpr,
) -> tl.tensor:
    # Each lane's id, its first slot, and its row's part of the table: none, if it has no id.
    position, row = tile_positions(TILE), find_rows(offsets_ptr, rows, 1, TILE)
    start, end = tl.load(offsets_ptr + row), tl.load(offsets_ptr + row + 1)
    has_id = (start >= 0) & (start <= position) & (position < end) & (end <= size)
    own, slots = tl.load(ids_ptr + position, has_id, 0), tl.where(has_id, 2 * (end - start), 0)
    mixed = own.to(tl.uint64) * tl.cast(salt, tl.uint64)
    return own, tl.umulhi(mixed, slots.to(tl.uint64)).to(tl.int64), 2 * start, slots


@gpu_kernel
def _insert(
    table_ptr: tl.tensor,  # [2 * size], zeros. An entry is `size - position`
    ids_ptr: tl.tensor,  # [size]
    offsets_ptr: tl.tensor,  # [rows + 1]
    rows: tl.int64,
    size: tl.int64,
    salt: tl.int64,
    TILE: tl.constexpr,
) -> None:
    own, slot, first, slots = _home(ids_ptr, offsets_ptr, rows, size, salt, TILE)
    entry, tries = size - tile_positions(TILE), slots
    while tl.max((tries > 0).to(tl.int32)) > 0:
        found = tl.atomic_max(table_ptr + first + slot, entry, tries > 0, sem="relaxed")
        is_taken = (tries > 0) & (found > 0)
        other = tl.load(ids_ptr + size - found, is_taken, 0)
        tries = tl.where(is_taken & (other != own), tries - 1, 0)
        own, entry = tl.where(found < entry, other, own), tl.minimum(found, entry)
        slot = tl.where(slot + 1 < slots, slot + 1, 0)


@gpu_kernel
def _find_firsts(
    firsts_ptr: tl.tensor,  # [size] where each id first appears in its row
    is_first_ptr: tl.tensor,  # [size + 1], from 1 on
    table_ptr: tl.tensor,
    ids_ptr: tl.tensor,
    offsets_ptr: tl.tensor,
    rows: tl.int64,
    size: tl.int64,
    salt: tl.int64,
    TILE: tl.constexpr,
) -> None:
    own, slot, first, slots = _home(ids_ptr, offsets_ptr, rows, size, salt, TILE)
    position = tile_positions(TILE)
    earliest, tries = position, slots
    while tl.max((tries > 0).to(tl.int32)) > 0:
        found = tl.load(table_ptr + first + slot, tries > 0, 0)
        is_same = (found > 0) & (tl.load(ids_ptr + size - found, found > 0, 0) == own)
        earliest, tries = tl.where(is_same, size - found, earliest), tl.where(is_same, 0, tries - 1)
        slot = tl.where(slot + 1 < slots, slot + 1, 0)
    tl.store(firsts_ptr + position, earliest, position < size)
    tl.store(is_first_ptr + position + 1, earliest == position, position < size)


@gpu_kernel
def _compact(
    kept_ptr: tl.tensor,  # [size]
    slots_ptr: tl.tensor,  # [size]: the firsts, which become `Distinct.slots`
    spans_ptr: tl.tensor,  # [rows, 2]
    before_ptr: tl.tensor,  # [size + 1] how many ids are kept before each
    ids_ptr: tl.tensor,
    offsets_ptr: tl.tensor,
    rows: tl.int64,
    size: tl.int64,
    add: tl.int32,
    TILE: tl.constexpr,
) -> None:
    # A program owns TILE ids, and TILE rows.
    at = tile_positions(TILE)
    first = tl.load(slots_ptr + at, at < size, -1)
    slot = tl.load(before_ptr + first, at < size, 0)
    tl.store(kept_ptr + slot, tl.load(ids_ptr + at, first == at), first == at)
    tl.store(slots_ptr + at, tl.where((first == at) | (add != 0), slot, -1), at < size)
    start, end = (
        tl.load(offsets_ptr + at, at < rows, 0),
        tl.load(offsets_ptr + at + 1, at < rows, 0),
    )
    is_row = is_within(start, size) & (start < end) & (end <= size)
    begin = tl.load(before_ptr + start, is_row, 0)
    tl.store(spans_ptr + 2 * at, begin, at < rows)
    tl.store(spans_ptr + 2 * at + 1, tl.load(before_ptr + end, is_row, 0) - begin, at < rows)

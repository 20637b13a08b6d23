"""Dropping each row's repeated ids, and hashing every pair that remains."""

import secrets
from collections.abc import Sequence
from typing import Any

import numpy as np

from jagtree.core import buffers
from jagtree.core.arrays import HOST_DTYPES, Host, Indices
from jagtree.kernels.cpu import murmur, simd
from jagtree.kernels.cpu.jit import inlined, kernel, read_only
from jagtree.kernels.cpu.threads import spread
from jagtree.kernels.sides import Distinct, Side

_LANES = simd.REGISTER_BYTES // 4
_ROOMY_TABLE_BITS = 12  # collisions are rare in it, but a small call would pay for clearing it
_ONE = np.uint64(1)
_NO_SLOTS = np.empty(0, np.int64)
_UNWANTED = {np.dtype(dtype): np.empty(0, dtype) for dtype in ("float32", "float64")}
_NO_WEIGHTS = {dtype.name: read_only(empty) for dtype, empty in _UNWANTED.items()}
# Unknown to callers, so that no choice of ids can make them collide in the table.
_SALT = secrets.randbits(63) | 1


def distinct(sides: Sequence[Side], dtype: str, add: bool, with_slots: bool) -> list[Distinct]:
    """Each row's distinct ids stay at the start of that row, so rows are independent."""
    results = []
    for ids, weights, offsets in sides:
        rows, shape = len(offsets) - 1, ids.shape
        found = (
            buffers.empty(shape, HOST_DTYPES["uint64"]),
            buffers.empty(shape, HOST_DTYPES[dtype]),
            offsets,
            np.empty(rows, HOST_DTYPES["int64"]),
            np.empty(shape, HOST_DTYPES["int64"]) if with_slots else _NO_SLOTS,
        )
        given = _NO_WEIGHTS[dtype] if weights is None else read_only(weights)
        repeats = spread(_distinct, rows, len(ids) * 1.5, read_only(ids), given, add, _SALT, *found)
        results.append(Distinct(*found, sum(repeats)))
    return results


@inlined
def _table_bits(length: int, least: int) -> int:
    bits = least
    while 1 << bits < 2 * length:
        bits += 1
    return bits


@inlined
def _bucket_of(word: Any, salt: int, table: Host, bits: int, kept: Host, first: Any) -> Any:
    """Where the word is, or would go, among those kept from `first` on."""
    bucket = word * np.uint64(salt) >> np.uint64(64 - bits)
    while table[bucket] > first and kept[table[bucket] - _ONE] != word:
        bucket = (bucket + _ONE) & np.uint64((1 << bits) - 1)
    return bucket


@kernel
def _distinct(
    start: int,
    stop: int,
    ids: Indices,
    weights: Host,  # empty for ones
    add: bool,
    salt: int,
    kept: Host,
    kept_weights: Host,
    offsets: Indices,
    counts: Indices,
    slots: Indices,
) -> int:
    longest, repeats = 0, 0
    for row in range(start, stop):
        longest = max(longest, offsets[row + 1] - offsets[row])
    least = min(_table_bits(offsets[stop] - offsets[start], 1), _ROOMY_TABLE_BITS)
    # An entry is a position in `kept`, plus 1. Earlier rows' are lower, and so read as free.
    table = np.zeros(1 << _table_bits(longest, least), np.uint64)
    for i in range(np.uint64(offsets[start]), np.uint64(offsets[stop])):  # this vectorises
        kept[i] = murmur.scramble(np.uint64(ids[i]))
        kept_weights[i] = weights[i] if len(weights) else np.float32(1)
        if len(slots):
            slots[i] = i
    for row in range(start, stop):
        bits = _table_bits(offsets[row + 1] - offsets[row], least)
        first = end = np.uint64(offsets[row])
        while end < np.uint64(offsets[row + 1]):  # up to the first repeat, nothing moves
            bucket = _bucket_of(kept[end], salt, table, bits, kept, first)
            if table[bucket] > first:
                break
            end = table[bucket] = end + _ONE
        for i in range(end, np.uint64(offsets[row + 1])):
            bucket = _bucket_of(kept[i], salt, table, bits, kept, first)
            if table[bucket] <= first:
                kept[end], kept_weights[end] = kept[i], kept_weights[i]
                end = table[bucket] = end + _ONE
            elif add:
                kept_weights[table[bucket] - _ONE] += kept_weights[i]
            if len(slots):
                slots[i] = table[bucket] - _ONE
        counts[row] = end - first
        repeats += offsets[row + 1] - offsets[row] - counts[row]
    return repeats


def cross(ids: Indices, weights: Host | None, x: Distinct, y: Distinct, offsets: Indices) -> None:
    """Output row `r`, at `offsets[r]`, pairs row `r` of `x` with row `r` of `y`."""
    weights = _UNWANTED[x.weights.dtype] if weights is None else weights
    spread(_cross, len(ids), len(ids) * 0.4, ids, weights, offsets, *x[:4], *y[:4])


@kernel
def _cross(
    start: int,
    stop: int,
    ids: Indices,
    weights: Host,  # empty if they are not wanted
    offsets: Indices,
    x_words: Host,
    x_weights: Host,
    x_starts: Indices,
    x_counts: Indices,
    y_words: Host,
    y_weights: Host,
    y_starts: Indices,
    y_counts: Indices,
) -> None:
    # A share owns the runs, of one x against all of y, that begin in its range.
    for row in range(np.searchsorted(offsets, start, side="right") - 1, len(offsets) - 1):
        at, width = offsets[row], y_counts[row]
        if at >= stop:
            break
        if not width:  # else one long x, broadcast over many empty rows, is walked for each
            continue
        first_y = y_starts[row]
        for x in range(x_starts[row], x_starts[row] + x_counts[row]):
            if start <= at < stop:
                state = murmur.absorb(x_words[np.uint64(x)], murmur.PAIR_START)
                weight = x_weights[np.uint64(x)]
                # Whole vectors where there is room: the next runs overwrite the excess.
                room = min(max(width, stop - at), len(y_words) - first_y)
                for j in range(0, width, _LANES):
                    y, left = first_y + j, room - j
                    words = simd.load(y_words, y, left, _LANES)
                    simd.store(ids, at + j, left, murmur.finish(murmur.absorb(words, state)))
                    if len(weights):
                        products = simd.load(y_weights, y, left, _LANES) * weight
                        simd.store(weights, at + j, left, products)
            at += width

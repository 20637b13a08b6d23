"""Dropping each row's repeated ids, and hashing every pair that remains."""

import secrets

import numpy as np

from jagtree.core import buffers
from jagtree.core.arrays import MAX_ITEMS, Indices, NDArray
from jagtree.core.dtypes import HOST_DTYPES
from jagtree.core.offsets import expand_ranges
from jagtree.kernels.budget import UNLIMITED, Budget
from jagtree.kernels.cpu import murmur
from jagtree.kernels.jit import inlined, kernel, parallel_for, read_only, simd
from jagtree.kernels.jit.parallel import get_threads
from jagtree.kernels.primitives.cross import Distinct, Side

U64 = np.uint64
_LANES = simd.REGISTER_BYTES // 4
_ROOMY_TABLE_BITS = 12  # a larger table has fewer collisions, but takes longer to clear
_ONE = np.uint64(1)
_NO_SLOTS = np.empty(0, np.int64)
_UNWANTED = {np.dtype(dtype): np.empty(0, dtype) for dtype in ("float32", "float64")}
_NO_WEIGHTS = {dtype.name: read_only(empty) for dtype, empty in _UNWANTED.items()}
# A secret multiplier for the multiply-shift hash, against hash flooding.
_SALT = secrets.randbits(63) | 1


def distinct(x: Side, y: Side, dtype: str, add: bool, with_slots: bool, budget: Budget) -> Distinct:
    """Each row's distinct ids stay at the start of that row, so rows are independent."""
    given: list[NDArray] = []
    for ids, weights, offsets in (x, y):
        weights = _NO_WEIGHTS[dtype] if weights is None else read_only(weights)
        given += read_only(ids), weights, offsets
    size, rows = len(x.ids) + len(y.ids), len(x.offsets) + len(y.offsets) - 2
    # Each thread's hash table has up to four slots for each id of its longest row.
    hashed = size
    if size > 1 << _ROOMY_TABLE_BITS and budget is not UNLIMITED:
        longest = max(int(np.diff(side.offsets).max(initial=0)) for side in (x, y))
        hashed = min(size, longest * get_threads())
    spans_bytes = 24 * rows + 32 * max(len(x.offsets), len(y.offsets))  # paired ones too
    per_id = 8 + HOST_DTYPES[dtype].itemsize
    budget.reserve_workspace(per_id * size + 32 * hashed + spans_bytes)
    found = (
        buffers.empty((size,), HOST_DTYPES["uint64"]),
        buffers.empty((size,), HOST_DTYPES[dtype]),
        np.empty((rows, 2), HOST_DTYPES["int64"]),
        np.empty(size, HOST_DTYPES["int64"]) if with_slots else _NO_SLOTS,
    )
    repeats = parallel_for(_distinct, rows, size * 1.5, *given, add, _SALT, *found, budget=budget)
    return Distinct(*found, sum(repeats))


@inlined
def _table_bits(length: int, least: int) -> int:
    bits = least
    while 1 << bits < 2 * length:
        bits += 1
    return bits


@inlined
def _bucket_of(word: U64, salt: int, table: NDArray, bits: int, kept: NDArray, first: U64) -> U64:
    """Linear probing: where the word is, or would go, among those kept from `first` on."""
    bucket = word * np.uint64(salt) >> np.uint64(64 - bits)
    while table[bucket] > first and kept[table[bucket] - _ONE] != word:
        bucket = (bucket + _ONE) & np.uint64((1 << bits) - 1)
    return bucket


@kernel
def _distinct(
    start: int,
    stop: int,
    x_ids: Indices,
    x_weights: NDArray,  # empty for ones
    x_offsets: Indices,
    y_ids: Indices,
    y_weights: NDArray,
    y_offsets: Indices,
    add: bool,
    salt: int,
    kept: NDArray,
    kept_weights: NDArray,
    spans: Indices,
    slots: Indices,
) -> int:
    # Each chunk has the same fraction of either side's rows, since one side's may be far longer.
    repeats, base, rows_before, whole = 0, 0, 0, max(len(spans), 1)
    for ids, weights, offsets in ((x_ids, x_weights, x_offsets), (y_ids, y_weights, y_offsets)):
        rows = len(offsets) - 1
        low, high = int(start / whole * rows), int(stop / whole * rows)
        begin, size = offsets[low], offsets[high] - offsets[low]
        for i in range(np.uint64(begin), np.uint64(begin + size)):  # this vectorises
            to = i + np.uint64(base)
            kept[to] = murmur.scramble(np.uint64(ids[i]))
            kept_weights[to] = weights[i] if len(weights) else np.float32(1)
            if len(slots):
                slots[to] = to
        own = spans[rows_before + low : rows_before + high]
        for row in range(low, high):
            own[row - low, 0] = base + offsets[row]
            own[row - low, 1] = offsets[row + 1] - offsets[row]
        repeats += _drop_repeats(own, size, kept, kept_weights, slots, add, salt)
        base, rows_before = len(ids), rows
    return repeats


@inlined
def _drop_repeats(
    spans: Indices, size: int, kept: NDArray, weights: NDArray, slots: Indices, add: bool, salt: int
) -> int:
    """Shortens the spans, which hold `size` ids, and gives the number dropped."""
    longest, repeats = 0, 0
    for row in range(len(spans)):
        longest = max(longest, spans[row, 1])
    least = min(_table_bits(size, 1), _ROOMY_TABLE_BITS)
    # An entry is a position in `kept`, plus 1. Earlier rows' are lower, and so read as free.
    table = np.zeros(1 << _table_bits(longest, least), np.uint64)
    for row in range(len(spans)):
        bits = _table_bits(spans[row, 1], least)
        first = end = np.uint64(spans[row, 0])
        limit = first + np.uint64(spans[row, 1])
        while end < limit:  # up to the first repeat, nothing moves
            bucket = _bucket_of(kept[end], salt, table, bits, kept, first)
            if table[bucket] > first:
                break
            end = table[bucket] = end + _ONE
        for i in range(end, limit):
            bucket = _bucket_of(kept[i], salt, table, bits, kept, first)
            is_new = table[bucket] <= first
            if is_new:
                kept[end], weights[end] = kept[i], weights[i]
                end = table[bucket] = end + _ONE
            elif add:
                weights[table[bucket] - _ONE] += weights[i]
            if len(slots):
                slots[i] = np.int64(table[bucket] - _ONE) if add or is_new else -1
        spans[row, 1] = end - first
        repeats += int(np.int64(limit - end))
    return repeats


def count_pairs(found: Distinct, x: Indices, y: Indices) -> tuple[Indices, int, int]:
    estimate = _count_pairs(x, y, offsets := np.empty(len(x) + 1, np.int64))
    size = offsets.item(-1) if estimate < MAX_ITEMS else int(estimate)  # which no budget allows
    return offsets, size, found.repeats


@kernel
def _count_pairs(x_spans: Indices, y_spans: Indices, offsets: Indices) -> float:
    """Fills `offsets`, and gives the total as a float, which cannot overflow as they can."""
    offsets[0], total = 0, 0.0
    for row in range(len(x_spans)):
        offsets[row + 1] = offsets[row] + x_spans[row, 1] * y_spans[row, 1]
        total += float(x_spans[row, 1]) * y_spans[row, 1]
    return total


def pair_slots(out: Indices, x: Indices, y: Indices, offsets: Indices) -> None:
    (x_starts, x_counts), (y_starts, y_counts) = x.T, y.T
    x_counts = x_counts * (y_counts > 0)  # or a long x would be walked for every empty row
    widths = y_counts.repeat(x_counts)
    out[0] = expand_ranges(x_starts, x_counts).repeat(widths)
    out[1] = expand_ranges(y_starts.repeat(x_counts), widths)


def cross(
    ids: Indices,
    weights: NDArray | None,
    found: Distinct,
    x: Indices,
    y: Indices,
    offsets: Indices,
    budget: Budget,
) -> None:
    weights = _UNWANTED[found.weights.dtype] if weights is None else weights
    parallel_for(
        _cross, len(ids), len(ids) * 0.4, ids, weights, offsets, x, y, *found[:2], budget=budget
    )


@kernel
def _cross(
    start: int,
    stop: int,
    ids: Indices,
    weights: NDArray,  # empty if they are not wanted
    offsets: Indices,
    x_spans: Indices,
    y_spans: Indices,
    words: NDArray,
    factors: NDArray,
) -> None:
    # A chunk has the runs, of one x against all of y, that begin in its range.
    for row in range(np.searchsorted(offsets, start, side="right") - 1, len(offsets) - 1):
        at, first_y, width = offsets[row], y_spans[row, 0], y_spans[row, 1]
        if at >= stop:
            break
        if not width:  # or a long x that is broadcast would be walked for every empty row
            continue
        skipped = max(start - at + width - 1, 0) // width
        at += skipped * width
        for x in range(x_spans[row, 0] + skipped, x_spans[row, 0] + x_spans[row, 1]):
            if at >= stop:
                break
            state = murmur.absorb(words[np.uint64(x)], murmur.PAIR_START)
            weight = factors[np.uint64(x)]
            # Whole vectors where there is room: the next runs overwrite the excess.
            room = min(max(width, stop - at), len(words) - first_y)
            for j in range(0, width, _LANES):
                y, left = first_y + j, room - j
                paired = murmur.absorb(simd.load(words, y, left, _LANES), state)
                simd.store(ids, at + j, left, murmur.finish(paired))
                if len(weights):
                    products = simd.load(factors, y, left, _LANES) * weight
                    simd.store(weights, at + j, left, products)
            at += width

"""Copies between rows, as bytes. Threads split the items, so one long row is shared too."""

import numpy as np

from jagtree.core.arrays import Array, Chunks, Indices, NDArray
from jagtree.core.ops.window import PerRow
from jagtree.kernels.budget import Budget
from jagtree.kernels.jit import inlined, kernel, memory, parallel_for, read_only
from jagtree.kernels.primitives.rows import Rows

NANOSECONDS_PER_BYTE = 0.02
NANOSECONDS_PER_ROW = 6
# An output this large will not stay in the cache, so its longer runs use non-temporal stores.
_STREAMED_BYTES, _STREAMED_RUN_BYTES = 16 << 20, 256
_UNUSED = np.empty(0, np.int64)
_FOR_ALL_ROWS = np.array([False]), np.array([True])


def copy_rows(
    out: NDArray,
    source: Array,
    rows: Rows,
    new_rows: Rows,
    drop_left: PerRow,
    pad_left: PerRow,
    fill: int,
    budget: Budget,
) -> None:
    if type(source) is Chunks:
        address, parts = 0, np.array([*source.starts, *memory.addresses_of(*source.parts)])
    else:
        address, parts = memory.address_of(source), _UNUSED
    (count, starts, ends, source_width, source_size), size = rows, out.nbytes
    starts = _UNUSED if starts is None else starts
    parallel_for(
        _copy_rows,
        new_rows.size,
        size * NANOSECONDS_PER_BYTE + count * NANOSECONDS_PER_ROW,
        memory.address_of(out),
        _UNUSED if new_rows.offsets is None else new_rows.offsets,
        new_rows.width,
        address,
        parts,
        starts,
        _UNUSED if ends is None else ends,
        source_width,
        source_size,
        count,
        size // new_rows.size,
        _FOR_ALL_ROWS[drop_left] if type(drop_left) is bool else drop_left,
        _FOR_ALL_ROWS[pad_left] if type(pad_left) is bool else pad_left,
        fill,
        size >= _STREAMED_BYTES,
        budget=budget,
    )


@kernel
def _copy_rows(
    start: int,
    stop: int,
    out: int,
    offsets: Indices,  # read if `width` is -1
    width: int,
    source: int,
    parts: Indices,  # for Chunks: each one's first item, the size, then their addresses
    starts: Indices,  # read if `source_width` is -1
    ends: Indices,  # empty if `starts` are offsets
    source_width: int,
    source_size: int,
    rows: int,
    item: int,
    drop_left: NDArray,  # for each row, or one for all
    pad_left: NDArray,
    fill: int,
    streams: bool,
) -> None:
    # A short run or gap is written as a whole cache line, with no branch on its size; what follows
    # it overwrites the excess.
    written, limit, ends = start, out + stop * item, ends if len(ends) else starts[1:]
    part_start, part_end = 0, 0 if len(parts) else source_size
    first_row = row_at(offsets, start) if width < 0 else start // width
    for row in range(np.uint64(first_row), np.uint64(rows)):
        target, slots = int(np.int64(row)) * width, width
        if width < 0:
            target, slots = offsets[row], offsets[row + np.uint64(1)] - offsets[row]
        if target >= stop:
            break
        first, length = int(np.int64(row)) * source_width, source_width
        if source_width < 0:
            first, length = starts[row], ends[row] - starts[row]
        count = min(length, slots)
        if drop_left[row if len(drop_left) > 1 else np.uint64(0)]:
            first += length - count
        if pad_left[row if len(pad_left) > 1 else np.uint64(0)]:
            target += slots - count
        begin, end = max(target, written), min(target + count, stop)
        first += begin - target
        if begin >= end:
            continue
        if not part_start <= first < part_end and len(parts) and 0 <= first < source_size:
            part = row_at(parts[: len(parts) // 2 + 1], first)
            part_start, part_end, source = (
                parts[part],
                parts[part + 1],
                parts[len(parts) // 2 + 1 + part],
            )
        if not part_start <= first <= part_end - (end - begin):
            continue
        if written < begin:
            _fill(out + written * item, (begin - written) * item, fill, limit)
        to, size, address = (
            out + begin * item,
            (end - begin) * item,
            source + (first - part_start) * item,
        )
        if size <= memory.LINE_BYTES <= min(limit - to, (part_end - first) * item):
            memory.copy_bytes(to, address, memory.LINE_BYTES)
        else:
            _copy(to, address, size, streams)
        written = end
    _fill(out + written * item, (stop - written) * item, fill, limit)
    memory.end_streaming()


@inlined
def row_at(offsets: Indices, item: int) -> int:
    """The last row that starts at or before the item, or else the first."""
    return max(int(np.searchsorted(offsets, item, side="right")) - 1, 0)


@inlined
def _copy(target: int, source: int, size: int, streams: bool) -> None:
    if streams and size >= _STREAMED_RUN_BYTES:
        memory.stream_bytes(target, source, size)
    else:
        memory.copy_bytes(target, source, size)


@inlined
def _fill(address: int, count: int, pattern: int, limit: int) -> None:
    """Writes `count` bytes of the pattern, and perhaps more, but none from `limit` on."""
    if pattern == 0 and count > memory.LINE_BYTES:
        memory.zero_bytes(address, count)
        return
    done = 0
    while done < count and address + done + memory.LINE_BYTES <= limit:
        memory.fill_line(address + done, pattern)
        done += memory.LINE_BYTES
    for byte in range(done, count):
        memory.write(address + byte, np.uint8(pattern >> 8 * (byte & 7)))


def move_halves(
    joined: NDArray,
    left: NDArray,
    right: NDArray,
    offsets: Indices,
    left_offsets: Indices,
    prefix: int,
    budget: Budget,
    *,
    joins: bool,
) -> None:
    size = joined.nbytes
    cost = size * NANOSECONDS_PER_BYTE + 2 * len(offsets) * NANOSECONDS_PER_ROW
    left_size, right_size = left.shape[0], right.shape[0]
    sizes = left_size, right_size, size // (total := left_size + right_size)
    arguments = (
        *map(memory.address_of, (joined, left, right)),
        offsets,
        left_offsets,
        *sizes,
        prefix,
    )
    parallel_for(
        _move_halves, total, cost, *arguments, joins, size >= _STREAMED_BYTES, budget=budget
    )


@kernel
def _move_halves(
    start: int,
    stop: int,
    joined: int,
    left: int,
    right: int,
    offsets: Indices,
    left_offsets: Indices,
    left_size: int,
    right_size: int,
    item: int,
    prefix: int,
    joins: bool,
    streams: bool,
) -> None:
    for row in range(row_at(offsets, start), len(offsets) - 1):
        at, before, through = offsets[row], left_offsets[row], left_offsets[row + 1]
        if at >= stop:
            break
        middle = at + prefix + through - before
        # Three runs: the prefix, the left half, the rest. `shift` is from a half to the joined.
        for first, last, half, size, shift in (
            (at, at + prefix, right, right_size, before),
            (at + prefix, middle, left, left_size, at + prefix - before),
            (middle, offsets[row + 1], right, right_size, through),
        ):
            begin, end = max(first, start), min(last, stop)
            if begin < end and 0 <= begin - shift <= size - (end - begin):
                whole, part = joined + begin * item, half + (begin - shift) * item
                target, source = (whole, part) if joins else (part, whole)
                _copy(target, source, (end - begin) * item, streams)
    memory.end_streaming()


def cut_offsets(out: Indices, offsets: Indices, keep: PerRow) -> None:
    _cut_offsets(out, offsets, *((_UNUSED, keep) if type(keep) is int else (keep, 0)))


@kernel
def _cut_offsets(out: Indices, offsets: Indices, row_keep: Indices, keep: int) -> None:
    size = out[0] = 0
    for row in range(len(out) - 1):
        size += min(offsets[row + 1] - offsets[row], row_keep[row] if len(row_keep) else keep)
        out[row + 1] = size


def trimmed_lengths(
    out: Indices, bits: NDArray, mask: int, low: int, high: int, budget: Budget
) -> None:
    arguments = out, read_only(bits), mask, low, high
    parallel_for(_trimmed_lengths, len(bits), bits.size * 0.2, *arguments, budget=budget)


@kernel
def _trimmed_lengths(
    start: int, stop: int, lengths: Indices, bits: NDArray, mask: int, low: int, high: int
) -> None:
    block = 32
    for index in range(start, stop):
        row = bits[index]
        end = len(row)
        while end >= block:  # a block at a time, which vectorises
            tail = row[end - block : end]
            others = 0
            for i in range(len(tail)):
                others += (tail[i] & mask < low) | (tail[i] & mask > high)
            if others:
                break
            end -= block
        while end and low <= row[end - 1] & mask <= high:
            end -= 1
        lengths[index] = end

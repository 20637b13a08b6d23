"""Copying segments and gathering rows, as bytes."""

import math

import numpy as np

from jagtree.core.arrays import Chunks, Indices, NDArray
from jagtree.kernels.jit import inlined, kernel, memory, parallel_for, read_only
from jagtree.kernels.primitives.segments import Segments

_NANOSECONDS_PER_BYTE = 0.02
_NANOSECONDS_PER_SEGMENT = 6
# An output this large will not stay in the cache, so its longer runs use non-temporal stores.
_STREAMED_BYTES, _STREAMED_RUN_BYTES = 16 << 20, 256


def copy_segments(out: NDArray, source: Chunks, segments: Segments, pattern: int) -> None:
    item = out.itemsize * math.prod(out.shape[1:])
    target, *addresses = memory.addresses_of(out, *source.parts)
    parts, streams = np.array([*source.starts, *addresses]), out.nbytes >= _STREAMED_BYTES
    cost = out.nbytes * _NANOSECONDS_PER_BYTE + len(segments.counts) * _NANOSECONDS_PER_SEGMENT
    parallel_for(_copy_segments, len(out), cost, target, item, parts, *segments, pattern, streams)


@kernel
def _copy_segments(
    start: int,
    stop: int,
    out: int,
    item: int,
    parts: Indices,  # each part's first item, the number of items, then each part's address
    starts: Indices,
    counts: Indices,
    targets: Indices,
    pattern: int,
    streams: bool,
) -> None:
    # Threads split the output, so one long row is shared too. A short run or gap is written as a
    # whole cache line, with no branch on its size; what follows it overwrites the excess.
    written, part = start, 0
    limit, addresses = out + stop * item, parts[len(parts) // 2 + 1 :]
    first_segment = max(int(np.searchsorted(targets, start, side="right")) - 1, 0)
    for segment in range(first_segment, len(counts)):
        target = targets[segment]
        if target >= stop:
            break
        begin, end = max(target, start), min(target + counts[segment], stop)
        if begin >= end:
            continue
        if written < begin:
            _fill(out + written * item, (begin - written) * item, pattern, limit)
        first = starts[segment] + begin - target
        while first >= parts[part + 1]:
            part += 1
        while first < parts[part]:
            part -= 1
        source = addresses[part] + (first - parts[part]) * item
        to, size = out + begin * item, (end - begin) * item
        if size <= memory.LINE_BYTES <= min(limit - to, (parts[part + 1] - first) * item):
            memory.copy_bytes(to, source, memory.LINE_BYTES)
        elif streams and size >= _STREAMED_RUN_BYTES:
            memory.stream_bytes(to, source, size)
        else:
            memory.copy_bytes(to, source, size)
        written = end
    _fill(out + written * item, (stop - written) * item, pattern, limit)
    memory.end_streaming()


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


def gather_rows(out: NDArray, table: NDArray, indices: Indices) -> None:
    row = out.nbytes // len(out)
    cost = out.nbytes * _NANOSECONDS_PER_BYTE + len(out) * _NANOSECONDS_PER_SEGMENT
    addresses = memory.addresses_of(out, table)
    parallel_for(_gather_rows, len(out), cost, *addresses, row, read_only(indices))


@kernel
def _gather_rows(start: int, stop: int, out: int, table: int, row: int, indices: Indices) -> None:
    i = start
    while i < stop:
        end = i + 1
        if indices[i] < 0:
            while end < stop and indices[end] < 0:
                end += 1
            memory.zero_bytes(out + i * row, (end - i) * row)
        elif row == 4:  # memcpy of a constant size compiles to one move
            memory.copy_bytes(out + i * 4, table + indices[i] * 4, 4)
        elif row == 8:
            memory.copy_bytes(out + i * 8, table + indices[i] * 8, 8)
        else:
            memory.copy_bytes(out + i * row, table + indices[i] * row, row)
        i = end


def scatter_add_rows(out: NDArray, rows: NDArray, indices: Indices) -> None:
    cost = (out.nbytes + rows.nbytes) * _NANOSECONDS_PER_BYTE
    parallel_for(_scatter_add_rows, len(out), cost, out, rows, indices)


@kernel
def _scatter_add_rows(start: int, stop: int, out: NDArray, rows: NDArray, indices: Indices) -> None:
    # Each thread owns a range of the output, so sums need no atomics and never change order.
    memory.zero_bytes(out[start:stop].ctypes.data, (stop - start) * out.strides[0])
    for i in range(len(indices)):
        if start <= indices[i] < stop:
            entry = np.uint64(indices[i])
            for column in range(out.shape[1]):
                out[entry, column] += rows[i, column]


def trimmed_lengths(bits: NDArray, mask: int, low: int, high: int) -> Indices:
    lengths, cost = np.empty(len(bits), np.int64), bits.size * 0.2
    parallel_for(_trimmed_lengths, len(bits), cost, lengths, read_only(bits), mask, low, high)
    return lengths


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

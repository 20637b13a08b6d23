"""Reads one field out of millions of small protobuf messages at a time."""

from typing import NamedTuple

import numpy as np

from jagtree.core.arrays import Indices, NDArray, first_true
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.offsets import offsets_of
from jagtree.core.strings import Strings
from jagtree.kernels.context import Context
from jagtree.kernels.functions.rows import copy_rows
from jagtree.kernels.jit import inlined, kernel

_VARINT, _FIXED64, _BYTES, FIXED32 = 0, 1, 2, 5


class Spans(NamedTuple):
    """Byte ranges of one file: messages, or the payloads of a field."""

    data: NDArray
    starts: Indices
    ends: Indices

    @classmethod
    def records(cls, data: NDArray) -> "Spans":
        """A file of records, each a little-endian int32 length and then that many bytes."""
        count, stopped = _frame(data, np.empty(0, np.int64))
        if stopped < len(data):
            raise InvalidArgumentError(
                f"record {count + 1}, at byte {stopped:,}, runs past the end of the file, which "
                f"has {len(data):,} bytes. It is cut short or damaged"
            )
        bounds = np.full(count + 1, len(data))
        _frame(data, bounds)
        return cls(data, bounds[:-1] + 4, bounds[1:])

    @property
    def lengths(self) -> Indices:
        return self.ends - self.starts

    def at(self, which: NDArray) -> "Spans":
        return Spans(self.data, self.starts[which], self.ends[which])

    def strings(self) -> Strings:
        spans, offsets = (self.starts.copy(), self.ends.copy()), offsets_of(self.lengths)
        data = copy_rows(Context(), self.data, *spans, offsets, offsets.item(-1), False, False, 0)
        return Strings.unchecked(data, offsets)

    def repeated(self, number: int, *wire_types: int) -> tuple["Spans", Indices]:
        """Every payload of a field, and the offsets that bound each message's."""
        allowed = sum(1 << each for each in wire_types or (_BYTES,))
        offsets = np.zeros(len(self.starts) + 1, np.int64)
        found = np.empty((2, len(self.starts)), np.int64)
        while (bad := _scan(*self, number, allowed, offsets, found)) < 0:
            if offsets[-1] <= found.shape[1]:
                return Spans(self.data, *found[:, : offsets[-1]]), offsets
            found = np.empty((2, offsets[-1]), np.int64)
        raise InvalidArgumentError(f"byte {bad:,} does not start a field of this format")

    def field(self, number: int, wire_type: int = _BYTES) -> "Spans":
        """A field's payload in each message: the last, or an empty one."""
        found, offsets = self.repeated(number, wire_type)
        last = np.where(offsets[1:] > offsets[:-1], offsets[1:] - 1, -1)
        return Spans(self.data, np.append(found.starts, 0)[last], np.append(found.ends, 0)[last])

    def integers(self, number: int) -> Indices:
        values = np.zeros(len(self.starts), np.int64)
        _decode(*self.field(number, _VARINT), values)
        return values

    def floats(self, number: int) -> NDArray | None:
        """[messages, n] of a float field, repeated or not. NaN where a message has none."""
        found, offsets = self.repeated(number, FIXED32, _BYTES)
        sizes = np.diff(offsets_of(found.lengths)[offsets])
        if not (size := int(sizes.max(initial=0))):
            return None
        if (at := first_true((sizes > 0) & (sizes != size // 4 * 4))) is not None:
            raise InvalidArgumentError(
                f"the node at byte {self.starts[at]:,} has {sizes[at] / 4:g} floats in field "
                f"{number}; expected {size // 4}, like others"
            )
        rows = np.full((len(sizes), size // 4), np.nan, np.float32)
        rows[sizes > 0] = found.strings().data.view("<f4").reshape(-1, size // 4)
        return rows


@kernel
def _frame(data: NDArray, bounds: Indices) -> tuple[int, int]:
    """Returns the number of whole records and where they end. Fills `bounds` unless empty."""
    count = at = 0
    while at + 4 <= len(data):
        size = 0
        for byte in range(4):
            size |= np.int64(data[at + byte]).item() << 8 * byte
        if at + 4 + size > len(data):
            break
        if len(bounds):
            bounds[count] = at
        count, at = count + 1, at + 4 + size
    return count, at


@inlined
def _varint(data: NDArray, at: int, end: int) -> tuple[int, int]:
    """Decodes a varint. Returns it and the position after it, which is past `end` on failure."""
    value = 0
    for byte in range(min(end - at, 10)):
        value |= (np.int64(data[at + byte]).item() & 0x7F) << 7 * byte
        if data[at + byte] < 0x80:
            return value, at + byte + 1
    return 0, end + 1


@kernel
def _scan(
    data: NDArray,
    starts: Indices,
    ends: Indices,
    number: int,
    allowed: int,
    offsets: Indices,
    found: Indices,
) -> int:
    """Fills as much of found, [2, n], as fits. Returns the byte of a malformed field, or -1."""
    count = 0
    for message in range(len(starts)):
        at, end = starts[message], ends[message]
        while at < end:
            tag, start = _varint(data, at, end)
            wire_type, stop = tag & 7, end + 1
            if wire_type == _VARINT:
                stop = _varint(data, start, end)[1]
            elif wire_type == _BYTES:
                size, start = _varint(data, start, end)
                stop = start + size if 0 <= size <= end else stop
            elif wire_type in (FIXED32, _FIXED64):
                stop = start + (4 if wire_type == FIXED32 else 8)
            if stop > end or tag < 8 or (tag >> 3 == number and not allowed >> wire_type & 1):
                return int(at)
            if tag >> 3 == number:
                if count < found.shape[1]:
                    found[0, count], found[1, count] = start, stop
                count += 1
            at = stop
        offsets[message + 1] = count
    return -1


@kernel
def _decode(data: NDArray, starts: Indices, ends: Indices, values: Indices) -> None:
    for at in range(len(starts)):
        values[at] = _varint(data, starts[at], ends[at])[0]

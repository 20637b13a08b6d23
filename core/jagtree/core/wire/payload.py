"""An outgoing payload, and the messages that carry it.

The payload is field 1 of every such message, and is serialized here by hand. The bytes
are those that protobuf would write, but each array is copied once on either side, not three times.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from jagtree.core.arrays import NDArray
from jagtree.core.limits import PIECE_BYTES

PAYLOAD_TAG = 0x0A
MIN_PIECE_BYTES = 4096
_PADDING = np.zeros(8, np.uint8)

Part = NDArray | Callable[[], Iterable[NDArray]]
"""A contiguous array, or a pure function that gives some, so that it may be called again."""


class Payload:
    """Arrays are not read until it is framed."""

    def __init__(self) -> None:
        self.size = 0
        self._parts: list[Part] = []

    def add(self, size: int, part: Part) -> int:
        """Gives the part's offset."""
        if gap := -self.size % 8:
            self._parts.append(_PADDING[:gap])
        offset = self.size + gap
        self.size = offset + size
        self._parts.append(part)
        return offset

    def whole(self, header: Any) -> bytes:
        arrays: list[Any] = []
        for part in self._parts:
            arrays += part() if callable(part) else (part,)
        return _frame(arrays, self.size, header.SerializeToString())

    def pieces(self, header: Any) -> Iterator[bytes]:
        header.payload_size = self.size
        rest = header.SerializeToString()
        waiting: list[NDArray] = []
        size = 0
        for part in self._parts:
            for array in part() if callable(part) else (part,):
                data = array.reshape(-1).view(np.uint8)
                # A piece goes out once it is two thirds full. It may run a little over, rather
                # than leave a few bytes for a message of their own.
                while size + len(data) > PIECE_BYTES * 2 // 3:
                    fits = size + len(data) <= PIECE_BYTES + MIN_PIECE_BYTES
                    taken = len(data) if fits else PIECE_BYTES - size
                    yield _frame([*waiting, data[:taken]], size + taken, rest)
                    waiting, size, rest, data = [], 0, b"", data[taken:]
                waiting.append(data)
                size += len(data)
        if size or rest or not self.size:
            yield _frame(waiting, size, rest)


def _frame(arrays: list[Any], size: int, rest: bytes) -> bytes:
    if not size:
        return rest
    prefix = bytearray((PAYLOAD_TAG,))
    while size >= 0x80:
        prefix.append(size & 0x7F | 0x80)
        size >>= 7
    prefix.append(size)
    return b"".join([prefix, *arrays, rest])

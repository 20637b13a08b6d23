"""A call's payload, and the messages that carry it.

The payload is field 1 of every such message and is framed here by hand. The bytes are those that
protobuf would write, but each array is copied once on either side, and not three times.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
from google.protobuf.message import DecodeError, Message

from jagtree.core import buffers
from jagtree.core.arrays import Host
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.limits import PIECE_BYTES

M = TypeVar("M", bound=Message)
Buffer = bytes | memoryview

_PAYLOAD_TAG = 0x0A
_MIN_PIECE_BYTES = 4096
_PADDING = np.zeros(8, np.uint8)


class Payload:
    """The payload of an outgoing message. Arrays are not read until it is framed."""

    def __init__(self) -> None:
        self.size = 0
        self._parts: list[Host | Callable[[], Iterable[Host]]] = []

    def add(self, size: int, part: Host | Callable[[], Iterable[Host]]) -> int:
        """Takes a contiguous array, or what will make it a piece at a time. Gives its offset."""
        if gap := -self.size % 8:
            self._parts.append(_PADDING[:gap])
        offset = self.size + gap
        self.size = offset + size
        self._parts.append(part)
        return offset

    def whole(self, header: Message) -> bytes:
        arrays: list[Any] = []
        for part in self._parts:
            arrays += part() if callable(part) else (part,)
        return _frame(arrays, self.size, header.SerializeToString())

    def pieces(self, header: Any, piece_bytes: int = PIECE_BYTES) -> Iterator[bytes]:
        header.payload_size = self.size
        rest = header.SerializeToString()
        waiting: list[Host] = []
        size = 0
        for part in self._parts:
            for array in part() if callable(part) else (part,):
                data = array.reshape(-1).view(np.uint8)
                # A little over is better than a message for a few bytes.
                while size + len(data) > piece_bytes - _MIN_PIECE_BYTES:
                    fits = size + len(data) <= piece_bytes + _MIN_PIECE_BYTES
                    taken = len(data) if fits else piece_bytes - size
                    yield _frame([*waiting, data[:taken]], size + taken, rest)
                    waiting, size, rest, data = [], 0, b"", data[taken:]
                waiting.append(data)
                size += len(data)
        if size or rest or not self.size:
            yield _frame(waiting, size, rest)


def _frame(arrays: list[Any], size: int, rest: bytes) -> bytes:
    if not size:
        return rest
    prefix = bytearray((_PAYLOAD_TAG,))
    while size >= 0x80:
        prefix.append(size & 0x7F | 0x80)
        size >>= 7
    prefix.append(size)
    return b"".join([prefix, *arrays, rest])


def parse(kind: type[M], data: Buffer) -> M:
    try:
        return kind.FromString(data)  # type: ignore[arg-type]
    except DecodeError:
        raise InvalidArgumentError(f"the bytes are not a {kind.DESCRIPTOR.full_name}") from None


def unframe(kind: type[M], frame: bytes) -> tuple[M, Buffer]:
    """A message, and a view of its payload."""
    payload: Buffer = b""
    rest: Buffer = frame
    if frame and frame[0] == _PAYLOAD_TAG:
        size = 0
        for at, byte in enumerate(frame[1:6]):
            size |= (byte & 0x7F) << 7 * at
            if byte < 0x80:
                if (end := at + 2 + size) <= len(frame):
                    payload, rest = memoryview(frame)[at + 2 : end], frame[end:]
                break
    message = parse(kind, rest)
    return message, message.payload or payload  # type: ignore[attr-defined]


class Incoming:
    """The payload of a received message. Pieces are fetched when needed, and dropped once read."""

    def __init__(self, first: Buffer, size: int | None = None, more: Iterable[Buffer] = ()) -> None:
        self.size = len(first) if size is None else size
        self._more = iter(more)
        self._pieces: list[Buffer | None] = []
        self._bounds = [0]
        self._unread: list[int] = []
        self._append(first)

    @classmethod
    def of_frames(cls, kind: type[M], frames: Iterable[bytes]) -> "tuple[M, Incoming]":
        """The first message of a call in pieces, and the payload of them all."""
        frames = iter(frames)
        if (frame := next(frames, None)) is None:
            raise InvalidArgumentError("the call has no messages")
        header, first = unframe(kind, frame)
        size = header.payload_size or len(first)  # type: ignore[attr-defined]
        return header, cls(first, size, (unframe(kind, frame)[1] for frame in frames))

    def read(self, offset: int, count: int, stored: np.dtype[Any], dtype: np.dtype[Any]) -> Host:
        """A new array of `count` elements that travelled as `stored`."""
        end = offset + count * stored.itemsize
        if end > self.size:
            raise InvalidArgumentError(f"it ends at byte {end} of a payload of {self.size}")
        is_small = end - offset < buffers.SMALLEST_BYTES // 2
        if is_small and end <= self._bounds[1] and (first := self._pieces[0]) is not None:
            self._unread[0] -= end - offset
            return np.frombuffer(first, stored, count, offset).astype(dtype)
        out, filled, spare = buffers.empty((count,), dtype), 0, b""
        for view in self._views(offset, end):
            data = spare + view if spare else view  # an element may straddle two pieces
            whole = len(data) // stored.itemsize
            out[filled : filled + whole] = np.frombuffer(data, stored, whole)
            filled, spare = filled + whole, bytes(data[whole * stored.itemsize :])
        return out

    def finish(self) -> None:
        """Reads to the end of the payload, so that one cut short is never taken for whole."""
        while self._bounds[-1] < self.size:
            self._fetch()
        self._pieces = [None]

    def _views(self, start: int, end: int) -> Iterator[memoryview]:
        while start < end:
            while self._bounds[-1] <= start:
                self._fetch()
            index = bisect_right(self._bounds, start) - 1
            if (piece := self._pieces[index]) is None:
                raise InvalidArgumentError(f"it overlaps another tensor at byte {start}")
            view = memoryview(piece)[start - self._bounds[index] : end - self._bounds[index]]
            self._unread[index] -= len(view)
            if self._unread[index] <= 0:
                self._pieces[index] = None
            start += len(view)
            yield view

    def _fetch(self) -> None:
        if (piece := next(self._more, None)) is None:
            raise InvalidArgumentError(
                f"the payload ends after {self._bounds[-1]} bytes; payload_size is {self.size}"
            )
        if len(piece) < min(_MIN_PIECE_BYTES, self.size - self._bounds[-1]):
            raise InvalidArgumentError(
                f"a piece has {len(piece)} bytes; all but the last need {_MIN_PIECE_BYTES} or more"
            )
        self._append(piece)

    def _append(self, piece: Buffer) -> None:
        if self._bounds[-1] + len(piece) > self.size:
            raise InvalidArgumentError(f"the payload is longer than payload_size, {self.size}")
        self._pieces.append(piece)
        self._bounds.append(self._bounds[-1] + len(piece))
        self._unread.append(len(piece))

"""A received message, and its payload: whole, or in pieces that are still to come."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np
from google.protobuf.message import DecodeError, Message

from jagtree.core import buffers
from jagtree.core.arrays import NDArray
from jagtree.core.dtypes import DType
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.wire.payload import MIN_PIECE_BYTES, PAYLOAD_TAG

M = TypeVar("M", bound=Message)
Buffer = bytes | memoryview
_SMALL_FRAME_BYTES = 1 << 15  # up to here, protobuf's copy is quicker than finding the payload


def parse(kind: type[M], data: bytes) -> M:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise InvalidArgumentError(f"the bytes are not a {kind.DESCRIPTOR.full_name}") from None


def unframe(kind: type[M], frame: bytes) -> tuple[M, Buffer]:
    """A message, and its payload: a view, if it is large and comes first."""
    payload: Buffer = b""
    if len(frame) > _SMALL_FRAME_BYTES and frame[0] == PAYLOAD_TAG:
        size = 0
        for at in (1, 2, 3, 4, 5):
            size |= (frame[at] & 0x7F) << 7 * (at - 1)
            if frame[at] < 0x80:
                if (end := at + 1 + size) <= len(frame):
                    payload, frame = memoryview(frame)[at + 1 : end], frame[end:]
                break
    message = parse(kind, frame)
    return message, message.payload or payload  # type: ignore[attr-defined]


def receive(kind: type[M], frame: bytes | None, more: Iterable[bytes] = ()) -> "tuple[M, Incoming]":
    """A call's first message, and the payload of them all."""
    if frame is None:
        raise InvalidArgumentError("the call has no messages")
    if "payload" not in kind.DESCRIPTOR.fields_by_name:
        return parse(kind, frame), Incoming()
    header, first = unframe(kind, frame)
    size = header.payload_size  # type: ignore[attr-defined]
    if not size or size == len(first):
        return header, Incoming(first)
    return header, _InPieces(first, size, (unframe(kind, frame)[1] for frame in more))


class Incoming:
    """A payload that came in one message."""

    def __init__(self, data: Buffer = b"") -> None:
        self._data, self.size = data, len(data)

    def read(self, offset: int, count: int, stored: DType, dtype: DType, own: bool) -> NDArray:
        """`count` elements that travelled as `stored`, and that lie within `size`.

        Unless they are to be the caller's `own`, they may be a read-only and unaligned view.
        """
        view = np.frombuffer(self._data, stored, count, offset)
        return buffers.converted(view, dtype) if own or stored is not dtype else view

    def finish(self) -> None:
        """Reads to the end of the payload, and raises if it was truncated."""


class _InPieces(Incoming):
    """Pieces are fetched when needed and dropped once read. Tensors may be read in any order."""

    def __init__(self, first: Buffer, size: int, more: Iterator[Buffer]) -> None:
        self.size, self._more = size, more
        self._pieces: list[Buffer | None] = []
        self._bounds = [0]
        self._unread: list[int] = []
        self._append(first)

    def read(self, offset: int, count: int, stored: DType, dtype: DType, own: bool) -> NDArray:
        out, filled, spare = buffers.empty((count,), dtype), 0, b""
        for view in self._views(offset, offset + count * stored.itemsize):
            data = spare + view if spare else view  # an element may straddle two pieces
            whole = len(data) // stored.itemsize
            out[filled : filled + whole] = np.frombuffer(data, stored, whole)
            filled, spare = filled + whole, bytes(data[whole * stored.itemsize :])
        return out

    def finish(self) -> None:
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
        if len(piece) < min(MIN_PIECE_BYTES, self.size - self._bounds[-1]):
            raise InvalidArgumentError(
                f"a piece has {len(piece)} bytes; all but the last need {MIN_PIECE_BYTES} or more"
            )
        self._append(piece)

    def _append(self, piece: Buffer) -> None:
        if self._bounds[-1] + len(piece) > self.size:
            raise InvalidArgumentError(f"the payload is longer than payload_size, {self.size}")
        self._pieces.append(piece)
        self._bounds.append(self._bounds[-1] + len(piece))
        self._unread.append(len(piece))

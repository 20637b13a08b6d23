"""One call and its retries, with no I/O, so that blocking and asyncio clients share them."""

import random
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import grpc

from jagtree.client.connection import Connection
from jagtree.core.arrays import Device
from jagtree.core.errors import (
    CancelledError,
    CorruptTreeError,
    DeadlineExceededError,
    JagtreeError,
    NotFoundError,
    UnavailableError,
    UnknownPlanError,
)
from jagtree.core.limits import MESSAGE_BYTES, PIECE_BYTES
from jagtree.core.wire.incoming import receive
from jagtree.core.wire.payload import Payload
from jagtree.core.wire.reader import Reader
from jagtree.core.wire.rpcs import ERROR_TRAILER, Rpc, error_from

R = TypeVar("R")

_FRAMING_BYTES = 16
_MIN_BACKOFF, _MAX_BACKOFF = 0.005, 1.0
_MAX_RETRIES_ELSEWHERE = 6
_BROKEN_STREAM = ("RST_STREAM", "Stream removed")
_jitter = random.SystemRandom()  # leaves the caller's seeded generator alone, and differs in forks


@dataclass
class PreparedCall(Generic[R]):
    rpc: Rpc
    request: Any
    payload: Payload
    read: Callable[[Reader, Any], R]
    """Makes the result from the response."""
    reply_bytes: int = 0
    """A guess, which only chooses the faster form of the call."""
    device: Device = None
    with_graph: "Callable[[], PreparedCall[R]] | None" = None
    """For a pipeline sent by its digest: the same call with the graph."""
    sends_pieces: bool = field(init=False)
    in_pieces: bool = field(init=False)
    is_cancelled = False
    stream: Any = field(default=None, init=False)
    """The reply that is being read in pieces."""

    def __post_init__(self) -> None:
        # A stream of requests needs a thread, so a request that fits one message goes as one.
        # Pieces spare a large reply its page faults, but one no larger than the request has none:
        # it reuses the heap memory that the request's message has just freed.
        size = self.payload.size
        header = self.request.ByteSize() + _FRAMING_BYTES if size > PIECE_BYTES else 0
        self.sends_pieces = size + header > MESSAGE_BYTES
        self.in_pieces = self.sends_pieces or self.reply_bytes > PIECE_BYTES + size

    def frames(self) -> Any:
        """The request: an iterator of messages if `sends_pieces`, else the one message."""
        payload = self.payload
        return payload.pieces(self.request) if self.sends_pieces else payload.whole(self.request)

    def cancel(self) -> None:
        """From any thread. A wait for a single message still runs to its end."""
        self.is_cancelled = True
        if (stream := self.stream) is not None:
            stream.cancel()


class RetryState(Generic[R]):
    """Exponential backoff with jitter, under one deadline. Every call is idempotent."""

    silences = 0
    """How many attempts ended as a replica left a ping unanswered."""

    def __init__(self, connection: Connection, call: PreparedCall[R]) -> None:
        self.call = self._first = call
        self._connection, self._failures = connection, 0
        self._start = time.monotonic()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    @property
    def timeout(self) -> float:
        return self._start + self._connection.timeout - time.monotonic()

    def require_wanted(self) -> None:
        if self._first.is_cancelled:
            raise CancelledError("the call was cancelled")

    def require_time(self) -> None:
        self.require_wanted()
        if self.timeout <= 0:
            raise self._explained(DeadlineExceededError())

    def read(self, reply: Any) -> R:
        """From a blocking call's one message, or its stream of them."""
        if not self.call.in_pieces:
            return self.result(reply)
        self._first.stream = reply
        try:
            self.require_wanted()
            result = self.result(next(reply, None), reply)
            for _ in reply:  # to the final status
                pass
            return result
        finally:
            self._first.stream = None
            reply.cancel()

    def result(self, first: Any, more: Iterable[bytes] = ()) -> R:
        response, payload = receive(self.call.rpc.response, first, more)
        reader = Reader(payload, device=self.call.device)
        reader.require_time = self.require_time
        return self.call.read(reader, response)

    def backoff_after(self, failure: grpc.RpcError) -> float:
        """Seconds to wait after a gRPC error. One that is final is raised as a JagtreeError."""
        error = _error_of(failure)
        if isinstance(error, UnknownPlanError) and self.call.with_graph:
            self.call = self.call.with_graph()
            return 0
        backoff = min(_MIN_BACKOFF * 2 ** min(self._failures, 16), _MAX_BACKOFF)
        backoff *= _jitter.uniform(0.5, 1)
        self._failures += 1
        retries = self._connection.retries
        is_spent = 2 * backoff > self.timeout or (retries is not None and self._failures > retries)
        if is_spent or not (error.retryable or self._may_be_elsewhere(error)):
            raise self._explained(error) from None
        return backoff

    def _may_be_elsewhere(self, error: JagtreeError) -> bool:
        """A replica that started after a file was pruned or damaged lacks what the others hold."""
        is_missing = isinstance(error, NotFoundError) and self.call.rpc.name != "Info"
        is_lacking = is_missing or isinstance(error, CorruptTreeError)
        return is_lacking and self._failures <= _MAX_RETRIES_ELSEWHERE

    def _explained(self, error: JagtreeError) -> JagtreeError:
        address = self._connection.address
        if error.retryable:
            error.args = (f"{address}, try {self._failures}: {error}",)
        elif error.status == "DEADLINE_EXCEEDED":
            error.args = (f"no answer from {address} in {self._connection.timeout} s",)
        return error


def _error_of(failure: Any) -> JagtreeError:
    status, details = failure.code().name, failure.details() or ""
    kind = dict(tuple(failure.trailing_metadata() or ())).get(ERROR_TRAILER)
    if kind is None and _was_dropped(status, details):
        return UnavailableError(f"the server dropped the call: {details or status}")
    return error_from(status, details, kind)


def _was_dropped(status: str, details: str) -> bool:
    """A server that stops or dies does not always leave its calls with UNAVAILABLE."""
    if status == "CANCELLED":
        return "Channel closed" not in details
    return status in ("INTERNAL", "UNKNOWN") and any(sign in details for sign in _BROKEN_STREAM)

"""gRPC's core library, driven through grpcio's Cython layer.

`grpc.server` is built on that layer too, but passes each call between threads several times, which
doubles the cost of a small one. The layer is not a public API: only this module touches it, and the
`server` extra admits only the releases of grpcio that it has been tested with.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from queue import SimpleQueue
from typing import Any

import grpc
from grpc._cython import cygrpc

from jagtree.core.errors import JagtreeError
from jagtree.core.wire.rpcs import ERROR_TRAILER

_MAX_DETAIL_BYTES = 2000  # clients drop trailers over 8 KiB, and escapes triple the size
_NO_FLAGS = 0
_TIMED_OUT = cygrpc.CompletionType.queue_timeout


class ServerCall:
    """The other end of one call. Events arrive on whichever thread polls the Listener."""

    active = True
    """Until the call is cancelled or expires, or its status has gone out."""
    _has_headers = is_sending = False

    def __init__(self, call: Any) -> None:
        self._call = call
        self._on_end: list[Callable[[], None]] = []
        self._events: SimpleQueue[Any] = SimpleQueue()
        call.start_server_batch((cygrpc.ReceiveCloseOnServerOperation(_NO_FLAGS),), self._ended)

    def when_ended(self, callback: Callable[[], None]) -> None:
        self._on_end.append(callback)
        if not self.active:
            self._ended()

    def cancel(self) -> None:
        self.active = False
        self._call.cancel()

    def receive(self, then: Callable[[bytes | None], None]) -> None:
        """Passes on the next message, or None if there will be none. Does not wait."""
        operation = cygrpc.ReceiveMessageOperation(_NO_FLAGS)
        self._call.start_server_batch((operation,), lambda _: then(operation.message()))

    def messages(self) -> Iterator[bytes]:
        """Each is read only when asked for."""
        inbox: SimpleQueue[bytes | None] = SimpleQueue()
        while self.active:
            self.receive(inbox.put)
            if (message := inbox.get()) is None:
                return
            yield message

    def send(self, message: bytes) -> bool:
        """Waits for the message before, not for this one. False if the caller has left."""
        if self.flush():
            self.is_sending = True
            self._start(self._events.put, cygrpc.SendMessageOperation(message, _NO_FLAGS))
        return self.active

    def flush(self) -> bool:
        if self.is_sending:
            self.is_sending = False
            if not self._events.get().success:
                self.active = False
        return self.active

    def finish(self, reply: bytes | None = None) -> None:
        status = cygrpc.SendStatusFromServerOperation(None, cygrpc.StatusCode.ok, b"", _NO_FLAGS)
        if reply is None:
            self._start(_ignore, status)
        else:
            self._start(_ignore, cygrpc.SendMessageOperation(reply, _NO_FLAGS), status)

    def fail(self, error: JagtreeError) -> None:
        code = grpc.StatusCode[error.status].value[0]
        detail = str(error).encode(errors="replace")[:_MAX_DETAIL_BYTES].decode(errors="ignore")
        trailers = ((ERROR_TRAILER, type(error).__name__),)
        self._start(
            _ignore,
            cygrpc.SendStatusFromServerOperation(trailers, code, detail.encode(), _NO_FLAGS),
        )

    def _start(self, then: Callable[[Any], None], *operations: Any) -> None:
        if not self._has_headers:
            self._has_headers = True
            operations = (cygrpc.SendInitialMetadataOperation(None, _NO_FLAGS), *operations)
        self._call.start_server_batch(operations, then)

    def _ended(self, event: Any = None) -> None:
        self.active = False
        while True:
            try:
                callback = self._on_end.pop()  # so each runs once, whichever thread gets to it
            except IndexError:
                return
            callback()


Accept = Callable[[bytes, Sequence[tuple[str, Any]], ServerCall], None]
"""Takes a new call's path, its headers and its caller."""


class Listener:
    def __init__(self, options: Sequence[tuple[str, int]], accept: Accept) -> None:
        self._accept, self._queue = accept, cygrpc.CompletionQueue()
        self._server = cygrpc.Server(tuple(options), False)  # not xDS
        self._server.register_completion_queue(self._queue)
        self._lock, self._is_open = threading.Lock(), False
        self.closed = threading.Event()
        """Set while there is no connection, and none can come."""
        self.closed.set()

    def open(self, address: str, credentials: grpc.ServerCredentials | None) -> int:
        """Gives the port, or 0 if the address cannot be had."""
        secured = () if credentials is None else (credentials._credentials,)  # type: ignore[attr-defined]
        if port := self._server.add_http2_port(address.encode(), *secured):
            self._server.start()
            self._is_open = True
            self.closed.clear()
            self._expect_call()
        return int(port)

    def poll(self, wait: bool) -> bool:
        """Handles one event, if there is one. Only one thread at a time may."""
        event = self._queue.poll() if wait else self._queue.poll(0.0)
        if event.completion_type == _TIMED_OUT:
            return False
        event.tag(event)
        return True

    def close(self) -> None:
        """Takes no new calls, and tells clients to go elsewhere."""
        with self._lock:
            if self._is_open:
                self._is_open = False
                self._server.shutdown(self._queue, lambda _: self.closed.set())

    def cancel_calls(self) -> None:
        """After `close`."""
        if not self.closed.is_set():
            self._server.cancel_all_calls()

    def _expect_call(self) -> None:
        with self._lock:
            if self._is_open:
                self._server.request_call(self._queue, self._queue, self._called)

    def _called(self, event: Any) -> None:
        self._expect_call()
        if event.success:
            self._accept(
                event.call_details.method, event.invocation_metadata, ServerCall(event.call)
            )


def _ignore(event: Any) -> None:
    pass

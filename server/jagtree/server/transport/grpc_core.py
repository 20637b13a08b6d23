"""gRPC's core library, driven through grpcio's Cython layer.

`grpc.server` is built on that layer too, but passes each call between threads several times, which
doubles the cost of a small one. The layer is not a public API: only this module touches it, and the
`server` extra admits only the releases of grpcio that it has been tested with.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from queue import SimpleQueue

import grpc
from grpc._cython import cygrpc

from jagtree.core.errors import JagtreeError
from jagtree.core.wire.rpcs import ERROR_TRAILER

_MAX_DETAIL_BYTES = 2000  # clients drop trailers over 8 KiB, and escapes triple the size
_NO_FLAGS = 0
_TIMED_OUT = cygrpc.CompletionType.queue_timeout

Headers = Sequence[tuple[str, str | bytes]]


class ServerCall:
    """The server's side of one call. Events arrive on whichever thread polls the Listener."""

    active = True
    """Until the call is cancelled or expires, or its status has gone out."""
    _has_headers = is_sending = False

    def __init__(self, call: cygrpc.Call, details: cygrpc.CallDetails) -> None:
        self._call, self._details = call, details
        self._callbacks: list[Callable[[], None]] = []
        self._events: SimpleQueue[cygrpc.BatchOperationEvent] = SimpleQueue()
        call.start_server_batch((cygrpc.ReceiveCloseOnServerOperation(_NO_FLAGS),), self._on_close)

    @property
    def deadline(self) -> float:
        """By `time.time`. It is far off if the caller set none."""
        return float(self._details.deadline)

    def when_ended(self, callback: Callable[[], None]) -> None:
        self._callbacks.append(callback)
        if not self.active:
            self._on_close()

    def cancel(self) -> None:
        self.active = False
        self._call.cancel()

    def receive(self, callback: Callable[[bytes | None], None]) -> None:
        """Returns at once. `callback` gets the next message, or None at the end of the stream."""
        operation = cygrpc.ReceiveMessageOperation(_NO_FLAGS)
        self._call.start_server_batch((operation,), lambda _: callback(operation.message()))

    def messages(self) -> Iterator[bytes]:
        """Reads each message only on demand, so that flow control holds back the client."""
        inbox: SimpleQueue[bytes | None] = SimpleQueue()
        while self.active:
            self.receive(inbox.put)
            if (message := inbox.get()) is None:
                return
            yield message

    def send(self, message: bytes) -> bool:
        """Waits for the previous send, and starts this one. Returns False if the call has ended."""
        if self.flush():
            self.is_sending = True
            self._start(cygrpc.SendMessageOperation(message, _NO_FLAGS), callback=self._events.put)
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
            self._start(status)
        else:
            self._start(cygrpc.SendMessageOperation(reply, _NO_FLAGS), status)

    def fail(self, error: JagtreeError) -> None:
        code = grpc.StatusCode[error.status].value[0]
        detail = str(error).encode(errors="replace")[:_MAX_DETAIL_BYTES].decode(errors="ignore")
        trailers = ((ERROR_TRAILER, type(error).__name__),)
        status = cygrpc.SendStatusFromServerOperation(trailers, code, detail.encode(), _NO_FLAGS)
        self._start(status)

    def _start(
        self, *operations: cygrpc.Operation, callback: Callable[[object], None] = lambda _: None
    ) -> None:
        if not self._has_headers:
            self._has_headers = True
            operations = (cygrpc.SendInitialMetadataOperation(None, _NO_FLAGS), *operations)
        self._call.start_server_batch(operations, callback)

    def _on_close(self, event: object = None) -> None:
        self.active = False
        while True:
            try:
                callback = self._callbacks.pop()  # so each runs once, whichever thread gets to it
            except IndexError:
                return
            callback()


class Listener:
    """A gRPC server and its completion queue. `accept` gets each call, its path and headers."""

    def __init__(
        self,
        options: Sequence[tuple[str, int]],
        accept: Callable[[bytes, Headers, ServerCall], None],
    ) -> None:
        self._accept, self._queue = accept, cygrpc.CompletionQueue()
        self._server = cygrpc.Server(tuple(options), False)  # not xDS
        self._server.register_completion_queue(self._queue)
        self._lock, self._is_open = threading.Lock(), False
        self.closed = threading.Event()
        """Set before `open`, and again once a shutdown has closed every connection."""
        self.closed.set()

    def open(self, address: str, credentials: grpc.ServerCredentials | None) -> int:
        """Returns the port, or 0 if the address cannot be bound."""
        secured = () if credentials is None else (credentials._credentials,)  # type: ignore[attr-defined]
        if port := self._server.add_http2_port(address.encode(), *secured):
            self._server.start()
            self._is_open = True
            self.closed.clear()
            self._request_call()
        return int(port)

    def poll(self, wait: bool) -> bool:
        """Handles one event, if there is one. Only one thread may poll at a time."""
        event = self._queue.poll() if wait else self._queue.poll(0.0)
        if event.completion_type == _TIMED_OUT:
            return False
        event.tag(event)
        return True

    def close(self) -> None:
        """Starts a graceful shutdown: accepts no new calls, and sends GOAWAY to each client."""
        with self._lock:
            if self._is_open:
                self._is_open = False
                self._server.shutdown(self._queue, lambda _: self.closed.set())

    def cancel_calls(self) -> None:
        """Cancels the calls that still run after `close`."""
        if not self.closed.is_set():
            self._server.cancel_all_calls()

    def _request_call(self) -> None:
        with self._lock:
            if self._is_open:
                self._server.request_call(self._queue, self._queue, self._on_call)

    def _on_call(self, event: cygrpc.RequestCallEvent) -> None:
        self._request_call()
        if event.success:
            caller = ServerCall(event.call, event.call_details)
            self._accept(event.call_details.method, event.invocation_metadata, caller)

"""Joins one handler to gRPC, in its unary form and in pieces."""

from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from jagtree.core.errors import CancelledError, JagtreeError, TooLargeError, UnavailableError
from jagtree.core.limits import MESSAGE_BYTES, Limits
from jagtree.core.wire.incoming import receive
from jagtree.core.wire.rpcs import IN_PIECES, Rpc
from jagtree.server.handlers.faults import Faults
from jagtree.server.handlers.request import Handler, RequestContext
from jagtree.server.metrics.calls import MethodMetrics
from jagtree.server.transport.admission import Permit
from jagtree.server.transport.health import Health

_MAX_MESSAGE_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the header


@dataclass(frozen=True)
class Endpoint:
    rpc: Rpc
    handler: Handler
    limits: Limits
    health: Health
    faults: Faults
    metrics: MethodMetrics

    def unary(self, permit: Permit, frame: bytes | None) -> bytes:
        try:
            call, response = self._handle(permit, frame, ())
            if call.writer.payload.size > _MAX_MESSAGE_BYTES:
                raise TooLargeError(f"the reply is too large for one message; call {IN_PIECES}")
            if call.writer.payload.size > MESSAGE_BYTES:  # every place has room for a smaller copy
                call.meter.reserve_scratch(call.writer.payload.size)
            reply = call.writer.payload.whole(response)
        except Exception as error:
            raise self._failure(permit, error) from None
        self.metrics.succeeded(call.figures())
        return reply

    def in_pieces(self, permit: Permit, frames: Iterator[bytes]) -> Generator[bytes, None, None]:
        try:
            frames = permit.receive(frames)
            call, response = self._handle(permit, next(frames, None), frames)
            yield from permit.send(call.writer.payload.pieces(response), call.writer.payload.size)
        except GeneratorExit:
            self.metrics.failed(CancelledError.status)
            raise
        except Exception as error:
            raise self._failure(permit, error) from None
        self.metrics.succeeded(call.figures())

    def _handle(
        self, permit: Permit, first: bytes | None, more: Iterable[bytes]
    ) -> tuple[RequestContext, Any]:
        if not self.health.has_served:
            raise UnavailableError("the server is still warming up")
        request, payload = receive(self.rpc.request, first, more)
        call = RequestContext(permit, self.limits, request, payload, len(first or b""))
        self.handler(call, request, response := self.rpc.response())
        call.meter.reserve_total(call.writer.payload.size)
        return call, response

    def _failure(self, permit: Permit, error: Exception) -> JagtreeError:
        """A new error to send: the raised one's traceback keeps the call's arrays alive."""
        if not isinstance(error, JagtreeError):
            answer = self.faults.answer(self.rpc.name, error)
        elif permit.caller.active:
            answer = type(error)(*error.args)
        else:  # which is also why a request may have been truncated
            answer = CancelledError("the call was cancelled, or its deadline passed")
        error.__traceback__ = None
        self.metrics.failed(answer.status)
        return answer

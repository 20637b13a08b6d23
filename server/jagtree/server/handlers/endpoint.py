"""Joins one handler to gRPC, in its unary form and in pieces."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Any

from jagtree.core.errors import (
    CancelledError,
    InvalidArgumentError,
    JagtreeError,
    TooLargeError,
    UnavailableError,
)
from jagtree.core.limits import Limits
from jagtree.core.wire.incoming import Incoming, parse, receive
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
            return self._whole_reply(permit, self._first_message(permit, frame))
        except Exception as error:
            raise self._failure(permit, error) from None

    def in_pieces(self, permit: Permit, frames: Iterator[bytes]) -> Generator[bytes, None, None]:
        try:
            yield from self._reply_pieces(permit, frames)
        except GeneratorExit:
            self.metrics.failed(CancelledError.status)
            raise
        except Exception as error:
            raise self._failure(permit, error) from None

    def _whole_reply(self, permit: Permit, frame: bytes) -> bytes:
        if self.rpc.has_payload:
            request, payload = receive(self.rpc.request, frame)
        else:
            request, payload = parse(self.rpc.request, frame), Incoming()
        call = RequestContext(permit, self.limits, payload, len(frame))
        response = self._handle(call, request)
        if call.writer.payload.size > _MAX_MESSAGE_BYTES:
            raise TooLargeError(f"the reply is too large for one message; call {IN_PIECES}")
        reply = call.writer.payload.whole(response)
        self.metrics.succeeded(call.figures())
        return reply

    def _reply_pieces(self, permit: Permit, frames: Iterator[bytes]) -> Iterator[bytes]:
        frames = permit.receive(frames)
        frame = self._first_message(permit, next(frames, None))
        request, payload = receive(self.rpc.request, frame, frames)
        call = RequestContext(permit, self.limits, payload, len(frame))
        response, reply = self._handle(call, request), call.writer.payload
        yield from permit.send(reply.pieces(response), reply.size)
        self.metrics.succeeded(call.figures())

    def _first_message(self, permit: Permit, frame: bytes | None) -> bytes:
        if frame is None:
            raise InvalidArgumentError("the call has no messages")
        if not self.health.has_served:
            raise UnavailableError("the server is still warming up")
        return frame

    def _handle(self, call: RequestContext, request: Any) -> Any:
        response = self.rpc.response()
        self.handler(call, request, response)
        call.reserve_total(call.writer.payload.size)
        return response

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

"""Joins one handler to gRPC, in its unary form and in pieces."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import grpc

from jagtree.core.errors import (
    CancelledError,
    InvalidArgumentError,
    JagtreeError,
    TooLargeError,
    UnavailableError,
)
from jagtree.core.limits import Limits
from jagtree.core.wire.payload import Incoming, parse
from jagtree.core.wire.rpcs import IN_PIECES, Rpc
from jagtree.server.admission import Admission, Ticket
from jagtree.server.call import Call, Handler
from jagtree.server.faults import Faults
from jagtree.server.metrics import MethodMetrics
from jagtree.server.router import abort
from jagtree.server.standard import Health

_MAX_MESSAGE_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the header
_WINDOW_BYTES = 1 << 16  # HTTP/2 sends this much without waiting for the reader


@dataclass(frozen=True)
class Endpoint:
    rpc: Rpc
    handler: Handler
    limits: Limits
    admission: Admission
    health: Health
    faults: Faults
    metrics: MethodMetrics

    def unary(self, frames: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
        ticket = Ticket(self.admission, context, self.rpc.name)
        try:
            reply = self._whole_reply(ticket, frames)
        except Exception as error:
            ticket.close()
            abort(context, self._answer(error))
        if len(reply) > _WINDOW_BYTES:
            ticket.close_once_read(len(reply))
        else:
            ticket.close()
        return reply

    def in_pieces(self, frames: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        ticket = Ticket(self.admission, context, self.rpc.name)
        try:
            yield from self._reply_pieces(ticket, frames)
        except GeneratorExit:
            self.metrics.failed(CancelledError.status)
            raise
        except Exception as error:
            abort(context, self._answer(error))
        finally:
            ticket.close()

    def _whole_reply(self, ticket: Ticket, frames: Iterator[bytes]) -> bytes:
        frame = self._opening(ticket, ticket.first(frames))
        if self.rpc.has_payload:
            request, payload = Incoming.of_frames(self.rpc.request, (frame,))
        else:
            request, payload = parse(self.rpc.request, frame), Incoming(b"")
        call = Call(ticket, self.limits, payload, len(frame))
        try:
            response = self._handle(call, request)
            if call.writer.payload.size > _MAX_MESSAGE_BYTES:
                raise TooLargeError(f"the reply is too large for one message; call {IN_PIECES}")
            reply = call.writer.payload.whole(response)
            self.metrics.succeeded(*call.figures())
            return reply
        finally:
            call.close()

    def _reply_pieces(self, ticket: Ticket, frames: Iterator[bytes]) -> Iterator[bytes]:
        frames = ticket.receive(frames)
        frame = self._opening(ticket, next(frames, None))
        request, payload = Incoming.of_frames(self.rpc.request, chain([frame], frames))
        call = Call(ticket, self.limits, payload, len(frame))
        try:
            response = self._handle(call, request)
            reply = call.writer.payload
            yield from ticket.send(reply.pieces(response), reply.size)
            self.metrics.succeeded(*call.figures())
        finally:
            call.close()

    def _opening(self, ticket: Ticket, frame: bytes | None) -> bytes:
        if frame is None:
            ticket.require_caller()
            raise InvalidArgumentError("the call has no messages")
        if not self.health.has_served:
            raise UnavailableError("the server is still warming up")
        return frame

    def _handle(self, call: Call, request: Any) -> Any:
        response = self.rpc.response()
        self.handler(call, request, response)
        call.expect_result(call.writer.payload.size)
        return response

    def _answer(self, error: Exception) -> JagtreeError:
        """A new error. A raised one holds its frames, and they hold the call's arrays."""
        if isinstance(error, grpc.RpcError):
            answer: JagtreeError = CancelledError("the caller left before sending all its request")
        elif isinstance(error, JagtreeError):
            answer = type(error)(*error.args)
        else:
            answer = self.faults.answer(self.rpc.name, error)
        error.__traceback__ = None
        self.metrics.failed(answer.status)
        return answer

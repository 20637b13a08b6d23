"""Joins one handler to gRPC, in its unary form and in pieces."""

import logging
import threading
from collections.abc import Iterable, Iterator
from time import perf_counter
from typing import Any, NoReturn

import grpc

from jagtree.core.errors import CancelledError, JagtreeError, TooLargeError, UnavailableError
from jagtree.core.limits import Limits
from jagtree.core.wire.payload import Incoming, parse
from jagtree.core.wire.rpcs import ERROR_TRAILER, IN_PIECES, Rpc
from jagtree.server.call import Call, Handler
from jagtree.server.metrics import MethodMetrics, Metrics

log = logging.getLogger(__name__)

_MAX_MESSAGE_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the header
_MAX_DETAIL_BYTES = 2000  # clients drop trailers over 8 KiB, and escapes triple the size


class Endpoint:
    def __init__(
        self, rpc: Rpc, handler: Handler, limits: Limits, metrics: Metrics, ready: threading.Event
    ) -> None:
        self._rpc, self._handler, self._limits, self._ready = rpc, handler, limits, ready
        self._metrics = MethodMetrics(metrics, rpc.name)

    def grpc_handlers(self) -> dict[str, Any]:
        """They take and give bytes, which the wire codec frames itself."""
        handlers: dict[str, Any] = {
            self._rpc.name: grpc.unary_unary_rpc_method_handler(self._unary)
        }
        if self._rpc.has_payload:
            handlers[self._rpc.name + IN_PIECES] = grpc.stream_stream_rpc_method_handler(
                self._pieces
            )
        return handlers

    def _unary(self, frame: bytes, context: grpc.ServicerContext) -> bytes:
        [reply] = self._serve(context, (frame,), in_pieces=False)
        return reply

    def _pieces(self, frames: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        return self._serve(context, frames, in_pieces=True)

    def _serve(
        self, context: grpc.ServicerContext, frames: Iterable[bytes], in_pieces: bool
    ) -> Iterator[bytes]:
        started = perf_counter()
        self._metrics.in_flight.inc()
        try:
            if not self._ready.is_set():
                raise UnavailableError("the server is still warming up")
            request, payload = self._open(frames)
            call, response = Call(context, self._limits, payload, started), self._rpc.response()
            self._handler(call, request, response)
            reply = call.writer.payload
            call.require_result_fits(reply.size)
            if in_pieces:
                yield from reply.pieces(response)
            elif reply.size > _MAX_MESSAGE_BYTES:
                raise TooLargeError(f"the reply is too large for one message; call {IN_PIECES}")
            else:
                yield reply.whole(response)
            self._metrics.succeeded(call.phases(), call.rows, payload.size, reply.size)
        except GeneratorExit:
            self._metrics.failed(CancelledError.status)
            raise
        except grpc.RpcError:
            self._fail(context, CancelledError("the caller left before sending all of the request"))
        except JagtreeError as error:
            self._fail(context, error)
        except Exception:
            log.exception("%s failed", self._rpc.name)
            self._fail(context, JagtreeError("the server has a fault; its log has the details"))
        finally:
            self._metrics.in_flight.dec()

    def _open(self, frames: Iterable[bytes]) -> tuple[Any, Incoming]:
        if self._rpc.has_payload:
            return Incoming.of_frames(self._rpc.request, frames)
        [frame] = frames
        return parse(self._rpc.request, frame), Incoming(b"")

    def _fail(self, context: grpc.ServicerContext, error: JagtreeError) -> NoReturn:
        self._metrics.failed(error.status)
        context.set_trailing_metadata(((ERROR_TRAILER, type(error).__name__),))
        detail = str(error).encode(errors="replace")[:_MAX_DETAIL_BYTES].decode(errors="ignore")
        context.abort(grpc.StatusCode[error.status], detail)

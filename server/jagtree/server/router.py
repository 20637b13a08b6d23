"""The first thing a call meets: it is let in or refused on its headers, with its body unread."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, NoReturn

import grpc

from jagtree.core.errors import JagtreeError, OverloadedError, UnauthenticatedError
from jagtree.core.wire.rpcs import ERROR_TRAILER
from jagtree.server.access import Tokens
from jagtree.server.metrics import MethodMetrics
from jagtree.server.threads import AtOnce, CallThreads

Behavior = Callable[[Iterator[bytes], grpc.ServicerContext], Any]
"""Takes and gives bytes. A unary request comes as a stream too, so that it is read when asked."""

_MAX_DETAIL_BYTES = 2000  # clients drop trailers over 8 KiB, and escapes triple the size


class _Route(NamedTuple):
    handler: Any
    threads: CallThreads
    tokens: Tokens | None
    metrics: MethodMetrics | None


class Router(grpc.GenericRpcHandler):
    def __init__(self, tokens: Tokens | None) -> None:
        self._tokens = tokens
        self._routes: dict[str, _Route] = {}
        self._stranger = _refusal(UnauthenticatedError("the call has no token, or a wrong one"))
        self._full = _refusal(OverloadedError("the server has as many calls as it allows"))

    def add(
        self,
        path: str,
        behavior: Behavior,
        threads: CallThreads,
        metrics: MethodMetrics | None = None,
        *,
        streams: bool = False,
        public: bool = False,
    ) -> None:
        handler = _handler(behavior, threads, streams)
        self._routes[path] = _Route(handler, threads, None if public else self._tokens, metrics)

    def service(self, details: Any) -> Any:
        if (route := self._routes.get(details.method)) is None:
            return None
        handler, threads, tokens, metrics = route
        if tokens and not tokens.admit(details.invocation_metadata):
            status, refusal = self._stranger
        elif threads.is_full():
            status, refusal = self._full
        else:
            return handler
        if metrics:
            metrics.failed(status)
        return refusal


def abort(context: grpc.ServicerContext, error: JagtreeError) -> NoReturn:
    context.set_trailing_metadata(((ERROR_TRAILER, type(error).__name__),))
    detail = str(error).encode(errors="replace")[:_MAX_DETAIL_BYTES].decode(errors="ignore")
    context.abort(grpc.StatusCode[error.status], detail)


def _refusal(error: JagtreeError) -> tuple[str, Any]:
    return error.status, _handler(lambda _, context: abort(context, error), AtOnce(), False)


def _handler(behavior: Behavior, threads: CallThreads | AtOnce, streams: bool) -> Any:
    placed = partial(behavior)
    placed.experimental_thread_pool = threads  # type: ignore[attr-defined]
    if streams:
        return grpc.stream_stream_rpc_method_handler(placed)
    return grpc.stream_unary_rpc_method_handler(placed)

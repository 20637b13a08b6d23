"""Routes each call to its handler. An unknown, unauthenticated or excess call is refused unread."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import NamedTuple

from jagtree.core import errors
from jagtree.server.metrics.calls import MethodMetrics
from jagtree.server.transport.access import Tokens
from jagtree.server.transport.admission import Admission, Permit
from jagtree.server.transport.grpc_core import Headers, Listener, ServerCall
from jagtree.server.transport.leader_follower import Job, LeaderFollowerPool

Unary = Callable[[Permit, bytes | None], bytes]
Streaming = Callable[[Permit, Iterator[bytes]], Generator[bytes, None, None]]

_FULL = "the server has as many calls as it allows"
_NO_TOKEN = "the call has no token, or a wrong one"


@dataclass
class ConcurrencyLimit:
    """The most calls in flight on all the routes that share this limit."""

    maximum: int
    in_flight: set[Permit] = field(default_factory=set)


class Route(NamedTuple):
    name: str
    limit: ConcurrencyLimit
    unary: Unary | None = None
    streaming: Streaming | None = None
    metrics: MethodMetrics | None = None
    public: bool = False
    """Whether it needs no token."""


class Router:
    def __init__(
        self, options: Sequence[tuple[str, int]], tokens: Tokens | None, admission: Admission
    ) -> None:
        self._tokens, self._admission = tokens, admission
        self._routes: dict[bytes, Route] = {}
        self.listener = Listener(options, self._accept)
        self.pool = LeaderFollowerPool(self.listener.poll)

    def add(self, path: str, route: Route) -> None:
        self._routes[path.encode()] = route

    def _accept(self, path: bytes, headers: Headers, caller: ServerCall) -> None:
        if (route := self._routes.get(path)) is None:
            caller.fail(errors.UnimplementedError("this server has no such method"))
        elif self._tokens and not route.public and not self._tokens.authenticate(headers):
            _refuse(route, caller, errors.UnauthenticatedError(_NO_TOKEN))
        elif len(route.limit.in_flight) >= route.limit.maximum:
            _refuse(route, caller, errors.OverloadedError(_FULL))
        else:
            permit = Permit(self._admission, caller, route.name, self.pool.hand_off)
            route.limit.in_flight.add(permit)
            permit.waiting_since = permit.opened
            caller.receive(partial(self._received, route, permit))

    def _received(self, route: Route, permit: Permit, frame: bytes | None) -> None:
        permit.waiting_since = None
        if route.unary:
            self.pool.submit(partial(_run_unary, route.unary, route.limit, permit, frame))
        elif route.streaming:
            job = partial(_run_streaming, route.streaming, route.limit, permit, frame)
            if not self.pool.spawn(job):
                _release(route.limit, permit, 0)
                _refuse(route, permit.caller, errors.OverloadedError(_FULL))


def _refuse(route: Route, caller: ServerCall, error: errors.JagtreeError) -> None:
    if route.metrics:
        route.metrics.failed(error.status)
    caller.fail(error)


def _run_unary(
    unary: Unary, limit: ConcurrencyLimit, permit: Permit, frame: bytes | None
) -> Job | None:
    try:
        reply = unary(permit, frame)
    except Exception as error:
        _release(limit, permit, 0)
        _fail(permit.caller, error)
        return None
    _release(limit, permit, len(reply))
    return partial(permit.caller.finish, reply)


def _run_streaming(
    streaming: Streaming, limit: ConcurrencyLimit, permit: Permit, first: bytes | None
) -> None:
    caller, unread = permit.caller, 0
    frames = iter(()) if first is None else chain([first], caller.messages())
    try:
        with closing(streaming(permit, frames)) as replies:
            for reply in replies:
                unread = len(reply)
                if not caller.send(reply):
                    raise errors.CancelledError("the caller has left")
    except Exception as error:
        _release(limit, permit, unread)
        _fail(caller, error)
    else:
        _release(limit, permit, unread)
        caller.finish()


def _release(limit: ConcurrencyLimit, permit: Permit, unread: int) -> None:
    """Runs before the status is sent, so that the client's next call finds the limit free."""
    permit.close_once_read(unread)
    permit.caller.flush()
    limit.in_flight.discard(permit)


def _fail(caller: ServerCall, error: Exception) -> None:
    if not isinstance(error, errors.JagtreeError):
        caller.cancel()
        raise error
    caller.fail(error)

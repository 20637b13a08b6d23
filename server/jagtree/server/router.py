"""Takes each call from its headers to its status. Refusals come with its body unread."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from jagtree.core.errors import (
    CancelledError,
    JagtreeError,
    OverloadedError,
    UnauthenticatedError,
    UnimplementedError,
)
from jagtree.server.access import Tokens
from jagtree.server.admission import Admission, Ticket
from jagtree.server.grpc_core import Caller, Listener
from jagtree.server.metrics import MethodMetrics
from jagtree.server.threads import Job, Threads

Unary = Callable[[Ticket, bytes | None], bytes]
Streaming = Callable[[Ticket, Iterator[bytes]], Generator[bytes, None, None]]

_FULL = "the server has as many calls as it allows"


@dataclass
class Places:
    """A bound on the calls that some routes have between them."""

    most: int
    taken: set[Ticket] = field(default_factory=set)


class Route(NamedTuple):
    name: str
    places: Places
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
        self.threads = Threads(self.listener.poll)

    def add(self, path: str, route: Route) -> None:
        self._routes[path.encode()] = route

    def _accept(self, path: bytes, headers: Sequence[tuple[str, Any]], caller: Caller) -> None:
        if (route := self._routes.get(path)) is None:
            caller.fail(UnimplementedError("this server has no such method"))
        elif self._tokens and not route.public and not self._tokens.admit(headers):
            _refuse(route, caller, UnauthenticatedError("the call has no token, or a wrong one"))
        elif len(route.places.taken) >= route.places.most:
            _refuse(route, caller, OverloadedError(_FULL))
        else:
            ticket = Ticket(self._admission, caller, route.name, self.threads.step_aside)
            route.places.taken.add(ticket)
            ticket.waiting_since = ticket.opened
            caller.receive(partial(self._received, route, ticket))

    def _received(self, route: Route, ticket: Ticket, frame: bytes | None) -> None:
        ticket.waiting_since = None
        if route.unary:
            self.threads.soon(partial(_answer, route.unary, route.places, ticket, frame))
        elif route.streaming:
            job = partial(_stream, route.streaming, route.places, ticket, frame)
            if not self.threads.apart(job):
                _release(route.places, ticket, 0)
                _refuse(route, ticket.caller, OverloadedError(_FULL))


def _refuse(route: Route, caller: Caller, error: JagtreeError) -> None:
    if route.metrics:
        route.metrics.failed(error.status)
    caller.fail(error)


def _answer(unary: Unary, places: Places, ticket: Ticket, frame: bytes | None) -> Job | None:
    try:
        reply = unary(ticket, frame)
    except Exception as error:
        _release(places, ticket, 0)
        _fail(ticket.caller, error)
        return None
    _release(places, ticket, len(reply))
    return partial(ticket.caller.finish, reply)


def _stream(streaming: Streaming, places: Places, ticket: Ticket, first: bytes | None) -> None:
    caller, unread = ticket.caller, 0
    frames = iter(()) if first is None else chain([first], caller.messages())
    try:
        with closing(streaming(ticket, frames)) as replies:
            for reply in replies:
                unread = len(reply)
                if not caller.send(reply):
                    raise CancelledError("the caller has left")
    except Exception as error:
        _release(places, ticket, unread)
        _fail(caller, error)
    else:
        _release(places, ticket, unread)
        caller.finish()


def _release(places: Places, ticket: Ticket, unread: int) -> None:
    """Before the status goes out, so that the caller's next call finds the place free."""
    ticket.close_once_read(unread)
    ticket.caller.flush()
    places.taken.discard(ticket)


def _fail(caller: Caller, error: Exception) -> None:
    if not isinstance(error, JagtreeError):
        caller.cancel()
        raise error
    caller.fail(error)

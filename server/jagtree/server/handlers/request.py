"""One call on its way through a handler."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from time import perf_counter
from typing import Any, ParamSpec, TypeVar

from jagtree.core.errors import TooLargeError
from jagtree.core.limits import Limits, format_bytes
from jagtree.core.wire.incoming import Incoming
from jagtree.core.wire.reader import Reader
from jagtree.core.wire.writer import Writer
from jagtree.kernels.context import Budget
from jagtree.server.transport.admission import Permit

P = ParamSpec("P")
R = TypeVar("R")


class RequestContext(Budget):
    """A handler reads from `reader`, says `decoded`, works through `compute`, and writes."""

    rows = 0
    _spent = _computing = 0.0
    _scope: AbstractContextManager[None] | None = None

    def __init__(self, permit: Permit, limits: Limits, payload: Incoming, frame_bytes: int) -> None:
        if payload.size > limits.request_bytes:
            raise TooLargeError(
                f"the request is {format_bytes(payload.size)}; the limit is "
                f"{format_bytes(limits.request_bytes)}"
            )
        self.permit, self._limits, self._decoded = permit, limits, permit.opened
        self.reader, self.writer = Reader(payload, limits, borrows=True), Writer()
        self.reader.afford = permit.reserve_request_bytes
        permit.reserve_request_bytes(max(payload.size, frame_bytes))

    def decoded(self, rows: int) -> None:
        self.reader.payload.finish()
        self.rows, self._decoded = rows, perf_counter()

    def compute(self, work: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        self.permit.require_caller()
        start = perf_counter()
        result = work(*args, **kwargs)
        self._computing += perf_counter() - start
        return result

    def in_steps(self, parts: Iterator[R]) -> Iterator[R]:
        """Parts of the reply, each computed while the client reads the one before."""
        while (part := self.compute(next, parts, None)) is not None:
            yield part

    def figures(self) -> tuple[float, ...]:
        """For the metrics. Pieces travel while the call decodes and encodes."""
        decoding = self._decoded - self.permit.opened
        encoding = perf_counter() - self._decoded - self._computing
        received, sent = self.reader.payload.size, self.writer.payload.size
        return decoding, self._computing, encoding, self.rows, received, sent

    def reserve_bytes(self, count: float) -> None:
        self._spent += count
        if self._spent > self._limits.result_bytes:
            raise TooLargeError(
                f"the result needs at least {format_bytes(self._spent)}; the limit is "
                f"{format_bytes(self._limits.result_bytes)}: send fewer rows at a time"
            )
        self.permit.reserve_bytes(count)

    def expect_result(self, size: float) -> None:
        """Pays for what a result of this size has beyond all that the call has made."""
        if size > self._spent:
            self.reserve_bytes(size - self._spent)

    def checkpoint(self) -> None:
        self.permit.require_caller()

    def enter(self, scope: AbstractContextManager[None]) -> None:
        """Until the call is closed."""
        scope.__enter__()
        self._scope = scope

    def close(self) -> None:
        # Parts of the reply may refer to the call, and would then wait for the collector.
        del self.writer
        if self._scope is not None:
            self._scope.__exit__(None, None, None)


Handler = Callable[[RequestContext, Any, Any], None]
"""Reads a request and fills in a response."""

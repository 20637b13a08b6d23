"""One call on its way through a handler."""

from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any, ParamSpec, TypeVar

from jagtree.core.arrays import Array, NDArray, Stream
from jagtree.core.errors import TooLargeError
from jagtree.core.limits import Limits, format_bytes
from jagtree.core.ops import Work
from jagtree.core.wire.incoming import Incoming
from jagtree.core.wire.reader import Reader
from jagtree.core.wire.writer import Writer
from jagtree.kernels.budget import Budget
from jagtree.kernels.context import Context
from jagtree.server.placement import Placement
from jagtree.server.transport.admission import Permit

P = ParamSpec("P")
R = TypeVar("R")


class RequestContext(Budget):
    """A handler reads from `reader`, calls `decoded`, works inside `compute`, and writes."""

    rows = 0
    _reserved = _computing = 0.0

    def __init__(self, permit: Permit, limits: Limits, payload: Incoming, frame_bytes: int) -> None:
        if payload.size > limits.request_bytes:
            raise TooLargeError(
                f"the request is {format_bytes(payload.size)}; the limit is "
                f"{format_bytes(limits.request_bytes)}"
            )
        self.permit, self._limits, self._decoded = permit, limits, permit.opened
        self.reader, self.writer = Reader(payload, limits, borrows=True), Writer()
        self.reader.reserve_bytes = permit.reserve_request_bytes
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

    def timed(self, array: Array) -> Array:
        """The same array. If it is a Stream, making its pieces counts as computing."""

        def pieces() -> Iterator[NDArray]:
            steps = iter(array.pieces())
            while (piece := self.compute(next, steps, None)) is not None:
                yield piece

        return array._replace(pieces=pieces) if type(array) is Stream else array

    def figures(self) -> tuple[float, ...]:
        """For the metrics. Pieces travel while the call decodes and encodes."""
        decoding = self._decoded - self.permit.opened
        encoding = perf_counter() - self._decoded - self._computing
        received, sent = self.reader.payload.size, self.writer.payload.size
        return decoding, self._computing, encoding, self.rows, received, sent

    def reserve_bytes(self, count: float) -> None:
        self._reserved += count
        if self._reserved > self._limits.result_bytes:
            raise TooLargeError(
                f"the result needs at least {format_bytes(self._reserved)}; the limit is "
                f"{format_bytes(self._limits.result_bytes)}: send fewer rows at a time"
            )
        self.permit.reserve_bytes(count)

    def reserve_scratch(self, count: int) -> None:
        self.permit.reserve_bytes(count)

    def reserve_total(self, size: float) -> None:
        """Reserves whatever `size` has beyond all that the call has reserved."""
        if size > self._reserved:
            self.reserve_bytes(size - self._reserved)

    def check_cancelled(self) -> None:
        self.permit.require_caller()

    def run_on(self, placement: Placement, work: Work | None, size: int, is_slow: bool) -> Context:
        """The context for the call's work. Its results leave that device as they are written."""
        if is_slow:
            self.permit.expect_slow_work()
        context = placement.context(work, size, self)
        self.writer.download = context.download
        return context


Handler = Callable[[RequestContext, Any, Any], None]
"""Reads a request and fills in a response."""

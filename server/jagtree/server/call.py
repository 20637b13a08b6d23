"""One call on its way through a handler."""

from collections.abc import Callable
from time import perf_counter
from typing import Any, ParamSpec, TypeVar

import grpc

from jagtree.core.errors import CancelledError, TooLargeError
from jagtree.core.limits import Limits, format_bytes
from jagtree.core.wire.payload import Incoming
from jagtree.core.wire.reader import Reader
from jagtree.core.wire.writer import Writer
from jagtree.kernels.context import Budget

P = ParamSpec("P")
R = TypeVar("R")


class Call(Budget):
    """A handler reads from `reader`, says `decoded`, works through `compute`, and writes."""

    def __init__(
        self, rpc: grpc.ServicerContext, limits: Limits, payload: Incoming, started: float
    ) -> None:
        if payload.size > limits.request_bytes:
            raise TooLargeError(
                f"the request is {format_bytes(payload.size)}; the limit is "
                f"{format_bytes(limits.request_bytes)}"
            )
        self.reader, self.writer = Reader(payload, limits), Writer()
        self.rows = 0
        self._rpc, self._limits, self._spent = rpc, limits, 0.0
        self._started = self._decoded = started
        self._computing = 0.0

    def decoded(self, rows: int) -> None:
        self.reader.payload.finish()
        self.rows, self._decoded = rows, perf_counter()

    def compute(self, work: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        self.checkpoint()
        start = perf_counter()
        result = work(*args, **kwargs)
        self._computing += perf_counter() - start
        return result

    def phases(self) -> tuple[float, float, float]:
        """Seconds in decoding, computing and encoding. Pieces travel during the outer two."""
        encoding = perf_counter() - self._decoded - self._computing
        return self._decoded - self._started, self._computing, encoding

    def spend(self, count: float) -> None:
        self._spent += count
        self.require_result_fits(self._spent)

    def require_result_fits(self, size: float) -> None:
        if size > self._limits.result_bytes:
            raise TooLargeError(
                f"the result needs at least {format_bytes(size)}; the limit is "
                f"{format_bytes(self._limits.result_bytes)}: send fewer rows at a time"
            )

    def checkpoint(self) -> None:
        if not self._rpc.is_active():
            raise CancelledError("the call was cancelled, or its deadline passed")


Handler = Callable[[Call, Any, Any], None]
"""Reads a request and fills in a response."""

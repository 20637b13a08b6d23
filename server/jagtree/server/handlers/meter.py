"""What one call uses: memory, within the server's limits, and time spent computing."""

from collections.abc import Callable, Iterator
from time import perf_counter
from typing import ParamSpec, TypeVar

from jagtree.core.arrays import Array, NDArray, Stream
from jagtree.core.errors import TooLargeError
from jagtree.core.limits import format_bytes
from jagtree.kernels.budget import Budget
from jagtree.server.transport.admission import Permit

P = ParamSpec("P")
R = TypeVar("R")


class Meter(Budget):
    """A reply refers to it, so it holds none: a cycle would keep arrays until a collection."""

    _reserved = compute_seconds = 0.0
    _workspace = 0

    def __init__(self, permit: Permit, max_result_bytes: int) -> None:
        self._permit, self._max_result_bytes = permit, max_result_bytes

    def compute(self, work: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        self._permit.require_caller()
        start = perf_counter()
        result = work(*args, **kwargs)
        self.compute_seconds += perf_counter() - start
        return result

    def timed(self, array: Array) -> Array:
        """The same array. If it is a Stream, making its pieces counts as computing."""

        def pieces() -> Iterator[NDArray]:
            steps = iter(array.pieces())
            while (piece := self.compute(next, steps, None)) is not None:
                yield piece

        return array._replace(pieces=pieces) if type(array) is Stream else array

    def reserve_bytes(self, count: float) -> None:
        self._reserved += count
        if self._reserved > self._max_result_bytes:
            raise TooLargeError(
                f"the result needs at least {format_bytes(self._reserved)}; the limit is "
                f"{format_bytes(self._max_result_bytes)}: send fewer rows at a time"
            )
        self._permit.reserve_bytes(count)

    def reserve_scratch(self, count: int) -> None:
        self._permit.reserve_bytes(count)

    def reserve_workspace(self, count: int) -> None:
        if count > self._workspace:
            self._permit.reserve_bytes(count - self._workspace)
            self._workspace = count

    def reserve_request_bytes(self, size: int) -> None:
        self._permit.reserve_request_bytes(size)

    def reserve_total(self, size: float) -> None:
        """Reserves whatever `size` has beyond all that the call has reserved."""
        if size > self._reserved:
            self.reserve_bytes(size - self._reserved)

    def require_memory(self) -> None:
        self._permit.admission.require_memory()

    def expect_slow_work(self) -> None:
        self._permit.expect_slow_work()

    def check_cancelled(self) -> None:
        self._permit.require_caller()

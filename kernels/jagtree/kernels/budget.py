"""What a call may allocate, and whether it may go on."""

import math
import os

from jagtree.core.arrays import MAX_AXES, MAX_ITEMS
from jagtree.core.errors import TooLargeError
from jagtree.core.limits import format_bytes

_MEMORY_BYTES = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
_WORKSPACE_BYTES_PER_ROW = 32


class Budget:
    """In process, any array that fits the machine. A server's calls have stricter ones."""

    def reserve_bytes(self, count: float) -> None:
        """Called before each allocation whose size the caller controls."""
        if count > _MEMORY_BYTES:
            raise TooLargeError(
                f"the result needs {format_bytes(count)}; this machine has "
                f"{format_bytes(_MEMORY_BYTES)}"
            )

    def reserve_scratch(self, count: int) -> None:
        """For memory that is no part of the result, such as the pinned copy of a transfer."""

    def reserve_workspace(self, count: int) -> None:
        """For temporaries that an op frees. Ops run one at a time, so only the largest counts."""

    def reserve_rows(self, rows: int) -> None:
        """The workspace for checks and arithmetic on this many rows, in this op or a later one.

        Called wherever offsets come from: a request, a stack, or an op that makes more rows.
        """
        self.reserve_workspace(_WORKSPACE_BYTES_PER_ROW * rows)

    def require_memory(self) -> None:
        """Called when a cache is about to grow, which it may refuse by raising."""

    def expect_slow_work(self) -> None:
        """Called before milliseconds of work, or a wait."""

    def check_cancelled(self) -> None:
        """Called between the steps of a long call, which it may end by raising."""


UNLIMITED = Budget()


def require_shape(shape: tuple[int, ...]) -> None:
    """Refuses a shape that would overflow row arithmetic, even one that holds nothing."""
    if math.prod(filter(None, shape)) >= MAX_ITEMS or len(shape) > MAX_AXES:
        raise TooLargeError(f"the result would have the shape {shape}; no array is that large")

"""Admission control: bounds the memory and the cores that calls use.

A call is small until it outgrows `small_bytes` or expects slow work. That much is set aside for
every call that the router may let in, so small calls take no lock and never queue. Large calls
share the remaining bytes, as far as trees and weight tables leave memory for them, and three
quarters of the concurrency limit, and are refused beyond that. A semaphore lets only a few of them
work at once, so that small calls find a core, and the GIL, free.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from time import perf_counter

from jagtree.core.errors import CancelledError, OverloadedError, TooLargeError
from jagtree.core.limits import MIB, format_bytes
from jagtree.kernels.tdm.table_cache import tables
from jagtree.server.settings import MEMORY_PER_BYTE_IN_FLIGHT, Settings
from jagtree.server.transport.grpc_core import ServerCall
from jagtree.server.transport.semaphore import PrioritySemaphore

log = logging.getLogger(__name__)

_IDLE_SECONDS = 0.01  # a call that waits this long for its client releases the semaphore
_CHECK_SECONDS = 0.25  # between checks for stalled calls, while nothing is queued
# Copying this much takes about a millisecond. On an idle server a hand-off would only slow it.
_INLINE_BYTES = 4 * MIB
_WINDOW_BYTES = 1 << 16  # HTTP/2's flow-control window: this much is sent without being read
_SLOWEST_BYTES_PER_SECOND = MIB / 4
# Shortest job first, without starvation: a call's priority is its arrival time plus size / this.
_PRIORITY_BYTES_PER_SECOND = 100 * MIB


class Admission:
    def __init__(self, settings: Settings, concurrency: int) -> None:
        """`concurrency` is how many large calls may work at once."""
        calls, size = settings.limits.calls_in_flight, settings.limits.bytes_in_flight
        self.small_bytes = min(settings.small_call_bytes, size // (4 * calls))
        self.stall_seconds = settings.stall_seconds
        self.permits: set[Permit] = set()
        self.semaphore = PrioritySemaphore[Permit](concurrency)
        self.working_bytes = settings.working_bytes
        self._settings, self._all_small_bytes = settings, calls * self.small_bytes
        self._max_large_bytes = size - self._all_small_bytes
        self._max_large_calls = max(3 * calls // 4, 1)
        self._reserved: dict[Permit, int] = {}
        self._used = self._tree_bytes = 0
        self._lock = threading.Lock()
        threading.Thread(target=self._watch, name="jagtree-watch", daemon=True).start()

    def calls_in_flight(self, method: str) -> int:
        return sum(permit.method == method for permit in list(self.permits))

    def bytes_in_flight(self) -> float:
        return sum(permit.size for permit in list(self.permits))

    def hold_trees(self, size: int) -> None:
        """Sets the bytes of all loaded trees, which workers share. Large calls get what is left."""
        self._tree_bytes = size // self._settings.workers

    def has_room_for_trees(self, size: int) -> bool:
        """Whether this many bytes of them fit beside the large calls that are running."""
        calls = self._used * MEMORY_PER_BYTE_IN_FLIGHT
        return size / self._settings.workers + calls + tables.nbytes <= self.working_bytes

    def require_memory(self) -> None:
        """Refuses the weight table that is about to be built, unless there is memory for it."""
        if self._used > self._bytes_left():
            raise OverloadedError(
                f"the server has no memory for {format_bytes(tables.nbytes)} of weight tables "
                "beside its trees and calls"
            )

    def reserve(self, permit: "Permit", size: float) -> None:
        if size > self._max_large_bytes:
            raise TooLargeError(
                f"the call needs at least {format_bytes(size)}; the limit on bytes in flight "
                f"leaves {format_bytes(self._max_large_bytes)} for one: send fewer rows at a time"
            )
        with self._lock:
            if permit not in self._reserved and len(self._reserved) >= self._max_large_calls:
                raise OverloadedError("the server has as many large calls as it allows")
            used = self._used + (size := int(size)) - self._reserved.get(permit, 0)
            if used > self._max_large_bytes:
                raise OverloadedError(f"the server has no room for {format_bytes(size)} just now")
            if used > self._settings.assured_bytes and used > (left := self._bytes_left()):
                raise OverloadedError(
                    f"the server has no room for {format_bytes(size)}: its trees and weight tables "
                    f"leave {format_bytes(max(left, self._settings.assured_bytes))} for large calls"
                )
            self._used, self._reserved[permit] = used, size

    def release(self, permit: "Permit") -> None:
        with self._lock:
            self._used -= self._reserved.pop(permit, 0)
        self.semaphore.release(permit)

    def _bytes_left(self) -> float:
        """For large calls, by memory alone."""
        memory = self.working_bytes - self._tree_bytes - tables.nbytes
        return memory / MEMORY_PER_BYTE_IN_FLIGHT - self._all_small_bytes

    def _watch(self) -> None:
        while True:
            if self.semaphore.contended.wait(_CHECK_SECONDS):
                time.sleep(_IDLE_SECONDS)
                self.semaphore.cancel_waiters(lambda permit: not permit.caller.active)
            self._check_stalls()

    def _check_stalls(self) -> None:
        now = perf_counter()
        for permit in list(self.permits):
            if (since := permit.waiting_since) is None:
                continue
            if now - since > permit.stall_timeout:
                permit.waiting_since = None
                log.warning("cancelling a stalled call", extra={"method": permit.method})
                permit.caller.cancel()
            elif now - since > _IDLE_SECONDS and permit in self.semaphore.holders:
                self.semaphore.release(permit)


class Permit:
    """One admitted call's share of the memory and of the semaphore, until it is closed."""

    size: float = 0
    _request_bytes = 0
    waiting_since: float | None = None
    """Set while the call waits for its client to send or to read."""
    _is_large = _is_slow = False

    def __init__(
        self, admission: Admission, caller: ServerCall, method: str, hand_off: Callable[[], None]
    ) -> None:
        """`hand_off` makes another thread the leader, before this one works for long or blocks."""
        self.admission, self.caller, self.method = admission, caller, method
        self._hand_off: Callable[[], None] | None = hand_off
        self.stall_timeout = admission.stall_seconds
        """Seconds that the call may still wait for its client before it is cancelled."""
        self.opened = perf_counter()
        admission.permits.add(self)

    def reserve_bytes(self, more: float) -> None:
        """Call this before allocating. A large call may be refused here, or be queued."""
        size = self.size + more
        if size > self.admission.small_bytes or self._is_slow:
            self.admission.reserve(self, size)
            is_long = self._is_slow or size > _INLINE_BYTES
            if self._hand_off and (is_long or len(self.admission.permits) > 1):
                self._hand_off()
                self._hand_off = None
            self.size, self._is_large = size, True
            self._acquire_if_large()
        self.size = size

    def expect_slow_work(self) -> None:
        """Makes the call large, and takes it off the leader thread, however few bytes it has."""
        self._is_slow = True
        self.reserve_bytes(0)

    def reserve_request_bytes(self, size: int) -> None:
        """`size` is the request's total so far, which grows as decoding expands its arrays."""
        if size > self._request_bytes:
            self.reserve_bytes(size - self._request_bytes)
            self._request_bytes = size

    def require_caller(self) -> None:
        if not self.caller.active:
            raise CancelledError("the call was cancelled, or its deadline passed")

    @contextmanager
    def paused(self) -> Iterator[float]:
        """Lets other calls work while this one blocks. It gives the seconds until its deadline."""
        if self._hand_off:
            self._hand_off()
        self.admission.semaphore.release(self)
        yield self.caller.deadline - time.time()
        self._acquire_if_large()

    def receive(self, frames: Iterator[bytes]) -> Iterator[bytes]:
        while True:
            since = self.waiting_since = perf_counter()
            if (frame := next(frames, None)) is None:
                self.waiting_since = None
                return
            self._record_progress(since, len(frame))
            self._acquire_if_large()
            yield frame

    def send(self, frames: Iterable[bytes], size: int = 0) -> Iterator[bytes]:
        """Holds the semaphore to produce frames, until the payload's `size` bytes are out."""
        for frame in frames:
            since = self.waiting_since = perf_counter()
            yield frame
            self._record_progress(since, len(frame))
            if (size := size - len(frame)) > 0:
                self._acquire_if_large()

    def close(self) -> None:
        self.admission.permits.discard(self)
        if self._is_large:
            self.admission.release(self)

    def close_once_read(self, reply_bytes: int) -> None:
        """Keeps the bytes reserved while gRPC still buffers the last reply for the client."""
        if reply_bytes <= _WINDOW_BYTES and not self.caller.is_sending:
            self.close()
            return
        if self._is_large:
            self.admission.semaphore.release(self)
        self.stall_timeout += reply_bytes / _SLOWEST_BYTES_PER_SECOND
        self.waiting_since = perf_counter()
        self.caller.when_ended(self.close)

    def _record_progress(self, since: float, moved: int) -> None:
        """Slow-client timeout: each byte moved earns time, and waiting spends it."""
        self.waiting_since = None
        change = moved / _SLOWEST_BYTES_PER_SECOND - (perf_counter() - since)
        self.stall_timeout = min(self.stall_timeout + change, self.admission.stall_seconds)

    def _acquire_if_large(self) -> None:
        if self._is_large and self not in (semaphore := self.admission.semaphore).holders:
            semaphore.acquire(self, self.opened + self.size / _PRIORITY_BYTES_PER_SECOND)
            self.require_caller()

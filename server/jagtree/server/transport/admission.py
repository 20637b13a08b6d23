"""Bounds the memory and the cores that calls hold.

A call is small until its request and result outgrow `small_bytes`. There is always room for as many
small calls as the router lets in, so they take no lock and no turn. Large calls share the rest
of the bytes and three quarters of the places, are refused beyond that, and work in turns.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from time import perf_counter

from jagtree.core.errors import CancelledError, OverloadedError, TooLargeError
from jagtree.core.limits import MIB, format_bytes
from jagtree.server.settings import Settings
from jagtree.server.transport.grpc_core import ServerCall
from jagtree.server.transport.semaphore import PrioritySemaphore

log = logging.getLogger(__name__)

_IDLE_TURN_SECONDS = 0.01  # a call that waits so long for its caller passes its turn on
_QUIET_WATCH_SECONDS = 0.25
# Up to this size a copy takes about a millisecond. If it is alone, a second thread only slows it.
_BRIEF_BYTES = 4 * MIB
_WINDOW_BYTES = 1 << 16  # HTTP/2 sends this much without waiting for the reader
_SLOWEST_BYTES_PER_SECOND = MIB / 4
# A call queues as if it had come later by its size over this: short ones first, and none starves.
_RANK_BYTES_PER_SECOND = 100 * MIB


class Admission:
    def __init__(self, settings: Settings, turns: int) -> None:
        calls, size = settings.limits.calls_in_flight, settings.limits.bytes_in_flight
        self.small_bytes = min(settings.small_call_bytes, size // (4 * calls))
        self.stall_seconds = settings.stall_seconds
        self.permits: set[Permit] = set()
        self.turns = PrioritySemaphore[Permit](turns)
        self._room, self._places = size - calls * self.small_bytes, max(3 * calls // 4, 1)
        self._reserved: dict[Permit, float] = {}
        self._used = 0.0
        self._lock = threading.Lock()
        threading.Thread(target=self._watch, name="jagtree-watch", daemon=True).start()

    def calls_in_flight(self, method: str) -> int:
        return sum(permit.method == method for permit in list(self.permits))

    def bytes_in_flight(self) -> float:
        return sum(permit.size for permit in list(self.permits))

    def reserve(self, permit: "Permit", size: float) -> None:
        if size > self._room:
            raise TooLargeError(
                f"the call needs at least {format_bytes(size)}; the limit on bytes in flight "
                f"leaves {format_bytes(self._room)} for one: send fewer rows at a time"
            )
        with self._lock:
            if permit not in self._reserved and len(self._reserved) >= self._places:
                raise OverloadedError("the server has as many large calls as it allows")
            used = self._used + (size := int(size)) - self._reserved.get(permit, 0)
            if used > self._room:
                raise OverloadedError(f"the server has no room for {format_bytes(size)} just now")
            self._used, self._reserved[permit] = used, size

    def release(self, permit: "Permit") -> None:
        with self._lock:
            self._used -= self._reserved.pop(permit, 0)
        self.turns.give_up(permit)

    def _watch(self) -> None:
        while True:
            if self.turns.contended.wait(_QUIET_WATCH_SECONDS):
                time.sleep(_IDLE_TURN_SECONDS)
                self.turns.dismiss(lambda permit: not permit.caller.active)
            self._check_callers()

    def _check_callers(self) -> None:
        now = perf_counter()
        for permit in list(self.permits):
            if (since := permit.waiting_since) is None:
                continue
            if now - since > permit.patience:
                permit.waiting_since = None
                log.warning("cancelling a stalled call", extra={"method": permit.method})
                permit.caller.cancel()
            elif now - since > _IDLE_TURN_SECONDS and permit in self.turns.holders:
                self.turns.give_up(permit)


class Permit:
    """What one call holds, until it is closed."""

    size: float = 0
    _request = 0
    waiting_since: float | None = None
    """Set while the call waits for its caller to send or to read."""
    _is_large = False
    _brief_bytes = _BRIEF_BYTES

    def __init__(
        self, admission: Admission, caller: ServerCall, method: str, hand_off: Callable[[], None]
    ) -> None:
        """`hand_off` has another thread take in calls, while this one is busy or waits."""
        self._admission, self.caller, self.method = admission, caller, method
        self._hand_off: Callable[[], None] | None = hand_off
        self.patience = admission.stall_seconds
        self.opened = perf_counter()
        admission.permits.add(self)

    def reserve_bytes(self, more: float) -> None:
        """Before an allocation. A large call may be refused here, or wait for its turn."""
        size = self.size + more
        if size > self._admission.small_bytes:
            self._admission.reserve(self, size)
            if self._hand_off and (size > self._brief_bytes or len(self._admission.permits) > 1):
                self._hand_off()
                self._hand_off = None
            self.size, self._is_large = size, True
            self._await_turn()
        self.size = size

    def expect_slow_work(self) -> None:
        """For work that takes much longer than copying its bytes."""
        self._brief_bytes = 0
        self.reserve_bytes(0)

    def reserve_request_bytes(self, size: int) -> None:
        """Takes the request's size so far, which grows as its arrays are widened and repeated."""
        if size > self._request:
            self.reserve_bytes(size - self._request)
            self._request = size

    def require_caller(self) -> None:
        if not self.caller.active:
            raise CancelledError("the call was cancelled, or its deadline passed")

    def receive(self, frames: Iterator[bytes]) -> Iterator[bytes]:
        while True:
            since = self.waiting_since = perf_counter()
            if (frame := next(frames, None)) is None:
                self.waiting_since = None
                return
            self._resume(since, len(frame))
            self._await_turn()
            yield frame

    def send(self, frames: Iterable[bytes], size: int = 0) -> Iterator[bytes]:
        """Once `size` bytes are out there is no work left, and so no need of a turn."""
        for frame in frames:
            since = self.waiting_since = perf_counter()
            yield frame
            self._resume(since, len(frame))
            if (size := size - len(frame)) > 0:
                self._await_turn()

    def close(self) -> None:
        self._admission.permits.discard(self)
        if self._is_large:
            self._admission.release(self)

    def close_once_read(self, reply_bytes: int) -> None:
        """gRPC keeps the last reply in memory, after its handler is done, until it is read."""
        if reply_bytes <= _WINDOW_BYTES and not self.caller.is_sending:
            self.close()
            return
        if self._is_large:
            self._admission.turns.give_up(self)
        self.patience += reply_bytes / _SLOWEST_BYTES_PER_SECOND
        self.waiting_since = perf_counter()
        self.caller.when_ended(self.close)

    def _resume(self, since: float, moved: int) -> None:
        """Waiting uses patience up and progress restores it, so a trickle runs out as well."""
        self.waiting_since = None
        change = moved / _SLOWEST_BYTES_PER_SECOND - (perf_counter() - since)
        self.patience = min(self.patience + change, self._admission.stall_seconds)

    def _await_turn(self) -> None:
        if self._is_large and self not in (turns := self._admission.turns).holders:
            turns.take(self, self.opened + self.size / _RANK_BYTES_PER_SECOND)
            self.require_caller()

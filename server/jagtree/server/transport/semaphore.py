"""A counting semaphore that wakes its waiters in order of priority."""

import heapq
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class PrioritySemaphore(Generic[T]):
    """The lowest priority value goes first. Holders are tracked, so `release` is idempotent."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._lock = threading.Lock()
        self._queue: list[tuple[float, int, T, threading.Event]] = []
        self.holders: set[T] = set()
        self.contended = threading.Event()
        """Set while the queue is not empty."""

    @property
    def queued(self) -> int:
        return len(self._queue)

    def acquire(self, owner: T, priority: float) -> None:
        """Blocks until `owner` is a holder, or until `cancel_waiters` removes it."""
        with self._lock:
            if len(self.holders) < self._count:
                self.holders.add(owner)
                return
            wakeup = threading.Event()
            heapq.heappush(self._queue, (priority, id(owner), owner, wakeup))
            self.contended.set()
        wakeup.wait()

    def release(self, owner: T) -> None:
        with self._lock:
            self.holders.discard(owner)
            while self._queue and len(self.holders) < self._count:
                *_, successor, wakeup = heapq.heappop(self._queue)
                self.holders.add(successor)
                wakeup.set()
            if not self._queue:
                self.contended.clear()

    def cancel_waiters(self, should_cancel: Callable[[T], bool]) -> None:
        """Wakes the matching waiters, without making them holders."""
        with self._lock:
            for *_, owner, wakeup in self._queue:
                if should_cancel(owner):
                    wakeup.set()
            self._queue = [entry for entry in self._queue if not entry[-1].is_set()]
            heapq.heapify(self._queue)
            if not self._queue:
                self.contended.clear()

"""Lets a few large calls work at a time, so that small ones find a core, and the GIL, free."""

import heapq
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class PrioritySemaphore(Generic[T]):
    """The waiter of the lowest rank goes next."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._lock = threading.Lock()
        self._queue: list[tuple[float, int, T, threading.Event]] = []
        self.holders: set[T] = set()
        self.contended = threading.Event()
        """Set while anyone waits."""

    @property
    def queued(self) -> int:
        return len(self._queue)

    def take(self, who: T, rank: float) -> None:
        """Returns with a turn, or once dismissed."""
        with self._lock:
            if len(self.holders) < self._count:
                self.holders.add(who)
                return
            called = threading.Event()
            heapq.heappush(self._queue, (rank, id(who), who, called))
            self.contended.set()
        called.wait()

    def give_up(self, who: T) -> None:
        with self._lock:
            self.holders.discard(who)
            while self._queue and len(self.holders) < self._count:
                *_, successor, called = heapq.heappop(self._queue)
                self.holders.add(successor)
                called.set()
            if not self._queue:
                self.contended.clear()

    def dismiss(self, has_left: Callable[[T], bool]) -> None:
        with self._lock:
            for *_, who, called in self._queue:
                if has_left(who):
                    called.set()
            self._queue = [entry for entry in self._queue if not entry[-1].is_set()]
            heapq.heapify(self._queue)
            if not self._queue:
                self.contended.clear()

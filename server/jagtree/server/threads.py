"""Executors for gRPC's handlers. It never reads their futures, so none is made for each call."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

log = logging.getLogger(__name__)

_Task = tuple[Callable[..., Any], tuple[Any, ...]]
_DONE: Future[Any] = Future()
_DONE.set_result(None)


class CallThreads(ThreadPoolExecutor):
    """A thread for each call and no queue. The last thread to finish, still warm, goes first.

    Only gRPC's polling thread may use it, which is why `is_full` can be trusted without a lock.
    """

    def __init__(self, most: int) -> None:
        super().__init__()
        self._most, self._started = most, 0
        self._idle: list[SimpleQueue[_Task]] = []

    def is_full(self) -> bool:
        """If not, a thread is ready for the next call."""
        if self._idle:
            return False
        if self._started == self._most:
            return True
        inbox: SimpleQueue[_Task] = SimpleQueue()
        try:
            threading.Thread(target=self._work, args=(inbox,), daemon=True).start()
        except RuntimeError:  # the system has no more
            return True
        self._started += 1
        self._idle.append(inbox)
        return False

    def submit(self, fn: Callable[..., Any], /, *args: Any, **_: Any) -> Future[Any]:
        self._idle.pop().put((fn, args))
        return _DONE

    def _work(self, inbox: SimpleQueue[_Task]) -> None:
        while True:
            task, args = inbox.get()
            try:
                task(*args)
            except Exception:  # gRPC's own handling failed, and the thread is still needed
                log.exception("a call was dropped")
            del task, args  # they hold the call's messages
            self._idle.append(inbox)


class AtOnce(ThreadPoolExecutor):
    """Runs a handler on the polling thread, so it must never wait."""

    def submit(self, fn: Callable[..., Any], /, *args: Any, **_: Any) -> Future[Any]:
        fn(*args)
        return _DONE

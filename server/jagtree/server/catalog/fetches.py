"""Reads the store for calls, on other threads, so that a slow or hung store fills no places."""

import copy
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager
from typing import Generic, TypeVar

from jagtree.core.errors import UnavailableError, short_repr
from jagtree.server.catalog.shared_trees import Key

R = TypeVar("R")
Pause = Callable[[], AbstractContextManager[float]]
"""Entered while a call waits. It gives the seconds until the call's deadline."""

_WAIT_SECONDS = 1.0
"""Calls wait for a fetch until it is this old. Later ones are told at once to try again."""
_KEPT_SECONDS = 2.0  # longer than a client's pause between tries
_MOST_FETCHES = 16


class Fetches(Generic[R]):
    """Single flight: all the calls that want one version share one fetch."""

    def __init__(self, fetch: Callable[[str, str], R], most_waiting: int) -> None:
        self._fetch, self._places = fetch, threading.Semaphore(most_waiting)
        self._running: dict[Key, tuple[Future[R], float]] = {}
        self._lock = threading.Lock()

    def result(self, key: Key, pause: Pause) -> R:
        future, until = self._join(key)
        if time.monotonic() < until and self._places.acquire(blocking=False):
            try:
                with pause() as time_left:  # half of which is kept for another replica
                    wait([future], min(until - time.monotonic(), time_left / 2))
            finally:
                self._places.release()
        if not future.done():
            raise UnavailableError(f"tree {short_repr(key[0])} is still being read from the store")
        if error := future.exception():
            raise copy.copy(error)  # each call gives its own a traceback
        return future.result()

    def _join(self, key: Key) -> tuple[Future[R], float]:
        with self._lock:
            if key not in self._running:
                if len(self._running) >= _MOST_FETCHES:
                    return Future(), 0.0
                fetch = Future[R](), time.monotonic() + _WAIT_SECONDS
                threading.Thread(target=self._run, args=(key, *fetch), daemon=True).start()
                self._running[key] = fetch
            return self._running[key]

    def _run(self, key: Key, future: Future[R], until: float) -> None:
        try:
            outcome: R | Exception = self._fetch(*key)
        except Exception as error:
            outcome = copy.copy(error)  # without its traceback, which holds this frame and more
        if time.monotonic() > until:  # its calls were turned away, and will be back
            threading.Timer(_KEPT_SECONDS, self._forget, (key,)).start()
        else:
            self._forget(key)
        if isinstance(outcome, Exception):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)

    def _forget(self, key: Key) -> None:
        with self._lock:
            del self._running[key]

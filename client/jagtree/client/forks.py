"""Makes gRPC safe to fork: a call in flight at a fork hangs or crashes the child.

A fork holds back new calls and waits for running ones. The child opens channels of its own, and
must never close or free those it inherited, whose threads it does not have.
"""

import functools
import os
import threading
from weakref import WeakSet

import grpc


class _Gate:
    """A readers-writer lock: each blocking call is a reader, and a fork is the writer."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._running = self._forking = 0

    def __enter__(self) -> None:
        with self._lock:
            while self._forking:
                self._changed.wait()
            self._running += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._running -= 1
            if self._forking:
                self._changed.notify_all()

    def close(self) -> None:
        with self._lock:
            self._forking += 1
            while self._running:
                self._changed.wait()

    def open(self) -> None:
        with self._lock:
            self._forking -= 1
            self._changed.notify_all()


gate = _Gate()
generation = 0
"""How many forks lie between this process and the one that imported this module."""
channels: WeakSet[object] = WeakSet()
"""Every open channel."""
_inherited: list[object] = []


@functools.cache
def keep_grpc_running() -> object:
    """A channel that is never used or closed.

    gRPC shuts itself down when its last channel closes, and a fork meanwhile hangs the child.
    """
    return grpc.insecure_channel("unix:unused")


def _before_fork() -> None:
    gate.close()
    _inherited.append(list(channels))  # now, as the child frees other threads' references


def _in_parent() -> None:
    _inherited.pop()
    gate.open()


def _in_child() -> None:
    global gate, generation
    gate, generation = _Gate(), generation + 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)

"""Makes gRPC safe to fork: a call in flight at a fork hangs or crashes the child.

A fork holds back new calls and waits for running ones. The child opens channels of its own, and
must never close or free those it inherited, whose threads it does not have.

Ctrl-C can end any Python statement, so nothing here is counted. A call is running while a lock is
held by `with`, and a fork's marks are removed by hooks that are not written in Python.
"""

import _thread
import functools
import gc
import os
import signal
import threading
import time
from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakSet

import grpc

from jagtree.core.errors import InvalidArgumentError

_POLL_SECONDS = 0.001
_QUICK_SECONDS = 0.02  # a fork holds all calls back for no longer than this at a time
_EVERYONE = 0
_INTERRUPTED = "as Ctrl-C kept its fork from waiting for a call"
_ASYNCIO_OPEN = "which was forked while an asyncio client was open: close it first, or use spawn"
_AIO_POLLER = "(_poll_wrapper)"  # the thread of grpc.aio, which runs while it has any channel


class _Fork(NamedTuple):
    channels: list[object]
    """Listed before the fork, as the child frees other threads' references."""
    why_unusable: str


generation = 0
"""How many forks lie between this process and the one that imported this module."""
channels: WeakSet[object] = WeakSet()
"""Every open channel."""

_calls: dict[int, tuple[_thread.LockType, int]] = {}  # each thread's latest, and its client
_streams: dict[object, int] = {}
_pollers: WeakKeyDictionary[threading.Thread, int] = WeakKeyDictionary()
_held_back: set[int] = set()
_forking = threading.RLock()
_pending: list[_Fork] = []
_inherited: list[_Fork] = []
_has_used_asyncio = False
_why_unusable = ""


def admit(running: _thread.LockType, client: int, patience: float) -> None:
    """Returns once no fork is in the way. The call then counts for as long as `running` is held.

    After `patience` seconds it goes ahead of a fork that still waits for the client's other calls.
    """
    _require_usable()
    thread, start = threading.get_ident(), 0.0
    while True:
        _calls[thread] = running, client  # before the look, as in Dekker's algorithm
        if not _held_back:
            return
        start = start or time.monotonic()
        is_held = client in _held_back and time.monotonic() - start < patience
        if not is_held and _EVERYONE not in _held_back:
            return
        del _calls[thread]
        time.sleep(_POLL_SECONDS)


def admit_asyncio() -> None:
    """A fork cannot wait for these calls, as grpc.aio has a thread inside gRPC between them too."""
    global _has_used_asyncio
    _require_usable()
    _has_used_asyncio = True


def wait_also_for(stream: "grpc.Future[bytes]", client: int) -> None:
    """A stream of requests is polled by a thread of grpcio's, which leaves gRPC after the call."""

    def note_poller(_: object) -> None:
        if (thread := threading.current_thread()) is not caller:
            _pollers[thread] = client
        del _streams[key]

    caller, key = threading.current_thread(), object()
    _streams[key] = client
    stream.add_done_callback(note_poller)


@functools.cache
def keep_grpc_running() -> object:
    """A channel that is never used or closed.

    gRPC shuts itself down when its last channel closes, and a fork meanwhile hangs the child.
    """
    return grpc.insecure_channel("unix:unused")


def _require_usable() -> None:
    if _why_unusable:
        raise InvalidArgumentError(f"gRPC cannot run in this process, {_why_unusable}")


def _busy_clients() -> set[int]:
    """In the order in which a call moves on, so that none is missed."""
    busy = {client for running, client in list(_calls.values()) if running.locked()}
    busy.update(list(_streams.values()))
    return busy | {_pollers[thread] for thread in threading.enumerate() if thread in _pollers}


def _wait_for_calls() -> None:
    """Only clients with slow calls stay held back, so one slow server delays no call to another."""
    while True:
        _held_back.add(_EVERYONE)
        end = time.monotonic() + _QUICK_SECONDS
        while (slow := _busy_clients()) and time.monotonic() < end:
            time.sleep(_POLL_SECONDS)
        if not slow:
            return
        _held_back.update(slow)
        _held_back.discard(_EVERYONE)
        while _busy_clients() & _held_back:
            time.sleep(_POLL_SECONDS)


def _is_asyncio_open() -> bool:
    def is_polled() -> bool:
        return any(thread.name.endswith(_AIO_POLLER) for thread in threading.enumerate())

    if not (_has_used_asyncio and is_polled()):
        return False
    gc.collect()  # its channels may all be garbage
    return is_polled()


def _before_fork() -> None:
    try:
        is_open = _is_asyncio_open()
        _wait_for_calls()
        _pending.append(_Fork(list(channels), _ASYNCIO_OPEN if is_open else ""))
    except KeyboardInterrupt:
        _pending.append(_Fork(list(channels), _INTERRUPTED))
        # A hook cannot stop the fork, and Python drops what it raises. So interrupt again after it.
        again = threading.main_thread().ident, signal.SIGINT
        threading.Timer(_QUICK_SECONDS, signal.pthread_kill, again).start()


def _in_child() -> None:
    global generation, _why_unusable
    _inherited.extend(_pending)
    generation += 1
    _why_unusable = _why_unusable or (_pending[-1].why_unusable if _pending else _INTERRUPTED)
    for state in (_pending, _calls, _streams, _held_back):
        state.clear()
    _forking._at_fork_reinit()  # type: ignore[attr-defined]


if hasattr(os, "register_at_fork"):
    # Hooks before a fork run in reverse order, and those after it in this one.
    os.register_at_fork(before=_before_fork, after_in_parent=_pending.clear)
    os.register_at_fork(after_in_parent=_held_back.clear, after_in_child=_in_child)
    os.register_at_fork(before=_forking.acquire, after_in_parent=_forking.release)

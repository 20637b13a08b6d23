"""One copy of each loaded tree for all the workers of a server.

A copy is an anonymous file in memory (memfd), so nothing done to the store can touch it. The
supervisor hands its descriptor to each worker that asks, and the first of them fills it. It also
merges the workers' reports on each version's use, so that they all evict the same versions.
"""

import fcntl
import json
import os
import shutil
import socket
import stat
import threading
from collections.abc import Iterable
from contextlib import suppress
from multiprocessing import reduction
from multiprocessing.connection import Connection
from pathlib import Path
from typing import BinaryIO, NamedTuple

from jagtree.core.tree import Tree
from jagtree.trees import Store
from jagtree.trees.io.tree_file import map_tree

Key = tuple[str, str]
"""A tree's name and version."""

_FILLED_MODE = stat.S_IRUSR
"""The file mode that marks a copy as filled and validated."""


class Usage(NamedTuple):
    name: str
    version: str
    size: int
    last_call: float
    """By `time.monotonic`, which all processes of a machine share. -inf if there was none."""
    is_pruned: bool


def latest_usage(reports: Iterable[Usage]) -> dict[Key, Usage]:
    """For each version, the report with the latest call. A tie goes to the later report."""
    return {each[:2]: each for each in sorted(reports, key=lambda each: each.last_call)}


class CopyBroker:
    """The supervisor's side. It never reads the store, and keeps a copy while any worker does."""

    def __init__(self) -> None:
        self._copies: dict[Key, int] = {}
        self._held: dict[Connection, dict[Key, Usage | None]] = {}
        self._lock = threading.Lock()

    def connect(self) -> socket.socket:
        """Returns a socket to the broker, for a new worker to inherit."""
        ours, theirs = socket.socketpair()
        threading.Thread(target=self._serve, args=(Connection(ours.detach()),), daemon=True).start()
        return theirs

    def _serve(self, worker: Connection) -> None:
        with worker, suppress(EOFError, OSError):
            while True:
                match json.loads(worker.recv_bytes()):
                    case {"opens": [name, version]}:
                        reduction.send_handle(worker, self._open(worker, (name, version)), None)
                    case {"holds": holds}:
                        worker.send_bytes(json.dumps(self._exchange_usage(worker, holds)).encode())
        with self._lock:
            self._held.pop(worker, None)
            self._close_unheld()

    def _open(self, worker: Connection, key: Key) -> int:
        with self._lock:
            self._held.setdefault(worker, {}).setdefault(key, None)
            if key not in self._copies:
                self._copies[key] = os.memfd_create(f"jagtree-{key[1]}")
            return self._copies[key]

    def _exchange_usage(self, worker: Connection, holds: list[list[object]] | None) -> list[Usage]:
        with self._lock:
            if holds is not None:
                self._held[worker] = {**latest_usage(map(Usage._make, holds))}
                self._close_unheld()
            reports = [each for held in self._held.values() for each in held.values() if each]
        return list(latest_usage(reports).values())

    def _close_unheld(self) -> None:
        for key in self._copies.keys() - set().union(*self._held.values()):
            os.close(self._copies.pop(key))


class SharedCopies:
    """A worker's side."""

    def __init__(self, descriptor: int) -> None:
        self._broker, self._lock = Connection(descriptor), threading.Lock()

    def exchange_usage(self, holds: list[Usage] | None = None) -> dict[Key, Usage]:
        """The usage of every worker. If `holds` is given, releases the copies not in it."""
        with self._lock, suppress(EOFError, OSError):  # the supervisor may be gone during a drain
            self._send(holds=holds)
            return latest_usage(map(Usage._make, json.loads(self._broker.recv_bytes())))
        return {}

    def load(self, store: Store, name: str, version: str) -> Tree:
        """As `store.load`, but a version that another worker holds need not be in the store."""
        with self._lock:
            self._send(opens=(name, version))
            descriptor = reduction.recv_handle(self._broker)
        with os.fdopen(descriptor, "r+b") as copy:
            fcntl.lockf(copy, fcntl.LOCK_EX)  # until the file is closed, or the process dies
            if stat.S_IMODE(os.fstat(descriptor).st_mode) != _FILLED_MODE:
                tree = store.load_with(lambda path: _fill(copy, path), name, version)
                os.fchmod(descriptor, _FILLED_MODE)
                return tree
            fcntl.lockf(copy, fcntl.LOCK_UN)
            return map_tree(copy)

    def _send(self, **request: object) -> None:
        self._broker.send_bytes(json.dumps(request).encode())


def _fill(copy: BinaryIO, path: Path) -> Tree:
    copy.seek(0)
    with path.open("rb") as file:
        shutil.copyfileobj(file, copy, 1 << 20)
    copy.truncate()  # an earlier try may have left more
    return map_tree(copy)

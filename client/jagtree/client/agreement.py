"""Gives the ranks of a process group one version of a tree, even if a swap falls between them.

They meet in the group's key-value store and not in a collective, so a client that only one rank
makes waits for nobody.
"""

import os
import time
from collections.abc import Callable
from typing import Any

from jagtree.core.errors import InvalidArgumentError
from jagtree.core.tdm.ranks import loader_worker, process_group

_FOLLOW_SECONDS = 3.0
"""How long a rank that sees another version than the group's waits for the group to move."""
_RELEASE_SECONDS = 20.0
"""How long a rank that moves the group waits for those that it would leave behind."""
_POLL_SECONDS = 0.02

_forked_with: object = None
"""The group that this process inherited. Its store's socket is the parent's."""


def _note_inherited_group() -> None:
    global _forked_with
    _forked_with = (distributed := process_group()) and distributed.group.WORLD


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_inherited_group)


class Group:
    """What the ranks have told each other about one tree."""

    def __init__(self, distributed: Any, tree: str) -> None:
        store = distributed.distributed_c10d._get_default_store()
        self._store = distributed.PrefixStore(f"jagtree/{tree}", store)
        self._rank, self._tree = distributed.get_rank(), tree

    @classmethod
    def of(cls, tree: str) -> "Group | None":
        """None unless this process is one of several ranks."""
        distributed = process_group()
        if distributed is None or distributed.group.WORLD is _forked_with or loader_worker():
            return None
        if distributed.get_world_size() == 1 or distributed.get_backend() in ("fake", "mpi"):
            return None  # the last two have no store
        return cls(distributed, tree)

    def agree(self, topic: str, seen: str) -> str:
        """The version to use, for a rank whose server says that `seen` is current.

        Each rank counts its calls on a topic. The first to reach a count leads, and sets the
        group's version. The others follow: they take that version, whatever they have seen.
        """
        calls = self._store.add(f"{topic}/calls/{self._rank}", 1)
        self._release(topic)
        state = self._compare_and_swap(topic, "", f"{calls} {seen}")
        while int((lead := state.split())[0]) < calls:
            state = self._compare_and_swap(topic, state, f"{calls} {seen}")
            if lead[1] != seen and state == f"{calls} {seen}":
                self._await_release(topic, lead[1], seen)
        return seen if lead[1] == seen else self._follow(topic, seen)

    def conflict(self, topic: str, version: str) -> str | None:
        """An error message, if another rank's first version on this topic is not this rank's."""
        if self._store.add(f"{topic}/calls/{self._rank}", 1) > 1:
            return None
        rank, first = self._compare_and_swap(topic, "", f"{self._rank} {version}").split()
        return None if first == version else self._differ(f"rank {rank}", first, version)

    def _follow(self, topic: str, seen: str) -> str:
        """Takes a lease on the group's version, which a leader must wait out before it moves."""
        # The leader may be ahead only by calls that it made alone, and be about to ask as well.
        _wait_until(lambda: self._version(topic) == seen, _FOLLOW_SECONDS)
        while (version := self._version(topic)) != seen:
            self._store.add(f"{topic}/holders/{version}", 1)
            self._store.set(f"{topic}/held/{self._rank}", version)
            if self._version(topic) == version:  # else the leader may have missed the hold
                break
            self._release(topic)
        return version

    def _release(self, topic: str) -> None:
        key = f"{topic}/held/{self._rank}"
        if (held := self._compare_and_swap(key, "", "none")) != "none":
            self._store.set(key, "none")
            self._store.add(f"{topic}/holders/{held}", -1)

    def _await_release(self, topic: str, old: str, new: str) -> None:
        holders = f"{topic}/holders/{old}"
        if not _wait_until(lambda: not self._store.add(holders, 0), _RELEASE_SECONDS):
            raise InvalidArgumentError(self._differ("another rank", old, new))

    def _version(self, topic: str) -> str:
        return str(self._store.get(topic).decode().split()[1])

    def _compare_and_swap(self, key: str, expected: str, desired: str) -> str:
        """An `expected` of "" means no value. Gives the value that the key has after."""
        return str(self._store.compare_set(key, expected, desired).decode())

    def _differ(self, other: str, theirs: str, own: str) -> str:
        return (
            f"rank {self._rank} has version {own} of tree {self._tree!r}, but {other} has "
            f"{theirs}: a swap fell between them. Give every rank the same version="
        )


def _wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True

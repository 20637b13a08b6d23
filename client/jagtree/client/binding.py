"""The version of a tree that a client uses, and that its DataLoader workers follow."""

import os
import weakref
from collections import Counter
from collections.abc import Callable
from multiprocessing import context, heap

from jagtree.client.agreement import Group
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.tdm.ranks import loader_worker, process_group
from jagtree.core.tree import TreeInfo

_bindings: "weakref.WeakValueDictionary[int, Binding]" = weakref.WeakValueDictionary()
_made_before_group: Counter[str] = Counter()


class _SharedVersion:
    """A version in shared memory, with the number of times that it has been set."""

    def __init__(self) -> None:
        # Not a RawArray, whose memory is reused while workers may still read it.
        self._arena = heap.Arena(16)

    def set(self, version: str) -> None:
        with memoryview(self._arena.buffer).cast("Q") as words:
            words[1] = int(version, 16)
            words[0] += 1  # last, so that a reader who sees it sees the version too

    def get(self) -> tuple[int, str]:
        with memoryview(self._arena.buffer).cast("Q") as words:
            return words[0], f"{words[1]:016x}"


class Binding:
    """Shared by a client and its `with_timeout` twins."""

    _followed: _SharedVersion | None = None
    """In a worker: what its parent sets."""
    _moves_seen = _moves_at_start = 0
    _successor: "weakref.ref[Binding] | None" = None
    _conflict: str | None = None

    def __init__(self, name: str, info: TreeInfo, is_named: bool) -> None:
        """`is_named` says that the caller chose the version, so ranks may differ on purpose."""
        self.name, self._info = name, info
        self._shared: list[_SharedVersion] = []
        # What is still to be compared with the other ranks, once there is a process group.
        self._early_topic: str | None = None
        self._is_unchecked = not is_named
        if not is_named and process_group() is None:
            _made_before_group[name] += 1
            self._early_topic = f"early {_made_before_group[name]}"
        _bindings[id(self)] = self

    def info(self, fetch: Callable[[str], TreeInfo]) -> TreeInfo:
        """`fetch(version)` asks the server, if this is a worker whose parent has moved."""
        if self._followed is not None and loader_worker() is not None:
            moves, version = self._followed.get()
            if moves != self._moves_seen:
                self._info, self._moves_seen = fetch(version), moves
        return self._info

    def move(self, info: TreeInfo) -> None:
        self._info, self._is_unchecked, self._early_topic, self._conflict = info, False, None, None
        for shared in self._shared:
            shared.set(info.version)

    def successor(self, info: TreeInfo) -> "Binding":
        """For `latest()`. If it outlives this binding, it takes over the workers."""
        successor = Binding(self.name, info, is_named=True)
        self._successor = weakref.ref(successor)
        return successor

    def require_agreement(self) -> None:
        """Before a draw: the last chance to notice ranks that could not agree at their start."""
        if self._is_unchecked and (group := Group.of(self.name)):
            self._compare_early(group)
            self._conflict = self._conflict or group.conflict("first draw", self._info.version)
            self._is_unchecked = False
        if self._conflict:
            raise InvalidArgumentError(self._conflict)

    def _compare_early(self, group: Group) -> None:
        if self._early_topic:
            self._conflict = group.conflict(self._early_topic, self._info.version)
            self._early_topic = None

    def _prepare_for_workers(self) -> None:
        """Workers cannot reach the other ranks, so a conflict is found here and raised there."""
        if self._early_topic and (group := Group.of(self.name)):
            self._compare_early(group)
        if not self._shared:
            self._shared.append(_SharedVersion())
        self._moves_at_start = self._shared[0].get()[0]

    def _become_child(self) -> None:
        if self._shared:
            self._followed, self._moves_seen = self._shared[0], self._moves_at_start
        self._shared, self._successor = [], None

    def __getstate__(self) -> dict[str, object]:
        state: dict[str, object] = {"_followed": None, "_shared": [], "_successor": None}
        if context.get_spawning_popen() is not None:
            self._prepare_for_workers()
            state |= {"_followed": self._shared[0], "_moves_seen": self._moves_at_start}
        return vars(self) | state

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        _bindings[id(self)] = self

    def __del__(self) -> None:
        """After `tdm = tdm.latest()`, persistent workers must not go on with the old tree."""
        if self._successor and (successor := self._successor()):
            for shared in self._shared:
                if successor._info.version != self._info.version:
                    shared.set(successor._info.version)
                successor._shared.append(shared)


def _living() -> list[Binding]:
    """From a snapshot, since other threads may be making clients."""
    return [binding for reference in _bindings.valuerefs() if (binding := reference())]


def _before_fork() -> None:
    for binding in _living():
        binding._prepare_for_workers()


def _in_child() -> None:
    for binding in _living():
        binding._become_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)

"""The trees that a server holds: each name's current version, and others that clients ask for."""

import logging
import math
import threading
from collections.abc import Callable
from contextlib import nullcontext
from time import monotonic

from jagtree.core import errors
from jagtree.core.errors import CorruptTreeError, JagtreeError, NotFoundError, short_repr
from jagtree.core.limits import format_bytes
from jagtree.core.tree import Tree
from jagtree.server.catalog.fetches import Fetches, Pause
from jagtree.server.catalog.loader import TreeLoader
from jagtree.server.catalog.retention import ResidentTree, within_budget
from jagtree.server.catalog.shared_trees import Key, SharedCopies, Usage, latest_usage
from jagtree.server.metrics.calls import Metrics
from jagtree.server.placement import Placement
from jagtree.server.settings import Settings
from jagtree.server.transport.admission import Admission
from jagtree.trees import Store
from jagtree.trees.store.history import listed_versions

log = logging.getLogger(__name__)


class Catalog:
    """Lookups take no lock: the mappings are copy-on-write, and a call keeps its own tree alive.

    One lock serialises loads, so that each version is loaded once. No call's thread takes it, or
    reads the store.
    """

    def __init__(
        self,
        settings: Settings,
        placement: Placement,
        metrics: Metrics,
        admission: Admission,
        copies: SharedCopies | None = None,
    ) -> None:
        """`copies` is None unless this process is one of several workers."""
        folder = settings.trees
        if folder is not None and not folder.is_dir():
            raise errors.InvalidArgumentError(
                f"--trees is {short_repr(str(folder), 200)}, which is not a folder"
            )
        self._versions, self._loaded_bytes = metrics.tree_version, metrics.tree_bytes
        self._failures, self._admission = metrics.load_failures, admission
        self._settings, self._store, self._copies = settings, Store(folder or ""), copies
        self._loader = TreeLoader(self._store, placement, self._failures, copies)
        self._loading, self._stopping = threading.Lock(), threading.Event()
        self._fetches = Fetches(self._fetch, max(settings.limits.calls_in_flight // 8, 1))
        self._poll_started = math.inf
        metrics.store_lag.set_function(lambda: max(monotonic() - self._poll_started, 0))
        self._older: dict[Key, ResidentTree] = {}
        self._current: dict[str, ResidentTree] = {}
        self._with_history: set[str] = set()

    @property
    def current(self) -> dict[str, Tree]:
        return {name: loaded.tree for name, loaded in self._current.items()}

    def usage(self) -> list[Usage]:
        """Every version that this worker or another has loaded."""
        return sorted(latest_usage([*self._shared_usage().values(), *self._own_usage()]).values())

    def start(self, when_whole: Callable[[], None]) -> None:
        """Loads and warms the current version of each tree, and then watches the store.

        `when_whole` is called after each look that finds every tree of the store loaded.
        """
        if self._settings.trees is None or self._poll():
            when_whole()
        else:
            log.error("reporting NOT_SERVING until every tree in the store has been loaded")
        if self._settings.trees is not None:
            threading.Thread(target=self._watch, args=(when_whole,), daemon=True).start()

    def stop(self) -> None:
        """It does not wait, as the store may hang."""
        self._stopping.set()

    def find(
        self, name: str, version: str, pause: Pause = lambda: nullcontext(math.inf)
    ) -> tuple[str, Tree]:
        """An empty name stands for the only tree, and an empty version for the current one."""
        current = self._current
        if not name and len(current) == 1:
            [name] = current
        if not name or self._settings.trees is None:
            asked = f"no tree is named {short_repr(name)}" if name else "pass tree="
            raise NotFoundError(f"{asked}; this server has {short_repr(list(current), 200)}")
        try:
            loaded = self._lookup(name, version) or self._fetches.result((name, version), pause)
        except JagtreeError:  # of which some are OSErrors too
            raise
        except OSError as error:  # its text would show the caller a path
            raise _unreadable(name, error) from None
        loaded.last_call = monotonic()
        return name, loaded.tree

    def _lookup(self, name: str, version: str) -> ResidentTree | None:
        if (loaded := self._current.get(name)) is not None and version in ("", loaded.tree.version):
            return loaded
        return self._older.get((name, version))

    def _fetch(self, name: str, version: str) -> ResidentTree:
        size, is_stored = self._size(name, version)  # an unknown version fails before the lock
        with self._loading:
            if loaded := self._lookup(name, version):
                return loaded
            if not version or self._is_published(name, version):  # published since the last poll
                return self._switch(name, version or self._store.current(name))
            budget = self._settings.pinned_tree_bytes
            is_shared = (name, version) in self._shared_usage()
            if size > budget and not is_shared:
                raise errors.TooLargeError(
                    f"version {version} of tree {name!r} takes {format_bytes(size)}, and the "
                    f"server has {format_bytes(budget)} for versions that are not current: "
                    "raise --pinned-tree-bytes, or move to the current one with latest()"
                )
            if not is_shared and not self._make_room(size):
                raise errors.OverloadedError(
                    f"the server has no memory for the {format_bytes(size)} of version {version} "
                    f"of tree {name!r}, beside its other trees and its calls"
                )
            loaded = self._load(name, version, size)
            loaded.last_call, loaded.is_stored = monotonic(), is_stored
            loaded.is_pruned = not is_stored and self._is_pruned(name, version)
            self._retain(self._current, self._older | {(name, version): loaded})
            log.info("loaded version %s of tree %r for a client", version, name)
            return loaded

    def _size(self, name: str, version: str) -> tuple[int, bool]:
        """The version's bytes, and whether it is in the store rather than only in a worker."""
        try:
            return self._store.size(name, version or None), True
        except NotFoundError:
            if usage := self._shared_usage().get((name, version)):
                return usage.size, False
            if name in self._current and not self._is_pruned(name, version):
                raise errors.UnavailableError(
                    f"version {short_repr(version)} of tree {name!r} is missing from the store, "
                    "and was not pruned: the store may be being restored"
                ) from None
            raise

    def _shared_usage(self) -> dict[Key, Usage]:
        return self._copies.exchange_usage() if self._copies else {}

    def _is_published(self, name: str, version: str) -> bool:
        try:
            return self._store.current(name) == version
        except (CorruptTreeError, NotFoundError):  # a named version loads without the pointer
            return False

    def _watch(self, when_whole: Callable[[], None]) -> None:
        while not self._stopping.wait(self._settings.poll_seconds):
            try:
                if self._poll():
                    when_whole()
            except Exception:
                log.exception("looking for new versions failed")

    def _poll(self) -> bool:
        """Follows the store, and says whether every tree is loaded. One that vanishes stays so."""
        self._poll_started = min(self._poll_started, monotonic())
        for name in (names := sorted({*self._store.names(), *self._current})):
            self._failures.labels(name)  # export 0, or an alert would miss the first failure
            with self._loading:
                try:
                    self._switch(name, self._store.current(name))
                except JagtreeError as error:
                    self._loader.report(name, error)
                except OSError as error:
                    self._loader.report(name, _unreadable(name, error))
                else:
                    self._loader.recovered(name)
        with self._loading:
            for key, loaded in self._older.items():
                loaded.is_stored = self._is_stored(*key)
                loaded.is_pruned = not loaded.is_stored and self._is_pruned(*key)
            self._retain(self._current, self._older)
        self._poll_started = math.inf
        return self._current.keys() >= set(names)

    def _is_stored(self, name: str, version: str) -> bool:
        try:
            self._store.path(name, version)
        except (JagtreeError, OSError):
            return False
        return True

    def _is_pruned(self, name: str, version: str) -> bool:
        """For a version with no file. One that the history lists, or may, is only missing."""
        if (listed := listed_versions(self._store.folder / name)) is None:
            return name not in self._with_history
        return version not in listed

    def _switch(self, name: str, version: str) -> ResidentTree:
        """Makes a version current. The one before stays loaded for the clients bound to it."""
        old = self._current.get(name)
        if old is not None and old.tree.version == version:
            return old
        if (loaded := self._lookup(name, version)) is None:
            self._make_room(size := self._size(name, version)[0])  # it is loaded in any case
            loaded = self._load(name, version, size)
        loaded.is_stored, loaded.is_pruned = True, False
        if listed_versions(self._store.folder / name):
            self._with_history.add(name)
        older = {key: each for key, each in self._older.items() if key != (name, version)}
        if old is not None:
            old.is_stored = self._is_stored(name, old.tree.version)
            older[name, old.tree.version] = old
            self._versions.remove(name, old.tree.version)
        self._retain(self._current | {name: loaded}, older)
        self._versions.labels(name, version).set(1)
        log.info("serving version %s of tree %r", version, name)
        return loaded

    def _make_room(self, size: int) -> bool:
        """Drops versions that can be loaded again, least recently used first, until `size` fits."""
        budget = self._settings.pinned_tree_bytes
        spare = [key for key, each in self._older.items() if not each.is_irreplaceable(budget)]
        spare.sort(key=lambda key: self._older[key].last_call, reverse=True)
        while not (fits := self._admission.has_room_for_trees(self._size_held() + size)) and spare:
            name, version = dropped = spare.pop()
            log.warning("dropped version %s of tree %r, for memory to load another", version, name)
            self._retain(self._current, {k: v for k, v in self._older.items() if k != dropped})
        return fits

    def _load(self, name: str, version: str, size: int) -> ResidentTree:
        self._admission.hold_trees(self._size_held() + size)
        try:
            return ResidentTree.of(self._loader.load(name, version))
        finally:
            self._admission.hold_trees(self._size_held())

    def _size_held(self) -> int:
        return sum(each.size for each in (*self._older.values(), *self._current.values()))

    def _retain(self, current: dict[str, ResidentTree], older: dict[Key, ResidentTree]) -> None:
        """Replaces both mappings. Evicts from `older` by the usage of all workers."""
        for key, usage in self._shared_usage().items():
            if loaded := older.get(key):
                loaded.last_call = max(loaded.last_call, usage.last_call)
        kept = within_budget(older, self._settings.pinned_tree_bytes)
        for name, version in older.keys() - kept.keys():
            if older[name, version].is_abandoned:
                log.info("dropped version %s of tree %r, which was pruned", version, name)
            else:
                text = "dropped version %s of tree %r to keep within --pinned-tree-bytes"
                log.warning(text, version, name)
        self._older, self._current = kept, current
        self._loaded_bytes.set(size := self._size_held())
        self._admission.hold_trees(size)
        if self._copies:
            self._copies.exchange_usage(self._own_usage())

    def _own_usage(self) -> list[Usage]:
        named = [*self._current.items(), *((key[0], each) for key, each in self._older.items())]
        return [Usage(name, e.tree.version, e.size, e.last_call, e.is_pruned) for name, e in named]


def _unreadable(name: str, error: OSError) -> CorruptTreeError:
    return CorruptTreeError(f"tree {short_repr(name)} cannot be read: {error.strerror}")

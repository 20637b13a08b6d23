"""The trees that a server holds: each name's current version, and others that clients ask for."""

import logging
import threading
from dataclasses import dataclass, field
from time import monotonic

from prometheus_client import CollectorRegistry, Counter, Gauge

from jagtree.core.errors import (
    CorruptTreeError,
    InvalidArgumentError,
    JagtreeError,
    NotFoundError,
    TooLargeError,
    brief,
)
from jagtree.core.limits import format_bytes
from jagtree.core.tree import Tree
from jagtree.server.placement import Placement
from jagtree.server.settings import Settings
from jagtree.server.tree_loader import TreeLoader
from jagtree.trees import Store

log = logging.getLogger(__name__)


@dataclass
class _Pinned:
    tree: Tree
    used: float = field(default_factory=monotonic)


class Catalog:
    """Finding a loaded version takes no lock. Loads take turns, so each is made once.

    The mappings are replaced and never changed, and a call keeps its tree alive until it ends.
    """

    def __init__(
        self, settings: Settings, placement: Placement, registry: CollectorRegistry
    ) -> None:
        folder = settings.trees
        if folder is not None and not folder.is_dir():
            raise InvalidArgumentError(
                f"--trees is {brief(str(folder), 200)}, which is not a folder"
            )
        self._versions = Gauge(
            "jagtree_tree_version",
            "1 for each tree's current version",
            ["tree", "version"],
            registry=registry,
        )
        self._loaded_bytes = Gauge(
            "jagtree_tree_loaded_bytes",
            "The size of all loaded versions",
            registry=registry,
        )
        self._failures = Counter(
            "jagtree_tree_load_failures", "Loads that failed", ["tree"], registry=registry
        )
        self._settings, self._store = settings, Store(folder or "")
        self._loader = TreeLoader(self._store, placement, self._failures)
        self._loading, self._stopping = threading.Lock(), threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="jagtree-trees", daemon=True)
        self._pinned: dict[tuple[str, str], _Pinned] = {}
        self.current: dict[str, Tree] = {}

    def start(self) -> None:
        """Loads and warms the current version of each tree, and then watches the store."""
        if self._settings.trees is not None:
            self._poll()
            self._watcher.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._watcher.is_alive():
            self._watcher.join()
        self._hold({}, {})

    def find(self, name: str, version: str) -> tuple[str, Tree]:
        """An empty name stands for the only tree, and an empty version for the current one."""
        current = self.current
        if not name and len(current) == 1:
            [name] = current
        if not name or self._settings.trees is None:
            asked = f"no tree is named {brief(name)}" if name else "pass tree="
            raise NotFoundError(f"{asked}; this server has {brief(list(current), 200)}")
        try:
            return name, self._loaded(name, version) or self._fetch(name, version)
        except OSError as error:  # its text would show the caller a path
            raise _unreadable(name, error) from None

    def _loaded(self, name: str, version: str) -> Tree | None:
        if (tree := self.current.get(name)) is not None and version in ("", tree.version):
            return tree
        if (pinned := self._pinned.get((name, version))) is None:
            return None
        pinned.used = monotonic()
        return pinned.tree

    def _fetch(self, name: str, version: str) -> Tree:
        size = self._store.size(name, version or None)  # what is not there waits for no lock
        with self._loading:
            if tree := self._loaded(name, version):
                return tree
            if not version or self._is_published(name, version):  # since the last poll
                return self._switch(name, version or self._store.current(name))
            if size > (budget := self._settings.pinned_tree_bytes):
                raise TooLargeError(
                    f"version {version} of tree {name!r} takes {format_bytes(size)}, and the "
                    f"server has {format_bytes(budget)} for versions that are not current: raise "
                    "--pinned-tree-bytes, or move to the current one with latest() on a client"
                )
            tree = self._loader.load(name, version)
            self._hold(self.current, self._pinned | {(name, version): _Pinned(tree)})
            log.info("loaded version %s of tree %r for a client", version, name)
            return tree

    def _is_published(self, name: str, version: str) -> bool:
        try:
            return self._store.current(name) == version
        except CorruptTreeError:  # a damaged pointer takes nothing from those who name a version
            return False

    def _watch(self) -> None:
        while not self._stopping.wait(self._settings.poll_seconds):
            try:
                self._poll()
            except Exception:
                log.exception("looking for new versions failed")

    def _poll(self) -> None:
        """A tree that the store has lost, as when its volume is away, is still served."""
        for name in sorted({*self._store.names(), *self.current}):
            if self._stopping.is_set():
                return
            self._failures.labels(name)  # from 0, or an alert would miss the first failure
            with self._loading:
                try:
                    self._switch(name, self._store.current(name))
                    self._drop_pruned(name)
                except JagtreeError as error:
                    self._loader.report(name, error)
                except OSError as error:
                    self._loader.report(name, _unreadable(name, error))
                else:
                    self._loader.recovered(name)

    def _switch(self, name: str, version: str) -> Tree:
        """Makes a version current. The one before stays loaded for the clients bound to it."""
        old = self.current.get(name)
        if old is not None and old.version == version:
            return old
        tree = self._loaded(name, version) or self._loader.load(name, version)
        pinned = {key: each for key, each in self._pinned.items() if key != (name, version)}
        if old is not None:
            pinned[name, old.version] = _Pinned(old)
            self._versions.remove(name, old.version)
        self._hold(self.current | {name: tree}, pinned)
        self._versions.labels(name, version).set(1)
        log.info("serving version %s of tree %r", version, name)
        return tree

    def _drop_pruned(self, name: str) -> None:
        """So that replicas agree on what exists, and the file's space is freed."""
        for key in [key for key in self._pinned if key[0] == name]:
            try:
                self._store.path(*key)
            except NotFoundError:
                self._hold(self.current, {k: v for k, v in self._pinned.items() if k != key})
                log.info("dropped version %s of tree %r, which was pruned", key[1], name)

    def _hold(self, current: dict[str, Tree], pinned: dict[tuple[str, str], _Pinned]) -> None:
        """Of `pinned`, keeps those used last that fit the budget."""
        kept, size = {}, 0
        for (name, version), each in sorted(pinned.items(), key=lambda pair: -pair[1].used):
            if size + _size(each.tree) <= self._settings.pinned_tree_bytes:
                kept[name, version], size = each, size + _size(each.tree)
            else:
                log.warning(
                    "dropped version %s of tree %r to keep within --pinned-tree-bytes",
                    version,
                    name,
                )
        self._pinned, self.current = kept, current
        self._loaded_bytes.set(size + sum(map(_size, current.values())))


def _size(tree: Tree) -> int:
    return sum(section.nbytes for section in tree.sections().values())


def _unreadable(name: str, error: OSError) -> CorruptTreeError:
    return CorruptTreeError(f"tree {brief(name)} cannot be read: {error.strerror}")

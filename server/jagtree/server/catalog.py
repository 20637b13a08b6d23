"""The trees that a server holds."""

import logging

from prometheus_client import CollectorRegistry, Gauge

from jagtree.core.errors import InvalidArgumentError, JagtreeError, NotFoundError, brief
from jagtree.core.tree import Tree
from jagtree.server.placement import Placement
from jagtree.server.settings import Settings
from jagtree.trees import Store

log = logging.getLogger(__name__)


class Catalog:
    def __init__(
        self, settings: Settings, placement: Placement, registry: CollectorRegistry
    ) -> None:
        folder = settings.trees
        if folder is not None and not folder.is_dir():
            raise InvalidArgumentError(
                f"--trees is {brief(str(folder), 200)}, which is not a folder"
            )
        self._store = None if folder is None else Store(folder)
        self._placement = placement
        self._versions = Gauge(
            "jagtree_tree_version",
            "1 for each tree's current version",
            ["tree", "version"],
            registry=registry,
        )
        self.current: dict[str, Tree] = {}

    def start(self) -> None:
        """Loads the current version of each tree, and warms it on the device."""
        if self._store is None:
            return
        for name in self._store.names():
            try:
                tree = self._store.load(name)
            except JagtreeError as error:
                log.error("%s", error)
                continue
            self._placement.warm_tree(tree)
            self.current[name] = tree
            self._versions.labels(name, tree.version).set(1)
            log.info("serving version %s of tree %r", tree.version, name)

    def stop(self) -> None:
        self.current = {}

    def find(self, name: str, version: str) -> tuple[str, Tree]:
        """An empty name stands for the only tree, and an empty version for the current one."""
        if not name and len(self.current) == 1:
            [name] = self.current
        if (tree := self.current.get(name)) is None:
            asked = f"no tree is named {brief(name)}" if name else "pass tree="
            raise NotFoundError(f"{asked}; this server has {brief(list(self.current), 200)}")
        if version not in ("", tree.version):
            raise NotFoundError(f"tree {name!r} is at version {tree.version}, not {brief(version)}")
        return name, tree

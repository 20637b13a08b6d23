"""Loads a stored version for serving, and caches failures so that a bad file is not reread."""

import logging
from time import monotonic
from typing import NamedTuple

from prometheus_client import Counter

from jagtree.core.errors import JagtreeError, NotFoundError
from jagtree.core.tree import Tree
from jagtree.kernels.tdm.calls import warm_tree_calls
from jagtree.server.catalog.shared_trees import SharedCopies
from jagtree.server.placement import Placement
from jagtree.trees import Store
from jagtree.trees.io.tree_file import read_tree

log = logging.getLogger(__name__)

_RETRY_SECONDS = 300  # the cause may have been the disk or the device, and not the file


class _Failure(NamedTuple):
    stamp: object
    """The file's inode, size and times when it failed. A change allows an early retry."""
    kind: type[JagtreeError]
    message: str
    expires: float


class TreeLoader:
    """Logs and counts each failure once. Names must exist in the store: they become labels."""

    def __init__(
        self, store: Store, placement: Placement, failures: Counter, copies: SharedCopies | None
    ) -> None:
        self._copies = copies
        self._store, self._placement, self._counter = store, placement, failures
        self._failures: dict[tuple[str, str], _Failure] = {}

    def load(self, name: str, version: str) -> Tree:
        """Returns the tree validated, on the device, and with its kernels compiled."""
        stamp = self._stamp(name, version)
        known = self._failures.get((name, version))
        if known and known.stamp == stamp and monotonic() < known.expires:
            raise known.kind(known.message)
        try:
            tree = self._read(name, version)
            self._placement.warm_tree(tree)
            warm_tree_calls(tree)
            tree.info()  # cached, so that no call pays for its scans
        except NotFoundError:
            raise
        except JagtreeError as error:
            self._record((name, version), stamp, error)
            raise
        except Exception:
            log.exception("loading version %s of tree %r failed", version, name)
            fault = JagtreeError(
                f"version {version} of tree {name!r} cannot be loaded; the server's log says why"
            )
            self._record((name, version), stamp, fault)
            raise fault from None
        self._failures.pop((name, version), None)
        return tree

    def report(self, name: str, error: JagtreeError) -> None:
        """Records a failure to read which version is current, unless `load` has recorded it."""
        unexpired = [each for each in self._failures.copy().values() if monotonic() < each.expires]
        if not any(each.message == str(error) for each in unexpired):
            self._record((name, ""), None, error)

    def recovered(self, name: str) -> None:
        self._failures.pop((name, ""), None)

    def _read(self, name: str, version: str) -> Tree:
        if self._copies is None:
            return self._store.load_with(read_tree, name, version)
        return self._copies.load(self._store, name, version)

    def _stamp(self, name: str, version: str) -> object:
        """Changes whenever the file does."""
        try:
            status = self._store.path(name, version).stat()
        except (OSError, NotFoundError):
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def _record(self, key: tuple[str, str], stamp: object, error: JagtreeError) -> None:
        self._failures[key] = _Failure(stamp, type(error), str(error), monotonic() + _RETRY_SECONDS)
        log.error("%s", error)
        self._counter.labels(key[0]).inc()

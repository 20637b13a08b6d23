"""Versions of one tree to swap between, and ways to damage one or to hang its store."""

import os
from contextlib import contextmanager, suppress

import numpy as np

from jagtree.trees import Store, build_by_category

ITEMS = np.arange(256)
FIRST, SECOND, THIRD, FOURTH = (
    build_by_category(ITEMS, ITEMS % kinds, weights=ITEMS + 1) for kinds in (2, 3, 5, 7)
)


def point_at_damaged(store, name, tree, damage):
    """As a careless copy into the store would."""
    staging = Store(store.folder / ".staging")
    staging.publish(name, tree, renumber=True)
    whole = staging.path(name)
    (store.folder / name / whole.name).write_bytes(damage(whole.read_bytes()))
    (draft := store.folder / name / "draft").write_text(tree.version)
    draft.replace(store.folder / name / "current")


def flipped(data):
    return data[:-1000] + bytes([data[-1000] ^ 1]) + data[-999:]


class HangingStore:
    """`path` leads to a store, or for a while to one whose pointers are pipes that nobody fills."""

    def __init__(self, store, folder):
        self._store, self._pipes, self.path = store, folder / "pipes", folder / "link"
        self._lead_to(store.folder)

    def _lead_to(self, target):
        (draft := self.path.with_name("draft")).symlink_to(target)
        draft.replace(self.path)

    @contextmanager
    def hung(self):
        pointers = {name: self._pipes / name / "current" for name in self._store.names()}
        for pointer in pointers.values():
            pointer.parent.mkdir(parents=True, exist_ok=True)
            os.mkfifo(pointer)
        self._lead_to(self._pipes)
        yield
        self._lead_to(self._store.folder)
        for name, pointer in pointers.items():
            with suppress(OSError):  # nobody is reading it
                pipe = os.open(pointer, os.O_WRONLY | os.O_NONBLOCK)
                os.write(pipe, self._store.current(name).encode())
                os.close(pipe)
            pointer.unlink()

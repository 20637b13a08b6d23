"""Versions of one tree to swap between, and a way to damage one."""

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

"""The life of a tree: build or import it, store it, change it, export it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jagtree.core.tree import Tree
from jagtree.trees.store.store import Store

if TYPE_CHECKING:
    from jagtree.trees.build.builders import build_by_category, build_by_kmeans
    from jagtree.trees.build.describe import describe_layers
    from jagtree.trees.edit.changes import insert_items, recluster, remove_items
    from jagtree.trees.edit.diff import diff_trees
    from jagtree.trees.edit.placement import nearest_items
    from jagtree.trees.io.formats.dispatch import export_tree, import_tree
    from jagtree.trees.io.items import read_items

__all__ = [
    "Store",
    "Tree",
    "build_by_category",
    "build_by_kmeans",
    "describe_layers",
    "diff_trees",
    "export_tree",
    "import_tree",
    "insert_items",
    "nearest_items",
    "read_items",
    "recluster",
    "remove_items",
]

# These need Numba and PyArrow, which whoever only opens a store should not wait for.
_LAZY = {
    "build.builders": ("build_by_category", "build_by_kmeans"),
    "build.describe": ("describe_layers",),
    "edit.diff": ("diff_trees",),
    "edit.changes": ("insert_items", "recluster", "remove_items"),
    "io.formats.dispatch": ("export_tree", "import_tree"),
    "io.items": ("read_items",),
    "edit.placement": ("nearest_items",),
}


def __getattr__(name: str) -> Any:
    for module, names in _LAZY.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

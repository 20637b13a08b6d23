"""The life of a tree: build or import it, store it, change it, export it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jagtree.core.tree import Tree
from jagtree.trees.store import Store

if TYPE_CHECKING:
    from jagtree.trees.build import build_by_category, build_by_kmeans
    from jagtree.trees.describe import describe_layers
    from jagtree.trees.diff import diff_trees
    from jagtree.trees.edit import insert_items, recluster, remove_items
    from jagtree.trees.formats import export_tree, import_tree
    from jagtree.trees.items import read_items
    from jagtree.trees.placement import nearest_items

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
    "build": ("build_by_category", "build_by_kmeans"),
    "describe": ("describe_layers",),
    "diff": ("diff_trees",),
    "edit": ("insert_items", "recluster", "remove_items"),
    "formats": ("export_tree", "import_tree"),
    "items": ("read_items",),
    "placement": ("nearest_items",),
}


def __getattr__(name: str) -> Any:
    for module, names in _LAZY.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

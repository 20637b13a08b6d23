"""The life of a tree: build or import it, store it, change it, export it."""

from importlib import import_module
from typing import TYPE_CHECKING

from jagtree.core.tree import Tree
from jagtree.trees.store.history import Release
from jagtree.trees.store.store import Store

__all__ = ["Release", "Store", "Tree"]
__all__ += ["Items", "build_by_category", "build_by_kmeans", "read_items"]
__all__ += ["export_tree", "import_tree"]
__all__ += ["Reclustered", "insert_items", "nearest_items", "recluster", "remove_items"]
__all__ += ["Extremes", "LayerSummary", "TreeDiff", "describe_layers", "diff_trees"]

# Imported on first use (PEP 562): they need Numba and PyArrow, and opening a store does not.
_LAZY = {
    "build.builders": ("build_by_category", "build_by_kmeans"),
    "build.subtrees": ("Extremes", "LayerSummary", "describe_layers"),
    "edit.changes": ("Reclustered", "insert_items", "recluster", "remove_items"),
    "edit.diff": ("TreeDiff", "diff_trees"),
    "edit.placement": ("nearest_items",),
    "io.formats.dispatch": ("export_tree", "import_tree"),
    "io.items": ("Items", "read_items"),
}

if TYPE_CHECKING:
    from jagtree.trees.build.builders import build_by_category, build_by_kmeans
    from jagtree.trees.build.subtrees import Extremes, LayerSummary, describe_layers
    from jagtree.trees.edit.changes import Reclustered, insert_items, recluster, remove_items
    from jagtree.trees.edit.diff import TreeDiff, diff_trees
    from jagtree.trees.edit.placement import nearest_items
    from jagtree.trees.io.formats.dispatch import export_tree, import_tree
    from jagtree.trees.io.items import Items, read_items
else:  # hidden from type checkers, which would otherwise accept a misspelt name

    def __getattr__(name: str) -> object:
        for module, names in _LAZY.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *(name for names in _LAZY.values() for name in names)]

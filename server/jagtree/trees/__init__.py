"""The life of a tree: build or import it, store it, change it, export it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jagtree.core.tree import Tree
from jagtree.trees.store import Store

if TYPE_CHECKING:
    from jagtree.trees.build import build_by_category

__all__ = ["Store", "Tree", "build_by_category"]

# These need Numba and PyArrow, which whoever only opens a store should not wait for.
_LAZY = {"build": ("build_by_category",)}


def __getattr__(name: str) -> Any:
    for module, names in _LAZY.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

"""TDM trees: the data structure, and the checks that every way of making one goes through."""

from jagtree.core.tree.tree import Tree, TreeInfo

__all__ = ["Tree", "TreeInfo"]

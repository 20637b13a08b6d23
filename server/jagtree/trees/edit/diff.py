"""What changed from one tree to another."""

from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from jagtree.core.arrays import Indices, NDArray
from jagtree.core.strings import Strings
from jagtree.core.tree import Tree
from jagtree.core.tree.columns import Column, take
from jagtree.trees.columns import concatenate, factorize, find, unreferenced


class TreeDiff(NamedTuple):
    """The result of `diff_trees`. Each field but the last lists item ids or node ids."""

    added_items: Column
    removed_items: Column
    moved_items: Column
    """Items of both trees whose paths, as node ids, differ."""
    added_nodes: NDArray
    removed_nodes: NDArray
    moved_nodes: NDArray
    """Nodes of both trees whose parents differ."""
    reweighted_items: Column
    changed_attributes: tuple[str, ...]
    """Those that only one tree has, or that differ for an item of both."""


class TreeMatch:
    """Where the items and nodes of a new tree are in an old one: an index, or -1."""

    def __init__(self, old: Tree, new: Tree) -> None:
        self._old, self._new = old, new
        self.old_items = find(new.item_ids, old.item_ids)
        self.old_nodes = find(new.node_ids, old.node_ids)

    @cached_property
    def has_same_parent(self) -> NDArray:
        """For each node of the new tree, whether the old one has it under the same parent id."""
        # The extra entry maps the parent -1 to itself. New nodes map to -2, which matches nothing.
        was = np.append(np.where(self.old_nodes < 0, -2, self.old_nodes), -1)
        same: NDArray = was[self._new.parents] == self._old.parents[self.old_nodes]
        return same & (self.old_nodes >= 0)

    def has_same_leaf(self, items: Indices) -> NDArray:
        """Which of these items of the new tree are in the old one, under the same leaf id."""
        before, leaves = self.old_items[items], self._new.item_leaves[items]
        same: NDArray = self.old_nodes[leaves] == self._old.item_leaves[before]
        return same & (before >= 0)

    def moved_items(self) -> Indices:
        """The items of both trees whose paths differ, as indices into the new one's."""
        new, same_path = self._new, self.has_same_parent.copy()
        for start, end in pairwise(new.layer_offsets):
            same_path[start:end] &= same_path[new.parents[start:end]]
        kept = np.flatnonzero(self.old_items >= 0)
        moved: Indices = kept[~(same_path[new.item_leaves[kept]] & self.has_same_leaf(kept))]
        return moved


def diff_trees(old: Tree, new: Tree) -> TreeDiff:
    """Lists the items and nodes that were added, removed, moved or changed, matched by id."""
    common = TreeMatch(old, new)
    old_items, old_nodes = common.old_items, common.old_nodes
    kept = np.flatnonzero(old_items >= 0)
    removed = np.flatnonzero(unreferenced(old_items, len(old.item_ids)))
    old_leaves, new_leaves = old.item_leaves[old_items[kept]], new.item_leaves[kept]

    def differs(before: Column | None, after: Column | None) -> NDArray:
        if before is None or after is None:
            return np.full(len(kept), before is not after)
        return _differs(take(before, old_leaves), take(after, new_leaves))

    return TreeDiff(
        added_items=take(new.item_ids, np.flatnonzero(old_items < 0)),
        removed_items=take(old.item_ids, removed),
        moved_items=take(new.item_ids, common.moved_items()),
        added_nodes=new.node_ids[old_nodes < 0],
        removed_nodes=old.node_ids[unreferenced(old_nodes, len(old.node_ids))],
        moved_nodes=new.node_ids[(old_nodes >= 0) & ~common.has_same_parent],
        reweighted_items=take(new.item_ids, kept[differs(old.weights, new.weights)]),
        changed_attributes=tuple(
            name
            for name in {**old.attributes, **new.attributes}
            if (name in old.attributes) != (name in new.attributes)
            or differs(old.attributes[name], new.attributes[name]).any()
        ),
    )


def _differs(before: Column, after: Column) -> NDArray:
    if before.dtype != after.dtype or before.shape != after.shape:
        return np.ones(len(before), bool)
    if isinstance(before, Strings) or isinstance(after, Strings):
        before, after = np.split(factorize(concatenate(before, after))[0], 2)
    unequal = (before != after) & ~(np.isnan(before) & np.isnan(after))
    return np.asarray(unequal.any(axis=tuple(range(1, unequal.ndim))))

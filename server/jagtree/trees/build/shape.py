"""The shape of every built tree: the items, split evenly k ways down to single leaves."""

import numpy as np

from jagtree.core.arrays import Indices, NDArray
from jagtree.core.coerce import as_int
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.offsets import offsets_of
from jagtree.core.strings import Strings
from jagtree.core.tree import Tree
from jagtree.core.tree.arrange import MAX_NODES, require_room


class Shape:
    """Every inner layer is full, so the inner nodes form a heap; the last layer holds the items."""

    def __init__(self, items: int, branching: int) -> None:
        if not items:
            raise InvalidArgumentError("the tree has no items")
        self.items = items
        self.branching = as_int("branching", branching, 2, MAX_NODES)
        self.widths = [1]
        """Inner nodes at each depth, the root first."""
        while self.widths[-1] * self.branching < items:
            self.widths.append(self.widths[-1] * self.branching)
        self.inner = sum(self.widths)
        require_room(self.inner + items)

    def bounds(self, width: int) -> Indices:
        """[width + 1]: the range of leaves under each node of a layer with `width` nodes."""
        return np.arange(width + 1) * self.items // width

    def tree(self, item_ids: Indices | Strings, leaf_order: NDArray) -> Tree:
        """`item_ids` ascend, and `leaf_order` indexes them from the first leaf to the last.

        Ids equal positions, so every field can be written directly and nothing needs sorting.
        """
        nodes, upper = self.inner + self.items, self.inner - self.widths[-1]
        positions = np.arange(nodes, dtype=np.int32)
        child_ranges = np.zeros((nodes, 2), np.int32)
        child_ranges[:upper, 1] = self.branching
        child_ranges[upper : self.inner, 1] = np.diff(self.bounds(self.widths[-1]))
        child_ranges[:, 0] = nodes
        child_ranges[: self.inner, 0] = 1 + offsets_of(child_ranges[: self.inner - 1, 1])
        parents = np.full(nodes, -1, np.int32)
        parents[1:] = np.repeat(positions[: self.inner], child_ranges[: self.inner, 1])
        node_items = np.full(nodes, -1, np.int32)
        node_items[self.inner :] = leaf_order
        item_leaves = np.empty(self.items, np.int32)
        item_leaves[leaf_order] = positions[self.inner :]
        return Tree(
            node_ids=positions,
            layer_offsets=offsets_of([*self.widths, self.items])[1:],
            parents=parents,
            child_ranges=child_ranges,
            id_order=positions,
            node_items=node_items,
            item_ids=item_ids,
            item_leaves=item_leaves,
            next_id=nodes,
        )

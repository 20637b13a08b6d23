"""Decides where new items go: beside which item, and then under which parent."""

import numpy as np

from jagtree.core.arrays import Indices, NDArray
from jagtree.core.coerce import as_values
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.hints import ArrayLike
from jagtree.core.offsets import offsets_of
from jagtree.core.tree import Tree
from jagtree.core.tree.columns import Column, as_column, take
from jagtree.core.tree.order import stable_order
from jagtree.kernels.jit import kernel, parallel_for
from jagtree.trees.build.builders import as_embeddings
from jagtree.trees.build.subtrees import Subtrees, accumulate_up
from jagtree.trees.columns import concatenate, factorize
from jagtree.trees.edit.lookup import embeddings_of

_BEAM = 16


def nearest_items(
    tree: Tree, embeddings: ArrayLike, queries: ArrayLike, *, item_ids: ArrayLike | None = None
) -> Column:
    """Finds an item close to each row of `queries`, by beam search over nodes' mean embeddings.

    `embeddings` has a row for each of `tree.item_ids`, or of `item_ids`. Returns item ids.
    """
    subtrees = Subtrees(tree)
    centres = subtrees.means(embeddings_of(tree, embeddings, item_ids))
    points = as_values("queries", queries)
    points = as_column("queries", points, "query", len(points))
    points = as_embeddings("queries", points, np.arange(len(points))).astype(centres.dtype)
    if points.shape[1] != centres.shape[1]:
        raise InvalidArgumentError(
            f"queries has {points.shape[1]} columns; expected {centres.shape[1]}, as in embeddings"
        )
    leaves = np.empty(len(points), np.int64)
    cost = points.size * _BEAM * len(tree.layer_sizes)
    nodes = tree.child_ranges, subtrees.sizes, centres
    parallel_for(_beam_search, len(points), cost, *nodes, points, leaves)
    return take(tree.item_ids, tree.node_items[leaves])


def neighbours_by_value(subtrees: Subtrees, old: Column, new: Column) -> Indices:
    """For each new value, an item that has it, or else the next value up.

    New items of one value are spread evenly over the items that have it.
    """
    codes, values = factorize(concatenate(old, new))
    old_codes, new_codes = codes[: len(old)], codes[len(old) :]
    from_left = stable_order(subtrees.starts[subtrees.tree.item_leaves])
    by_value = from_left[stable_order(old_codes[from_left])]
    present = np.bincount(old_codes, minlength=len(values))
    added = np.bincount(new_codes, minlength=len(values))
    rank = np.argsort(stable_order(new_codes)) - offsets_of(added)[new_codes]
    picked = offsets_of(present)[new_codes] + rank * present[new_codes] // added[new_codes]
    items: Indices = by_value[picked.clip(max=len(old) - 1)]
    return items


def parents_near(subtrees: Subtrees, neighbours: Indices, max_children: int | None) -> Indices:
    """For each neighbour, the position of the closest parent of leaves that still has room."""
    tree = subtrees.tree
    leaf_parents = np.flatnonzero(np.bincount(tree.parents[tree.item_leaves]))
    children = tree.child_ranges[leaf_parents, 1].astype(np.int64)
    if max_children is None:
        average = (children.sum() + len(neighbours)) / len(leaf_parents)
        max_children = max(int(children.max()), int(2 * average))
    own_room = np.zeros(len(tree.parents), np.int64)
    own_room[leaf_parents] = (max_children - children).clip(0)
    room = own_room.copy()
    accumulate_up(tree.parents, room)
    if room[0] < len(neighbours):
        raise InvalidArgumentError(
            f"with max_children={max_children} the tree has room for {room[0]:,} more items, "
            f"not {len(neighbours):,}; raise it, or insert without it and recluster"
        )
    nodes = tree.item_leaves[neighbours].astype(np.int64)
    _assign_parents(tree.parents, tree.child_ranges, subtrees.starts, own_room, room, nodes)
    return nodes


@kernel
def _assign_parents(
    parents: NDArray,
    child_ranges: NDArray,
    starts: NDArray,
    own_room: NDArray,
    room: NDArray,
    nodes: Indices,
) -> None:
    """Replaces each leaf in `nodes` by the nearest parent with a free slot, and takes that slot.

    `own_room` counts a node's free slots, and `room` those in its whole subtree.
    """
    for item in range(len(nodes)):
        node = parents[nodes[item]]
        while not room[node]:
            node = parents[node]
        while not own_room[node]:
            first, closest = child_ranges[node, 0], np.inf
            for child in range(first, first + child_ranges[node, 1]):
                gap = abs(starts[child] - starts[nodes[item]])
                if room[child] and gap < closest:
                    node, closest = child, gap
        nodes[item] = node
        own_room[node] -= 1
        while node >= 0:
            room[node] -= 1
            node = parents[node]


@kernel
def _beam_search(
    start: int,
    stop: int,
    child_ranges: NDArray,
    sizes: NDArray,
    centres: NDArray,
    queries: NDArray,
    leaves: Indices,
) -> None:
    """centres: [nodes, n]; queries: [count, n]. Searches for queries `start` to `stop`."""
    beam, kept = np.empty(_BEAM, np.int64), np.empty(_BEAM + 1, np.int64)
    distances = np.empty(_BEAM + 1, np.float64)
    for query in range(start, stop):
        beam[0], width, best, leaves[query] = 0, 1, np.inf, -1
        while width:
            found = 0
            for node in beam[:width]:
                first = child_ranges[node, 0]
                for child in range(first, first + child_ranges[node, 1]):
                    if not sizes[child]:
                        continue
                    distance = 0.0
                    for i in range(queries.shape[1]):
                        distance += np.float64(centres[child, i] - queries[query, i]) ** 2
                    if child_ranges[child, 1]:
                        at = found  # insertion sort, keeping only the nearest _BEAM
                        while at and distances[at - 1] > distance:
                            kept[at], distances[at] = kept[at - 1], distances[at - 1]
                            at -= 1
                        kept[at], distances[at] = child, distance
                        found = min(found + 1, _BEAM)
                    elif distance < best or leaves[query] < 0:
                        leaves[query], best = child, distance
            width = found
            for at in range(found):
                beam[at] = kept[at]

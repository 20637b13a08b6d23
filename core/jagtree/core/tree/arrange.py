"""Checks a tree's structure and puts its nodes in position order."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jagtree.core.arrays import Indices, NDArray, first_true, require_within
from jagtree.core.coerce import as_int
from jagtree.core.dtypes import INT32_MAX
from jagtree.core.errors import InvalidArgumentError, TooLargeError, short_repr
from jagtree.core.offsets import expand_ranges, offsets_of
from jagtree.core.tree.columns import as_attributes, as_flat, as_item_ids, as_weights, show, take
from jagtree.core.tree.order import sorted_distinct, stable_order

MAX_LAYERS = 255
MAX_NODES = INT32_MAX


def arrange(
    node_ids: object,
    parents: object,
    item_ids: object,
    item_leaves: object,
    weights: object,
    attributes: Mapping[str, object],
    next_id: int | None,
    detached: Sequence[Indices] = (),
) -> dict[str, Any]:
    """A Tree's fields. `detached[l]` lists the nodes of layer `l` that have no known parent."""
    ids = as_flat("node_ids", node_ids)
    require_room(len(ids))
    parents = as_flat("parents", parents, len(ids))
    require_within("parents", parents, -1, len(ids) - 1)
    weights = None if weights is None else as_weights(weights, "node", ids)
    attributes = as_attributes(attributes, "node", len(ids))
    by_id = sorted_distinct("node id", ids)
    order, layer_offsets, child_ranges = _breadth_first(ids, parents, by_id, detached)

    # One slot more, so that a parent of -1 maps to -1.
    position = np.full(len(ids) + 1, -1, np.int32)
    position[order] = np.arange(len(ids), dtype=np.int32)
    lowest, highest = int(ids[by_id[0]]), int(ids[by_id[-1]])
    narrow = lowest >= -INT32_MAX - 1 and highest <= INT32_MAX
    ids = ids[order].astype(np.int32 if narrow else np.int64, copy=False)
    unused = max(highest + 1, 0)
    return {
        "node_ids": ids,
        "layer_offsets": layer_offsets,
        "parents": position[parents[order]],
        "child_ranges": child_ranges,
        "id_order": position[by_id],
        **_item_index(item_ids, item_leaves, position, ids, child_ranges),
        "next_id": unused if next_id is None else as_int("next_id", next_id, unused, 2**63),
        "weights": None if weights is None else weights[order],
        "attributes": {name: take(column, order) for name, column in attributes.items()},
    }


def require_room(nodes: int) -> None:
    if nodes > MAX_NODES:
        raise TooLargeError(f"the tree has {nodes:,} nodes; the limit is {MAX_NODES:,}")


def _breadth_first(
    ids: Indices, parents: Indices, by_id: Indices, detached: Sequence[Indices]
) -> tuple[Indices, Indices, NDArray]:
    is_root = parents < 0
    for nodes in detached:
        is_root[nodes] = False
    roots = np.flatnonzero(is_root)
    if len(roots) != 1:
        raise InvalidArgumentError(
            f"{len(roots)} nodes have no parent ({short_repr(ids[roots[:8]].tolist())}); "
            "expected one, the root"
        )
    by_parent = by_id[stable_order(parents[by_id] + 1)]
    sibling_offsets = offsets_of(np.bincount(parents + 1, minlength=len(ids) + 1))[1:]
    child_ranges = np.zeros((len(ids), 2), np.int32)
    layers, placed = [roots], 1
    while True:
        starts = sibling_offsets[layers[-1]]
        counts = sibling_offsets[layers[-1] + 1] - starts
        ranges = child_ranges[placed - len(counts) : placed]
        ranges[:, 0], ranges[:, 1] = placed + offsets_of(counts)[:-1], counts
        layer = by_parent[expand_ranges(starts, counts)]
        if len(layers) <= len(detached):
            loose = detached[len(layers) - 1]
            layer = np.concatenate([layer, loose[np.argsort(ids[loose])]])
        if not len(layer):
            break
        if len(layers) > MAX_LAYERS:
            raise TooLargeError(f"the tree has more than {MAX_LAYERS} layers, the limit")
        layers.append(layer)
        placed += len(layer)
    order = np.concatenate(layers)
    if placed < len(ids):
        lost = np.setdiff1d(np.arange(len(ids)), order)[0]
        raise InvalidArgumentError(f"node {ids[lost]} is not under the root: its parents cycle")
    return order, offsets_of([len(layer) for layer in layers])[1:], child_ranges


def _item_index(
    item_ids: object,
    item_leaves: object,
    position: NDArray,
    node_ids: NDArray,
    child_ranges: NDArray,
) -> dict[str, Any]:
    items = as_item_ids("item_ids", item_ids)
    if not len(items):
        raise InvalidArgumentError("the tree has no items")
    leaves = as_flat("item_leaves", item_leaves, len(items))
    require_within("item_leaves", leaves, 0, len(node_ids) - 1)
    order = sorted_distinct("item", items)
    items, leaves = take(items, order), position[leaves[order]]
    if (at := first_true((child_ranges[leaves, 1] > 0) | (leaves == 0))) is not None:
        raise InvalidArgumentError(
            f"item {show(items, at)} is at node {node_ids[leaves[at]]}, which is not a leaf"
        )
    node_items = np.full(len(node_ids), -1, np.int32)
    node_items[leaves] = numbers = np.arange(len(items), dtype=np.int32)
    if (at := first_true(node_items[leaves] != numbers)) is not None:
        raise InvalidArgumentError(
            f"items {show(items, at)} and {show(items, node_items[leaves[at]])} share the leaf "
            f"{node_ids[leaves[at]]}; a leaf holds one item"
        )
    return {"item_ids": items, "item_leaves": leaves, "node_items": node_items}

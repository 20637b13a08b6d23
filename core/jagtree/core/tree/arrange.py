"""Checks a tree's structure and puts its nodes in position order."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jagtree.core.arrays import (
    INT32_MAX,
    Host,
    Indices,
    cast,
    dtype_name,
    expand_ranges,
    first_true,
    offsets_of,
    require_within,
    to_host,
)
from jagtree.core.coerce import as_indices, as_int, as_values
from jagtree.core.errors import InvalidArgumentError, TooLargeError, brief
from jagtree.core.strings import Strings

MAX_LAYERS = 255
MAX_NODES = INT32_MAX


def arrange(
    node_ids: Any,
    parents: Any,
    item_ids: Any,
    item_leaves: Any,
    weights: Any,
    attributes: Mapping[str, Any],
    next_id: int | None,
    detached: Sequence[Indices] = (),
) -> dict[str, Any]:
    """A Tree's fields. `detached[l]` lists the nodes of layer `l` that have no known parent."""
    ids = _flat("node_ids", node_ids)
    if len(ids) > MAX_NODES:
        raise TooLargeError(f"the tree has {len(ids):,} nodes; the limit is {MAX_NODES:,}")
    parents = _flat("parents", parents, len(ids))
    require_within("parents", parents, -1, len(ids) - 1)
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
        "weights": None if weights is None else _weights(weights, order, ids),
        "attributes": {name: _attribute(name, attributes[name], order) for name in attributes},
    }


def sorted_distinct(kind: str, ids: Indices | Strings) -> Indices:
    """The order that sorts `ids`, none of which may repeat."""
    keys = np.array(ids.to_bytes(), object) if isinstance(ids, Strings) else ids
    if (keys[1:] > keys[:-1]).all():
        return np.arange(len(keys))
    order = np.argsort(keys)
    ascending = keys[order]
    if (at := first_true(ascending[1:] == ascending[:-1])) is not None:
        first, second = np.flatnonzero(keys == ascending[at : at + 1])[:2]
        raise InvalidArgumentError(
            f"{kind} {_show(ids, first)} appears twice, at positions {first} and {second}"
        )
    return order


def as_item_ids(name: str, item_ids: Any) -> Indices | Strings:
    values = as_values(name, item_ids)
    return values if isinstance(values, Strings) else _flat(name, values)


def _flat(name: str, value: Any, size: int | None = None) -> Indices:
    array = as_indices(name, value)
    if array.ndim != 1 or size not in (None, len(array)):
        raise InvalidArgumentError(f"{name} has shape {array.shape}; expected [{size or 'n'}]")
    return array


def _show(ids: Indices | Strings, at: int) -> str:
    return brief(ids[at]) if isinstance(ids, Strings) else str(ids[at])


def _breadth_first(
    ids: Indices, parents: Indices, by_id: Indices, detached: Sequence[Indices]
) -> tuple[Indices, Indices, Host]:
    is_root = parents < 0
    for nodes in detached:
        is_root[nodes] = False
    roots = np.flatnonzero(is_root)
    if len(roots) != 1:
        raise InvalidArgumentError(
            f"{len(roots)} nodes have no parent ({brief(ids[roots[:8]].tolist())}); "
            "expected one, the root"
        )
    by_parent = by_id[np.argsort(parents[by_id], kind="stable")]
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
    item_ids: Any, item_leaves: Any, position: Host, node_ids: Host, child_ranges: Host
) -> dict[str, Any]:
    items = as_item_ids("item_ids", item_ids)
    if not len(items):
        raise InvalidArgumentError("the tree has no items")
    leaves = _flat("item_leaves", item_leaves, len(items))
    require_within("item_leaves", leaves, 0, len(node_ids) - 1)
    order = sorted_distinct("item", items)
    items, leaves = items[order], position[leaves[order]]
    if (at := first_true((child_ranges[leaves, 1] > 0) | (leaves == 0))) is not None:
        raise InvalidArgumentError(
            f"item {_show(items, at)} is at node {node_ids[leaves[at]]}, which is not a leaf"
        )
    node_items = np.full(len(node_ids), -1, np.int32)
    node_items[leaves] = numbers = np.arange(len(items), dtype=np.int32)
    if (at := first_true(node_items[leaves] != numbers)) is not None:
        raise InvalidArgumentError(
            f"items {_show(items, at)} and {_show(items, node_items[leaves[at]])} share the leaf "
            f"{node_ids[leaves[at]]}; a leaf holds one item"
        )
    return {"item_ids": items, "item_leaves": leaves, "node_items": node_items}


def _attribute(name: str, given: Any, order: Indices) -> Host | Strings:
    if not isinstance(name, str) or not name or not name.isprintable():
        raise InvalidArgumentError(f"an attribute is named {brief(name)}; expected printable text")
    column = as_values(name, given)
    if column.shape[:1] != order.shape or len(column.shape) > 2:
        raise InvalidArgumentError(
            f"{name} has shape {tuple(column.shape)}; expected {len(order)} entries, one per node"
        )
    if dtype_name(column.dtype) == "bfloat16":
        column = cast(column, "float32")
    return to_host(column)[order]


def _weights(given: Any, order: Indices, node_ids: Host) -> Host:
    column = _attribute("weights", given, order)
    if isinstance(column, Strings) or column.ndim != 1:
        raise InvalidArgumentError("weights must be one number per node")
    weights = column.astype(np.float64, copy=False)
    if (at := first_true(~np.isfinite(weights) | (weights < 0))) is not None:
        raise InvalidArgumentError(
            f"node {node_ids[at]} has weight {weights[at]}; expected a finite number, 0 or more"
        )
    return weights

"""Reads the parent links out of Paddle's travel and layer tables."""

from itertools import pairwise
from typing import Any

import numpy as np

from jagtree.core.arrays import Indices, NDArray, first_true, to_host
from jagtree.core.coerce import as_indices, as_int, as_values
from jagtree.core.dtypes import INT64_MAX, dtype_name
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.offsets import check_level
from jagtree.core.tree.arrange import arrange
from jagtree.core.tree.columns import as_item_ids
from jagtree.core.tree.order import sorted_distinct


def read_tables(
    travel: object, layer: object, layer_offsets: object, item_ids: object, padding: int
) -> dict[str, Any]:
    """A Tree's fields; see `Tree.from_tables`."""
    padding = as_int("padding", padding, -INT64_MAX - 1)
    layer = as_indices("layer", layer)
    if layer.ndim == 0 or layer.shape[1:] not in ((), (1,)):
        raise InvalidArgumentError(f"layer has shape {layer.shape}; expected [nodes] or [nodes, 1]")
    layer = layer.reshape(-1)
    offsets = check_level("layer_offsets", layer_offsets, len(layer), "nodes in layer")
    if (at := first_true(offsets[1:] == offsets[:-1])) is not None:
        raise InvalidArgumentError(f"layer {at} has no nodes")
    sorted_distinct("node id", layer)
    if (at := first_true(layer == padding)) is not None:
        raise InvalidArgumentError(
            f"layer[{at}] is {padding}, which is also the padding; "
            "pad with a value that is no node, and pass it as padding="
        )
    travel = _travel_table(travel, len(offsets) - 1)
    items = np.arange(len(travel)) if item_ids is None else as_item_ids("item_ids", item_ids)
    if len(items) != len(travel):
        raise InvalidArgumentError(
            f"item_ids has {len(items)} entries; expected {len(travel)}, one per row of travel"
        )

    ids = np.concatenate([[padding], layer])
    parents = np.full(len(ids), -1)
    reached = np.zeros(len(travel), np.int64)  # each row's node on the last layer seen
    rows = np.arange(len(travel))
    detached = []
    for depth, (start, end) in enumerate(pairwise(offsets + 1)):
        column = np.ascontiguousarray(travel[:, depth])
        rows = _rows_still_walking(column, rows, depth, padding)
        nodes = start + _find(ids[start:end], column, rows, depth)
        parents[nodes] = above = reached[rows]
        if (at := first_true(parents[nodes] != above)) is not None:
            raise InvalidArgumentError(
                f"node {ids[nodes[at]]} has two parents: {ids[above[at]]}, in travel row "
                f"{rows[at]}, and {ids[parents[nodes[at]]]}"
            )
        reached[rows] = nodes
        detached.append(start + np.flatnonzero(parents[start:end] < 0))
    held = np.flatnonzero(reached)
    return arrange(ids, parents, items[held], reached[held], None, {}, None, detached)


def _travel_table(travel: object, layers: int) -> NDArray:
    table = as_values("travel", travel)
    # The table is the largest thing here, so int32 is not widened.
    host = to_host(table) if dtype_name(table.dtype) == "int32" else as_indices("travel", table)
    if host.ndim != 2 or host.shape[1] != layers:
        raise InvalidArgumentError(
            f"travel has shape {host.shape}; expected [items, {layers}], a column per layer"
        )
    return host


def _rows_still_walking(column: NDArray, before: Indices, depth: int, padding: int) -> Indices:
    is_node = column != padding
    rows: Indices = before[is_node[before]]
    if len(rows) != np.count_nonzero(is_node):
        is_node[before] = False
        row = is_node.argmax()
        raise InvalidArgumentError(
            f"travel[{row}, {depth}] is {column[row]}, after padding; padding is only trailing"
        )
    return rows


def _find(layer_ids: Indices, column: NDArray, rows: Indices, depth: int) -> Indices:
    """Where each row's entry is in its layer."""
    wanted = column[rows].astype(np.int64)
    order = np.argsort(layer_ids)
    ascending = layer_ids[order]
    if int(ascending[-1]) - int(ascending[0]) + 1 == len(ascending):
        ranks = wanted - ascending[0]
    else:
        ranks = np.searchsorted(ascending, wanted)
    ranks = ranks.clip(0, len(ascending) - 1)
    if (at := first_true(ascending[ranks] != wanted)) is not None:
        raise InvalidArgumentError(
            f"travel[{rows[at]}, {depth}] is {wanted[at]}; expected a node of layer {depth}"
        )
    found: Indices = order[ranks]
    return found

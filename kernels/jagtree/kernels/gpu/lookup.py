"""From item ids and node ids to positions in a tree."""

from typing import NamedTuple

import triton.language as tl
from torch import Tensor

from jagtree.core.arrays import Device
from jagtree.core.tree import Tree
from jagtree.kernels.gpu.launch import device_function
from jagtree.kernels.gpu.resident import resident


class IdIndex(NamedTuple):
    """The ids that a tree knows, as `find_positions` takes them."""

    known: Tensor | None
    """Ascending. None if they are consecutive, and need no search."""
    positions: Tensor | None
    """Of each. None if that is its rank."""
    lowest: int
    size: int


def item_index(tree: Tree, device: Device) -> IdIndex:
    lowest, size = int(tree.item_ids[0]), len(tree.item_ids)
    has_gaps = int(tree.item_ids[size - 1]) - lowest >= size
    known = resident(tree, "item_ids", device) if has_gaps else None
    return IdIndex(known, resident(tree, "item_leaves", device), lowest, size)


def node_index(tree: Tree, device: Device) -> IdIndex:
    ids, order = tree.node_ids, tree.id_order
    lowest, size = int(ids[order[0]]), len(ids)
    known = resident(tree, "sorted_ids", device) if int(ids[order[-1]]) - lowest >= size else None
    positions = None if tree.ids_in_order else resident(tree, "id_order", device)
    return IdIndex(known, positions, lowest, size)


@device_function
def find_positions(
    ids: tl.tensor,
    known_ptr: tl.tensor,
    positions_ptr: tl.tensor,
    lowest: tl.tensor,
    size: tl.tensor,
) -> tl.tensor:
    # int32 positions, or -1. Whatever the ids are, only ranks below `size` are read.
    wanted = ids.to(tl.int64)
    if known_ptr is None:
        rank = wanted - lowest
        found = (rank >= 0) & (rank < size)
    else:  # binary search, all lanes in lockstep
        rank, span = tl.zeros_like(wanted), tl.cast(size, tl.int64)
        while span > 1:
            half = span >> 1
            rank += tl.where(tl.load(known_ptr + rank + half) <= wanted, half, 0)
            span -= half
        found = tl.load(known_ptr + rank) == wanted
    if ids.dtype == tl.uint64:  # one beyond int64 must not pass for a negative id
        found &= wanted >= 0
    if positions_ptr is None:
        position = tl.where(found, rank, -1).to(tl.int32)
    else:
        position = tl.load(positions_ptr + rank, found, -1)
    return position

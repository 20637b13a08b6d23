"""Finding items in a tree, on the host."""

import numpy as np

from jagtree.core.arrays import Indices, NDArray
from jagtree.core.dtypes import HOST_DTYPES
from jagtree.core.errors import UnknownIdError, short_repr
from jagtree.core.strings import Strings
from jagtree.core.tdm.sampling import Sample, require_kind
from jagtree.core.tree import Tree
from jagtree.kernels.budget import Budget
from jagtree.kernels.jit import inlined, kernel, parallel_for, read_only

_BLOCK = 256


def find_leaves(tree: Tree, call: Sample, budget: Budget) -> tuple[NDArray, NDArray | None]:
    """Each item's leaf, as int32 positions. With `unknown="mask"`, 0 (the root) for no leaf.

    Also how many layers each one's path has, as uint8, or None if all reach the call's last.
    """
    items, known, by_rank, count = call.items, tree.item_ids, tree.item_leaves, len(call.items)
    budget.reserve_workspace(16 * count)
    leaves = np.empty(count, HOST_DTYPES["int32"])
    if not count:
        return leaves, None
    require_kind("items", items, isinstance(known, Strings))
    if isinstance(items, Strings) and isinstance(known, Strings):
        columns = read_only(items.data), items.offsets, read_only(known.data), known.offsets
        highest = parallel_for(
            _find_strings, count, count * 400, leaves, by_rank, *columns, budget=budget
        )
    else:
        highest = parallel_for(
            _find_integers, count, count * 30, leaves, by_rank, items, known, budget=budget
        )
    if (highest_leaf := min(highest)) >= tree.layer_offsets.item(call.columns.layers[-1]):
        return leaves, None
    if not highest_leaf and call.unknown == "error":
        at = int(leaves.argmin())
        item = short_repr(items[at]) if isinstance(items, Strings) else items[at]
        raise UnknownIdError(
            f'items[{at}] is {item}, which is not in the tree; unknown="mask" would mask it'
        )
    return leaves, np.searchsorted(tree.layer_offsets, leaves, side="right").astype(np.uint8)


@kernel
def _find_integers(
    start: int, stop: int, leaves: NDArray, item_leaves: NDArray, items: Indices, known: Indices
) -> int:
    """Gives the leaf that is nearest the root, as `_find_strings` does."""
    count = np.uint64(len(known))
    if np.uint64(known[-1] - known[0]) == count - np.uint64(1):  # consecutive ids need no search
        for i in range(start, stop):
            rank = np.uint64(items[i] - known[0])
            leaves[i] = item_leaves[rank] if rank < count else 0
        return int(leaves[start:stop].min())
    ranks = np.empty(_BLOCK, np.uint64)
    for first in range(start, stop, _BLOCK):
        # A block of items is binary-searched in lockstep, so that cache misses overlap.
        block = items[first : min(first + _BLOCK, stop)]
        ranks[:] = 0
        span = count
        while span > 1:
            half = span >> np.uint64(1)
            for i in range(len(block)):
                ranks[i] += half * np.uint64(known[ranks[i] + half] <= block[i])
            span -= half
        for i in range(len(block)):
            leaves[first + i] = item_leaves[ranks[i]] if known[ranks[i]] == block[i] else 0
    return int(leaves[start:stop].min())


@kernel
def _find_strings(
    start: int,
    stop: int,
    leaves: NDArray,
    item_leaves: NDArray,
    data: NDArray,
    offsets: Indices,
    known_data: NDArray,
    known_offsets: Indices,
) -> int:
    for i in range(start, stop):
        item = data[offsets[i] : offsets[i + 1]]
        low, high, leaves[i] = 0, len(item_leaves), 0
        while low < high:
            middle = (low + high) >> 1
            order = _compare(item, known_data[known_offsets[middle] : known_offsets[middle + 1]])
            if order == 0:
                leaves[i] = item_leaves[middle]
                break
            low, high = (low, middle) if order < 0 else (middle + 1, high)
    return int(leaves[start:stop].min())


@inlined
def _compare(first: NDArray, second: NDArray) -> int:
    for i in range(min(len(first), len(second))):
        if first[i] != second[i]:
            return -1 if first[i] < second[i] else 1
    return len(first) - len(second)

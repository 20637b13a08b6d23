"""Look-ups by node id. They run on the host, whose Context they take."""

from functools import partial

import numpy as np

from jagtree.core.arrays import Indices, NDArray
from jagtree.core.dtypes import dtype_name
from jagtree.core.errors import UnknownIdError
from jagtree.core.offsets import offsets_of
from jagtree.core.strings import Strings
from jagtree.core.tdm.lookups import ChildTable, NodeQuery
from jagtree.core.tree import Tree
from jagtree.core.tree.columns import Column
from jagtree.kernels.context import Context
from jagtree.kernels.jit import inlined, kernel, parallel_for, read_only
from jagtree.kernels.jit.memory import prefetch
from jagtree.kernels.tdm.sampler import require_fit

_MISS_NANOSECONDS = 5
_BLOCK = 256
_AHEAD = np.uint64(64)


def find_nodes(host: Context, tree: Tree, query: NodeQuery) -> NDArray:
    """int32 positions. With `unknown="mask"`, -1 for an id that is no node."""
    ids, run = read_only(query.ids), partial(parallel_for, budget=host.budget)
    positions: NDArray = host.empty(ids.shape, "int32")
    if tree.ids_in_order:
        run(_find_in_order, len(ids), 0, positions, ids, tree.root, len(tree.node_ids))
    else:
        cost = len(ids) * 4 * _MISS_NANOSECONDS
        run(_find_by_search, len(ids), cost, positions, ids, tree.node_ids, tree.id_order)
    if query.unknown == "error" and positions.min(initial=0) < 0:
        at = int(positions.argmin())
        place = ", ".join(map(str, np.unravel_index(at, query.shape or (1,))))
        raise UnknownIdError(
            f'nodes[{place}] is {ids[at]}, which is not in the tree; unknown="mask" would mask it'
        )
    return positions


def child_table(host: Context, tree: Tree, query: NodeQuery) -> ChildTable:
    require_fit(tree, query.dtype)
    positions, run = find_nodes(host, tree, query), partial(parallel_for, budget=host.budget)
    rows, cost = len(positions), len(positions) * _MISS_NANOSECONDS
    firsts, counts = host.empty((2, rows), "int32")
    run(_read_ranges, rows, cost, firsts, counts, positions, tree.child_ranges)
    width = int(counts.max(initial=0))
    nodes = host.empty((rows, width), query.dtype)
    if tree.ids_in_order:
        run(_count_runs, rows, nodes.size, nodes, firsts, counts, tree.root)
    else:
        run(_read_runs, rows, cost + nodes.size, nodes, firsts, counts, tree.node_ids, 0)
    if not width or int(firsts.max()) + width <= tree.first_leaf:
        return ChildTable(nodes, counts, None, None)

    numbers = host.empty(nodes.shape, "int32")
    run(_read_runs, rows, cost + nodes.size, numbers, firsts, counts, tree.node_items, -1)
    is_leaf = np.greater_equal(numbers, 0, out=host.empty(nodes.shape, "bool"))
    if isinstance(tree.item_ids, Strings):
        return ChildTable(nodes, counts, is_leaf, _entries(host, tree.item_ids, numbers.ravel()))
    items, cost = host.empty((nodes.size,), "int64"), nodes.size * _MISS_NANOSECONDS
    run(_read_items, nodes.size, cost, items, numbers.ravel(), tree.item_ids)
    return ChildTable(nodes, counts, is_leaf, items)


def attribute_columns(
    host: Context, tree: Tree, query: NodeQuery, names: tuple[str, ...]
) -> dict[str, Column]:
    """A row for each node: zeros or "" for one that is unknown."""
    positions = find_nodes(host, tree, query)
    return {name: _entries(host, tree.attributes[name], positions) for name in names}


def _entries(host: Context, column: Column, rows: NDArray) -> Column:
    """Zeros, or the empty string, for a row of -1."""
    host.budget.check_cancelled()
    host.budget.reserve_rows(len(rows))
    if not isinstance(column, Strings):
        out: NDArray = host.empty((len(rows), *column.shape[1:]), dtype_name(column.dtype))
        column.take(rows, axis=0, out=out, mode="clip")[rows < 0] = 0
        return out
    host.budget.reserve_bytes(3 * 8 * len(rows))
    starts = column.offsets.take(rows, mode="clip")
    bounds, cost = offsets_of(column.offsets[rows + 1] - starts), len(rows) * 4 * _MISS_NANOSECONDS
    data = host.empty((bounds.item(-1),), "uint8")
    arrays = data, bounds, starts, read_only(column.data)
    parallel_for(_read_strings, len(rows), cost, *arrays, budget=host.budget)
    return Strings.unchecked(data, bounds)


@kernel
def _find_in_order(start: int, stop: int, out: NDArray, ids: Indices, root: int, size: int) -> None:
    """Positions, or -1, where ids count up from the root's. It reads nothing of the tree."""
    wanted, found = ids[start:stop], out[start:stop]
    for i in range(len(wanted)):
        position = np.uint64(wanted[i] - root)
        found[i] = np.int32(position) if position < np.uint64(size) else np.int32(-1)


@kernel
def _find_by_search(
    start: int, stop: int, out: NDArray, ids: Indices, node_ids: NDArray, id_order: NDArray
) -> None:
    """Positions, or -1, by binary search. The number of unused ids bounds the range to search."""
    one, count, lowest = np.uint64(1), np.uint64(len(id_order)), np.int64(node_ids[id_order[0]])
    gaps = np.uint64(node_ids[id_order[-1]] - lowest) - (count - one)
    window = min(gaps, count - one) + one
    ranks = np.empty(_BLOCK, np.uint64)
    for first in range(start, stop, _BLOCK):
        # A block of ids is searched in lockstep, so that cache misses overlap.
        block = ids[first : min(first + _BLOCK, stop)]
        for i in range(len(block)):
            ranks[i] = min(max(np.uint64(block[i] - lowest), gaps) - gaps, count - window)
        span = window
        while span > 1:
            half = span >> one
            for i in range(len(block)):
                ranks[i] += half * np.uint64(node_ids[id_order[ranks[i] + half]] <= block[i])
            span -= half
        for i in range(len(block)):
            out[first + i] = id_order[ranks[i]]
        for i in range(len(block)):
            if node_ids[out[first + i]] != block[i]:
                out[first + i] = -1


@inlined
def _ahead(indices: NDArray, i: int) -> np.uint64:
    """The index to prefetch now, so that many cache misses overlap."""
    return np.uint64(np.uint32(max(indices[min(i + _AHEAD, np.uint64(len(indices) - 1))], 0)))


@kernel
def _read_ranges(
    start: int, stop: int, firsts: NDArray, counts: NDArray, positions: NDArray, ranges: NDArray
) -> None:
    for i in range(np.uint64(start), np.uint64(stop)):
        prefetch(ranges, np.uint64(2) * _ahead(positions, i))
        at = np.uint32(max(positions[i], 0))
        firsts[i] = ranges[at, 0]
        counts[i] = ranges[at, 1] if positions[i] >= 0 else 0


@kernel
def _read_runs(
    start: int, stop: int, out: NDArray, firsts: NDArray, counts: NDArray, column: NDArray, pad: int
) -> None:
    """Row `i` of `out` is `counts[i]` entries of `column` from `firsts[i]` on, then `pad`."""
    for i in range(np.uint64(start), np.uint64(stop)):
        prefetch(column, _ahead(firsts, i))
        for j in range(out.shape[1]):
            out[i, j] = column[np.uint64(firsts[i] + j)] if j < counts[i] else pad


@kernel
def _read_items(start: int, stop: int, out: Indices, numbers: NDArray, item_ids: Indices) -> None:
    """0 for a number of -1, without a branch that would be mispredicted."""
    for i in range(np.uint64(start), np.uint64(stop)):
        prefetch(item_ids, _ahead(numbers, i))
        out[i] = item_ids[np.uint32(max(numbers[i], 0))] * (numbers[i] >= 0)


@kernel
def _count_runs(
    start: int, stop: int, out: NDArray, firsts: NDArray, counts: NDArray, root: int
) -> None:
    """As `_read_runs` on ids that count up from the root's."""
    for i in range(np.uint64(start), np.uint64(stop)):
        for j in range(out.shape[1]):
            out[i, j] = (root + firsts[i] + j) * (j < counts[i])


@kernel
def _read_strings(
    start: int, stop: int, out: NDArray, bounds: Indices, starts: Indices, data: NDArray
) -> None:
    for i in range(start, stop):
        target, source = out[bounds[i] : bounds[i + 1]], data[starts[i] :]
        for j in range(len(target)):
            target[j] = source[j]

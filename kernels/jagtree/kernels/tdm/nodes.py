"""Look-ups by node id. They run on the host, and reserve what they allocate."""

import math

import numpy as np

from jagtree.core import buffers
from jagtree.core.arrays import NDArray
from jagtree.core.dtypes import DType
from jagtree.core.errors import UnknownIdError
from jagtree.core.offsets import offsets_of
from jagtree.core.strings import Strings
from jagtree.core.tdm.lookups import ChildTable, NodeQuery
from jagtree.core.tree import Tree
from jagtree.core.tree.columns import Column
from jagtree.kernels.budget import Budget
from jagtree.kernels.jit import parallel_for, read_only
from jagtree.kernels.tdm import node_kernels as cpu
from jagtree.kernels.tdm.sampler import require_fit

_MISS_NANOSECONDS = 5


def find_nodes(budget: Budget, tree: Tree, query: NodeQuery) -> NDArray:
    """int32 positions. With `unknown="mask"`, -1 for an id that is no node."""
    ids, positions = read_only(query.ids), _empty(budget, query.ids.shape, np.int32)
    if tree.ids_in_order:
        parallel_for(cpu.find_in_order, len(ids), 0, positions, ids, tree.root, len(tree.node_ids))
    else:
        cost = len(ids) * 4 * _MISS_NANOSECONDS
        parallel_for(
            cpu.find_by_search, len(ids), cost, positions, ids, tree.node_ids, tree.id_order
        )
    if query.unknown == "error" and positions.min(initial=0) < 0:
        at = int(positions.argmin())
        place = ", ".join(map(str, np.unravel_index(at, query.shape or (1,))))
        raise UnknownIdError(
            f'nodes[{place}] is {ids[at]}, which is not in the tree; unknown="mask" would mask it'
        )
    return positions


def child_table(budget: Budget, tree: Tree, query: NodeQuery) -> ChildTable:
    require_fit(tree, query.dtype)
    positions = find_nodes(budget, tree, query)
    rows, cost = len(positions), len(positions) * _MISS_NANOSECONDS
    firsts, counts = _empty(budget, (2, rows), np.int32)
    parallel_for(cpu.read_ranges, rows, cost, firsts, counts, positions, tree.child_ranges)
    width = int(counts.max(initial=0))
    nodes = _empty(budget, (rows, width), query.dtype)
    if tree.ids_in_order:
        parallel_for(cpu.count_runs, rows, nodes.size, nodes, firsts, counts, tree.root)
    else:
        parallel_for(
            cpu.read_runs, rows, cost + nodes.size, nodes, firsts, counts, tree.node_ids, 0
        )
    if not width or int(firsts.max()) + width <= tree.first_leaf:
        return ChildTable(nodes, counts, None, None)

    numbers = _empty(budget, nodes.shape, np.int32)
    parallel_for(
        cpu.read_runs, rows, cost + nodes.size, numbers, firsts, counts, tree.node_items, -1
    )
    is_leaf = np.greater_equal(numbers, 0, out=_empty(budget, nodes.shape, bool))
    if isinstance(tree.item_ids, Strings):
        return ChildTable(nodes, counts, is_leaf, _strings(budget, tree.item_ids, numbers.ravel()))
    items = _empty(budget, (nodes.size,), np.int64)
    cost = nodes.size * _MISS_NANOSECONDS
    parallel_for(cpu.read_items, nodes.size, cost, items, numbers.ravel(), tree.item_ids)
    return ChildTable(nodes, counts, is_leaf, items)


def attribute_columns(
    budget: Budget, tree: Tree, query: NodeQuery, names: tuple[str, ...]
) -> dict[str, Column]:
    """A row for each node: zeros or "" for one that is unknown."""
    positions = find_nodes(budget, tree, query)
    return {name: _rows(budget, tree.attributes[name], positions) for name in names}


def _rows(budget: Budget, column: Column, positions: NDArray) -> Column:
    budget.check_cancelled()
    if isinstance(column, Strings):
        return _strings(budget, column, positions)
    out = _empty(budget, (len(positions), *column.shape[1:]), column.dtype)
    column.take(positions, axis=0, out=out, mode="clip")
    out[positions < 0] = 0
    return out


def _strings(budget: Budget, column: Strings, rows: NDArray) -> Strings:
    """The empty string for a row of -1."""
    budget.reserve_bytes(3 * 8 * len(rows))
    starts = column.offsets.take(rows, mode="clip")
    bounds = offsets_of(column.offsets[rows + 1] - starts)
    data = _empty(budget, (int(bounds[-1]),), np.uint8)
    cost = len(rows) * 4 * _MISS_NANOSECONDS
    parallel_for(cpu.read_strings, len(rows), cost, data, bounds, starts, read_only(column.data))
    return Strings.unchecked(data, bounds)


def _empty(budget: Budget, shape: tuple[int, ...], dtype: str | type | DType) -> NDArray:
    budget.reserve_bytes(math.prod(shape) * np.dtype(dtype).itemsize)
    return buffers.empty(shape, np.dtype(dtype))

"""Gives every node a summary of the items under it: the sum, the mean or the mode."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from jagtree.core.arrays import NDArray
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.strings import Strings
from jagtree.core.tree import Tree
from jagtree.core.tree.columns import Column, take
from jagtree.kernels.jit import kernel, parallel_for
from jagtree.trees.columns import coded


class Subtrees:
    """Methods take one entry per item, in the order of `tree.item_ids`, and give one per node."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree

    @cached_property
    def sizes(self) -> NDArray:
        """The number of items under each node."""
        return self.sums(np.ones(len(self.tree.item_ids), np.int32))

    @cached_property
    def starts(self) -> NDArray:
        """Number the leaves from left to right: a node's are the next `sizes` from here."""
        starts = np.zeros_like(self.sizes)
        _lay_out(self.tree.child_ranges, self.sizes, starts)
        return starts

    def annotated(self, weights: NDArray | None, attributes: Mapping[str, Column]) -> Tree:
        if weights is not None and np.isinf((weights := self.sums(weights))[0]):
            raise InvalidArgumentError("the weights add up to infinity; scale them down")
        columns = {name: self.summary(column) for name, column in attributes.items()}
        return replace(self.tree, weights=weights, attributes=columns)

    def summary(self, column: Column) -> Column:
        """Floats are quantities, and have a mean. Anything else is a category, and has a mode."""
        if not isinstance(column, Strings):
            if column.dtype.kind == "f":
                return self.means(column)
            if column.ndim == 2:
                return np.column_stack([np.asarray(self.modes(each)) for each in column.T])
        return self.modes(column)

    def sums(self, values: NDArray) -> NDArray:
        totals = np.zeros(len(self.tree.parents), values.dtype)
        totals[self.tree.item_leaves] = values
        add_up(self.tree.parents, totals)
        return totals

    def means(self, values: NDArray, nodes: int | None = None) -> NDArray:
        """An item with a NaN is left out. `nodes` stops short of leaves that are not wanted."""
        tree, exact = self.tree, np.promote_types(values.dtype, np.float32)
        rows = np.ascontiguousarray(values.reshape(len(values), -1), exact)
        counts = self.sums(np.asarray(~np.isnan(rows).any(axis=1), np.int32))
        means = np.empty((nodes or len(counts), rows.shape[1]), exact)
        _average(tree.child_ranges, tree.node_items, counts, rows, means)
        return means.reshape(-1, *values.shape[1:]).astype(values.dtype, copy=False)

    def modes(self, column: Column) -> Column:
        """A tie goes to the lowest value."""
        codes, values = coded(column)
        in_row = np.empty_like(codes)
        in_row[self.starts[self.tree.item_leaves]] = codes
        modes = np.zeros_like(self.sizes)
        for start, end in pairwise([0, *self.tree.layer_offsets]):
            layer = (each[start:end] for each in (self.starts, self.sizes, modes))
            parallel_for(_commonest, int(end - start), 3 * len(codes), in_row, len(values), *layer)
        return take(values, modes)


@kernel
def add_up(parents: NDArray, totals: NDArray) -> None:
    """Adds each node's total to its parent's, from the bottom up."""
    for node in range(len(parents) - 1, 0, -1):
        if parents[node] >= 0:
            totals[parents[node]] += totals[node]


@kernel
def _lay_out(child_ranges: NDArray, sizes: NDArray, starts: NDArray) -> None:
    for node in range(len(sizes)):
        first, at = child_ranges[node, 0], starts[node]
        for child in range(first, first + child_ranges[node, 1]):
            starts[child] = at
            at += sizes[child]


@kernel
def _average(
    child_ranges: NDArray, node_items: NDArray, counts: NDArray, rows: NDArray, means: NDArray
) -> None:
    """rows: [items, n]; means: [nodes, n]. `counts` weighs each child."""
    total = np.empty(means.shape[1], np.float64)
    for node in range(len(means) - 1, -1, -1):
        if node_items[node] >= 0:
            for i in range(len(total)):
                means[node, i] = rows[node_items[node], i]
            continue
        total[:] = 0 if counts[node] else np.nan
        first = child_ranges[node, 0]
        for child in range(first, first + child_ranges[node, 1]):
            if counts[child]:
                item, share = node_items[child], counts[child] / counts[node]
                for i in range(len(total)):
                    total[i] += share * (means[child, i] if item < 0 else rows[item, i])
        for i in range(len(total)):
            means[node, i] = total[i]


@kernel
def _commonest(
    start: int,
    stop: int,
    codes: NDArray,
    distinct: int,
    starts: NDArray,
    sizes: NDArray,
    modes: NDArray,
) -> None:
    """One call owns some nodes of a layer. codes: [items], from the left leaf to the right."""
    tally = np.zeros(distinct, np.int32)
    for node in range(start, stop):
        span = range(starts[node], starts[node] + sizes[node])
        for leaf in span:
            tally[codes[leaf]] += 1
        most = 0
        for leaf in span:
            code = codes[leaf]
            if tally[code] > most or (tally[code] == most and code < modes[node]):
                most, modes[node] = tally[code], code
            tally[code] = 0

"""Summaries of the items under each node: their count, sum, mean or mode."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from jagtree.core.arrays import Indices, NDArray
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.strings import Strings
from jagtree.core.tree import Tree
from jagtree.core.tree.columns import Column, take
from jagtree.kernels.jit import kernel, parallel_for
from jagtree.trees.columns import factorize


class Extremes(NamedTuple):
    """The lowest and the highest of some counts."""

    least: int
    most: int


class LayerSummary(NamedTuple):
    """The size and balance of one layer of a tree."""

    nodes: int
    leaves: int
    items: Extremes
    """Items under one node. The closer the two are, the better the balance."""
    children: Extremes
    """Children of one node."""


def describe_layers(tree: Tree) -> list[LayerSummary]:
    """Summarises each layer, from the root's children down."""
    sizes = Subtrees(tree).sizes
    return [
        LayerSummary(
            nodes=end - start,
            leaves=int(np.count_nonzero(tree.node_items[start:end] >= 0)),
            items=_extremes(sizes[start:end]),
            children=_extremes(tree.child_ranges[start:end, 1]),
        )
        for start, end in pairwise(tree.layer_offsets.tolist())
    ]


def _extremes(counts: NDArray) -> Extremes:
    return Extremes(int(counts.min()), int(counts.max()))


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
        """The rank of each node's first leaf, counting leaves from left to right."""
        starts = np.zeros_like(self.sizes)
        _fill_starts(self.tree.child_ranges, self.sizes, starts)
        return starts

    def annotated(
        self, weights: NDArray | None, attributes: Mapping[str, Column], order: Indices
    ) -> Tree:
        """The tree with summaries of these columns, which `order` sorts by item id."""
        if weights is not None and np.isinf((weights := self.sums(weights[order]))[0]):
            raise InvalidArgumentError("the weights add up to infinity; scale them down")
        columns = {name: self.summary(take(column, order)) for name, column in attributes.items()}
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
        accumulate_up(self.tree.parents, totals)
        return totals

    def means(self, values: NDArray, nodes: int | None = None) -> NDArray:
        """Leaves out items with a NaN. `nodes` limits the result to the first so many nodes."""
        tree, exact = self.tree, np.promote_types(values.dtype, np.float32)
        rows = np.ascontiguousarray(values.reshape(len(values), -1), exact)
        counts = self.sums(np.asarray(~np.isnan(rows).any(axis=1), np.int32))
        means = np.empty((nodes or len(counts), rows.shape[1]), exact)
        _fill_means(tree.child_ranges, tree.node_items, counts, rows, means)
        return means.reshape(-1, *values.shape[1:]).astype(values.dtype, copy=False)

    def modes(self, column: Column) -> Column:
        """A tie goes to the lowest value."""
        codes, values = factorize(column)
        by_leaf = np.empty_like(codes)
        by_leaf[self.starts[self.tree.item_leaves]] = codes
        modes = np.zeros_like(self.sizes)
        for start, end in pairwise([0, *self.tree.layer_offsets]):
            layer = (each[start:end] for each in (self.starts, self.sizes, modes))
            parallel_for(
                _fill_modes, int(end - start), 3 * len(codes), by_leaf, len(values), *layer
            )
        return take(values, modes)


@kernel
def accumulate_up(parents: NDArray, totals: NDArray) -> None:
    """Adds each node's total to its parent's, from the bottom up."""
    for node in range(len(parents) - 1, 0, -1):
        if parents[node] >= 0:
            totals[parents[node]] += totals[node]


@kernel
def _fill_starts(child_ranges: NDArray, sizes: NDArray, starts: NDArray) -> None:
    for node in range(len(sizes)):
        first, at = child_ranges[node, 0], starts[node]
        for child in range(first, first + child_ranges[node, 1]):
            starts[child] = at
            at += sizes[child]


@kernel
def _fill_means(
    child_ranges: NDArray, node_items: NDArray, counts: NDArray, rows: NDArray, means: NDArray
) -> None:
    """rows: [items, n]; means: [nodes, n]. A mean is that of the children, weighted by `counts`."""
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
def _fill_modes(
    start: int,
    stop: int,
    codes: NDArray,
    distinct: int,
    starts: NDArray,
    sizes: NDArray,
    modes: NDArray,
) -> None:
    """Counts codes for nodes `start` to `stop` of a layer. codes: [items], in leaf order."""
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

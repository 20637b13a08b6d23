"""Builds balanced trees: dense node ids from 1 under a root of 0, every leaf on the last layer."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jagtree.core.arrays import NDArray
from jagtree.core.coerce import as_int
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.strings import Strings
from jagtree.core.tree import Tree
from jagtree.core.tree.columns import (
    Column,
    as_attributes,
    as_column,
    as_item_ids,
    as_weights,
    show,
    take,
)
from jagtree.core.tree.order import sorted_distinct, stable_order
from jagtree.trees.build.kmeans import cluster
from jagtree.trees.build.progress import progress_bar
from jagtree.trees.build.shape import Shape
from jagtree.trees.build.subtrees import Subtrees
from jagtree.trees.columns import coded


def build_by_category(
    item_ids: Any,
    categories: Any,
    *,
    branching: int = 2,
    weights: Any = None,
    attributes: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> Tree:
    """Sorts the items by category and then by id, and splits them evenly, `branching` ways.

    `categories` has a number or a string per item, or maps names to such columns, broadest first.
    `weights` and each attribute have an entry per item. An inner node gets the sum of its items'
    weights, the mean of their float attributes and the mode of the others.
    """
    levels = categories if isinstance(categories, Mapping) else {"categories": categories}
    with progress_bar("Building", len(levels) + 2, progress) as advance:
        items = _Items(item_ids, branching, weights, attributes)
        row = np.arange(len(items.ids))
        advance()
        for name, given in reversed(list(levels.items())):
            column = as_column(name, given, "item", len(row))
            if len(column.shape) != 1:
                raise InvalidArgumentError(f"{name} has shape {column.shape}; expected [items]")
            row = row[stable_order(coded(column).codes[items.order[row]])]
            advance()
        return items.tree(row)


def build_by_kmeans(
    item_ids: Any,
    embeddings: Any,
    *,
    branching: int = 2,
    seed: int = 0,
    weights: Any = None,
    attributes: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> Tree:
    """Splits the items into `branching` clusters of equal size, and each of those again.

    `embeddings` is [items, n]. The same items and seed give the same tree, in any order and on any
    number of threads. `weights` and `attributes` are as in `build_by_category`.
    """
    seed = as_int("seed", seed, 0, 2**64 - 1)
    items = _Items(item_ids, branching, weights, attributes)
    points = as_embeddings("embeddings", embeddings, items.given_ids)
    with progress_bar("Clustering", len(items.shape.widths), progress) as advance:
        return items.tree(cluster(points, items.order, items.shape, seed, advance))


def as_embeddings(name: str, given: Any, item_ids: Column) -> NDArray:
    """Finite floats of shape [items, n]."""
    points = as_column(name, given, "item", len(item_ids))
    if isinstance(points, Strings) or points.ndim != 2:
        raise InvalidArgumentError(
            f"{name} is {points.dtype} of shape {points.shape}; expected [items, n] numbers"
        )
    if not np.isfinite([points.min(initial=0), points.max(initial=0)]).all():
        row, at = np.unravel_index(np.isfinite(points).argmin(), points.shape)
        raise InvalidArgumentError(
            f"{name}[{row}, {at}], of item {show(item_ids, int(row))}, is {points[row, at]}; "
            "expected a finite number"
        )
    return points.astype(np.promote_types(points.dtype, np.float32), copy=False)


class _Items:
    """A builder's arguments, checked and sorted by id, so that their order changes nothing."""

    def __init__(
        self, item_ids: Any, branching: int, weights: Any, attributes: Mapping[str, Any] | None
    ) -> None:
        self.given_ids = ids = as_item_ids("item_ids", item_ids)
        self.shape = Shape(len(ids), branching)
        self.order = order = sorted_distinct("item", ids)
        self.ids = take(ids, order)
        self._weights = None if weights is None else as_weights(weights, "item", ids)[order]
        columns = as_attributes(attributes, "item", len(ids))
        self._attributes = {name: take(column, order) for name, column in columns.items()}

    def tree(self, row: NDArray) -> Tree:
        return Subtrees(self.shape.tree(self.ids, row)).annotated(self._weights, self._attributes)

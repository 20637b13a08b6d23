"""Builds balanced trees: dense node ids from 1 under a root of 0, every leaf on the last layer."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np
from rich.console import Console
from rich.progress import Progress

from jagtree.core.arrays import NDArray
from jagtree.core.coerce import as_int
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.hints import ArrayLike
from jagtree.core.strings import Strings
from jagtree.core.tree import Tree, columns
from jagtree.core.tree.columns import Column, as_column, show, take
from jagtree.core.tree.order import sorted_distinct, stable_order
from jagtree.trees.build.kmeans import cluster
from jagtree.trees.build.shape import Shape
from jagtree.trees.build.subtrees import Subtrees
from jagtree.trees.columns import factorize


def build_by_category(
    item_ids: ArrayLike,
    categories: ArrayLike | Mapping[str, ArrayLike],
    *,
    branching: int = 2,
    weights: ArrayLike | None = None,
    attributes: Mapping[str, ArrayLike] | None = None,
    progress: bool = False,
) -> Tree:
    """Builds a tree by sorting the items by category, then id, and splitting `branching` ways.

    `categories` has a number or a string per item, or maps names to such columns, broadest first.
    `weights` and each attribute have an entry per item. An inner node gets the sum of its items'
    weights, the mean of their float attributes and the mode of the others.
    """
    levels = categories if isinstance(categories, Mapping) else {"categories": categories}
    with _progress_bar("Building", len(levels) + 2, progress) as advance:
        items = _BuildInput(item_ids, branching, weights, attributes)
        leaf_order = np.arange(len(items.order))
        advance()
        for name, given in reversed(list(levels.items())):
            column = as_column(name, given, "item", len(leaf_order))
            if len(column.shape) != 1:
                raise InvalidArgumentError(f"{name} has shape {column.shape}; expected [items]")
            codes, _ = factorize(column)
            leaf_order = leaf_order[stable_order(codes[items.order[leaf_order]])]
            advance()
        return items.tree(leaf_order)


def build_by_kmeans(
    item_ids: ArrayLike,
    embeddings: ArrayLike,
    *,
    branching: int = 2,
    seed: int = 0,
    weights: ArrayLike | None = None,
    attributes: Mapping[str, ArrayLike] | None = None,
    progress: bool = False,
) -> Tree:
    """Builds a tree by recursive k-means, into `branching` clusters of equal size at each node.

    `embeddings` is [items, n]. The same items and seed give the same tree, in any order and on any
    number of threads. `weights` and `attributes` are as in `build_by_category`.
    """
    seed = as_int("seed", seed, 0, 2**64 - 1)
    items = _BuildInput(item_ids, branching, weights, attributes)
    points = as_embeddings("embeddings", embeddings, items.ids)
    with _progress_bar("Clustering", len(items.shape.widths), progress) as advance:
        return items.tree(cluster(points, items.order, items.shape, seed, advance))


def as_embeddings(name: str, given: ArrayLike, item_ids: Column) -> NDArray:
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


class _BuildInput:
    """A builder's arguments, checked. `order` sorts them by id, so their own order is ignored."""

    def __init__(
        self,
        item_ids: ArrayLike,
        branching: int,
        weights: ArrayLike | None,
        attributes: Mapping[str, ArrayLike] | None,
    ) -> None:
        self.ids = ids = columns.as_item_ids("item_ids", item_ids)
        self.shape = Shape(len(ids), branching)
        self.order = sorted_distinct("item", ids)
        self._weights = None if weights is None else columns.as_weights(weights, "item", ids)
        self._attributes = columns.as_attributes(attributes, "item", len(ids))

    def tree(self, leaf_order: NDArray) -> Tree:
        bare = self.shape.tree(take(self.ids, self.order), leaf_order)
        return Subtrees(bare).annotated(self._weights, self._attributes, self.order)


@contextmanager
def _progress_bar(description: str, steps: int, shown: bool) -> Iterator[Callable[[], None]]:
    """Draws on standard error. Yields the function that counts one step."""
    if not shown:
        yield lambda: None
        return
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(description, total=steps)
        yield lambda: progress.advance(task)

"""Finds a caller's items in a tree."""

from typing import Any

import numpy as np

from jagtree.core.arrays import Indices, NDArray, first_true
from jagtree.core.errors import InvalidArgumentError, UnknownIdError
from jagtree.core.strings import Strings
from jagtree.core.tree import Tree
from jagtree.core.tree.columns import Column, as_item_ids, show
from jagtree.core.tree.order import sorted_distinct
from jagtree.trees.build.builders import as_embeddings
from jagtree.trees.columns import find


def like_items(tree: Tree, name: str, ids: Column) -> Column:
    """Refuses integers for a tree of strings, and the reverse."""
    if not len(ids):
        return tree.item_ids[:0]
    if isinstance(ids, Strings) != isinstance(tree.item_ids, Strings):
        kind = "integers" if isinstance(ids, Strings) else "strings"
        raise InvalidArgumentError(f"{name}[0] is {show(ids, 0)}; the tree's items are {kind}")
    return ids


def item_numbers(tree: Tree, name: str, item_ids: Any, size: int | None = None) -> Indices:
    """Indices into `tree.item_ids`."""
    ids = like_items(tree, name, as_item_ids(name, item_ids))
    if size not in (None, len(ids)):
        raise InvalidArgumentError(f"{name} has {len(ids)} entries; expected {size}, one per item")
    numbers = find(ids, tree.item_ids)
    if (at := first_true(numbers < 0)) is not None:
        raise UnknownIdError(f"{name}[{at}] is {show(ids, at)}, which is not an item of the tree")
    return numbers


def embeddings_of(tree: Tree, embeddings: Any, item_ids: Any) -> NDArray:
    """A row for each of the tree's items, out of rows for `item_ids`, if those are given."""
    if item_ids is None:
        return as_embeddings("embeddings", embeddings, tree.item_ids)
    ids = like_items(tree, "item_ids", as_item_ids("item_ids", item_ids))
    sorted_distinct("item", ids)
    rows = find(tree.item_ids, ids)
    if (at := first_true(rows < 0)) is not None:
        raise InvalidArgumentError(
            f"item {show(tree.item_ids, at)} has no embedding ({np.count_nonzero(rows < 0):,} "
            "of the tree's items have none)"
        )
    points: NDArray = as_embeddings("embeddings", embeddings, ids)[rows]
    return points

"""Finds a caller's items in a tree."""

import numpy as np

from jagtree.core.arrays import Indices, NDArray, first_true
from jagtree.core.errors import InvalidArgumentError, UnknownIdError
from jagtree.core.hints import ArrayLike
from jagtree.core.strings import Strings
from jagtree.core.tree import Tree
from jagtree.core.tree.columns import Column, as_item_ids, show, take
from jagtree.core.tree.order import sorted_distinct
from jagtree.trees.build.builders import as_embeddings
from jagtree.trees.columns import find


def as_ids_for(tree: Tree, name: str, item_ids: ArrayLike) -> Column:
    """Item ids of the tree's type. Refuses integers for a tree of strings, and the reverse."""
    ids = as_item_ids(name, item_ids)
    if not len(ids):
        return tree.item_ids[:0]
    if isinstance(ids, Strings) != isinstance(tree.item_ids, Strings):
        kind = "integers" if isinstance(ids, Strings) else "strings"
        raise InvalidArgumentError(f"{name}[0] is {show(ids, 0)}; the tree's items are {kind}")
    return ids


def find_items(tree: Tree, name: str, item_ids: ArrayLike, size: int | None = None) -> Indices:
    """Indices into `tree.item_ids`. Refuses an id that is not there."""
    ids = as_ids_for(tree, name, item_ids)
    if size not in (None, len(ids)):
        raise InvalidArgumentError(f"{name} has {len(ids)} entries; expected {size}, one per item")
    indices = find(ids, tree.item_ids)
    if (at := first_true(indices < 0)) is not None:
        raise UnknownIdError(f"{name}[{at}] is {show(ids, at)}, which is not an item of the tree")
    return indices


def embeddings_of(tree: Tree, embeddings: ArrayLike, item_ids: ArrayLike | None) -> NDArray:
    """Embeddings in the order of `tree.item_ids`. `item_ids`, if given, labels the input rows."""
    if item_ids is None:
        return as_embeddings("embeddings", embeddings, tree.item_ids)
    ids = as_ids_for(tree, "item_ids", item_ids)
    sorted_distinct("item", ids)
    rows = find(tree.item_ids, ids)
    if (at := first_true(rows < 0)) is not None:
        raise InvalidArgumentError(
            f"item {show(tree.item_ids, at)} has no embedding ({np.count_nonzero(rows < 0):,} "
            "of the tree's items have none)"
        )
    return take(as_embeddings("embeddings", embeddings, ids), rows)

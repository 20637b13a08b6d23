"""Changes a tree without disturbing the embedding table that its node ids index.

A node that survives keeps its id, and a new one gets an id that neither the tree nor its store has
ever used. Inner nodes' weights and attributes are worked out afresh from the items.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jagtree.core.arrays import Indices, NDArray, first_true
from jagtree.core.coerce import as_converted, as_int
from jagtree.core.dtypes import INT64_MAX, dtype_name
from jagtree.core.errors import InvalidArgumentError, TooLargeError, short_repr
from jagtree.core.hints import ArrayLike
from jagtree.core.strings import Strings
from jagtree.core.tree import Tree
from jagtree.core.tree.columns import Column, as_attributes, as_weights, show, take
from jagtree.core.tree.order import sorted_distinct
from jagtree.trees.build.builders import build_by_kmeans
from jagtree.trees.build.subtrees import Subtrees
from jagtree.trees.columns import SOURCE_ID, concatenate, find
from jagtree.trees.edit.lookup import as_ids_for, embeddings_of, find_items
from jagtree.trees.edit.placement import neighbours_by_value, parents_near


class Reclustered(NamedTuple):
    """The result of `recluster`. Before training on `tree`, set `table[reset_ids] = embeddings`."""

    tree: Tree
    reset_ids: Indices
    """The inner nodes below the root, whose ids now stand for other items."""
    embeddings: NDArray
    """[len(reset_ids), n]: the mean of each one's items."""


class ItemColumns(NamedTuple):
    """Item ids, with a weight and attributes for each."""

    ids: Column
    weights: NDArray | None
    attributes: dict[str, Column]

    @classmethod
    def of(cls, tree: Tree, indices: NDArray) -> "ItemColumns":
        leaves = tree.item_leaves[indices]
        return cls(
            take(tree.item_ids, indices),
            None if tree.weights is None else tree.weights[leaves],
            {name: take(column, leaves) for name, column in item_attributes(tree).items()},
        )


def remove_items(tree: Tree, item_ids: ArrayLike) -> Tree:
    """Returns a tree without these items, or the nodes that they leave empty. Other ids stay."""
    stays = np.ones(len(tree.item_ids), np.int32)
    stays[find_items(tree, "item_ids", item_ids)] = 0
    if not stays.any():
        raise InvalidArgumentError(f"that removes all {len(stays):,} items; a tree needs one")
    survives = Subtrees(tree).sums(stays) > 0
    position = np.cumsum(survives) - 1
    parents = position[tree.parents[survives]]
    parents[0] = -1
    indices = np.flatnonzero(stays)
    leaves = position[tree.item_leaves[indices]]
    return _rebuilt(tree, tree.node_ids[survives], parents, leaves, ItemColumns.of(tree, indices))


def insert_items(
    tree: Tree,
    item_ids: ArrayLike,
    *,
    near: ArrayLike | None = None,
    by: str | None = None,
    weights: ArrayLike | None = None,
    attributes: Mapping[str, ArrayLike] | None = None,
    max_children: int | None = None,
) -> Tree:
    """Returns a tree with a new leaf for each item. No path changes, and no layer is added.

    An item goes beside the item that `near` names for it (see `nearest_items`), or among the items
    with its value of the attribute `by`; with neither, the items are spread over the tree. Where a
    parent has `max_children` already, the closest one with room takes the item. The default is the
    most that any has now, or twice the average if that is more.

    `weights` and `attributes` must be those that the tree has.
    """
    new = _new_items(tree, item_ids, weights, attributes)
    if not (count := len(new.ids)):
        return tree
    if tree.parents[1:].min() < 0:
        tree = remove_items(tree, [])  # drops imported nodes that are on no path
    old, subtrees = ItemColumns.of(tree, np.arange(len(tree.item_ids))), Subtrees(tree)
    order = sorted_distinct("item", new.ids)  # so that the order of the items changes nothing
    if near is not None and by is not None:
        raise InvalidArgumentError("near and by both say where the items go; give one of them")
    if near is not None:
        neighbours = find_items(tree, "near", near, count)[order]
    elif by is None:
        alike = np.zeros(len(old.ids), int), np.zeros(count, int)
        neighbours = neighbours_by_value(subtrees, *alike)
    elif by in old.attributes and len(old.attributes[by].shape) == 1:
        values = take(new.attributes[by], order)
        neighbours = neighbours_by_value(subtrees, old.attributes[by], values)
    else:
        raise InvalidArgumentError(
            f"by is {short_repr(by)}; expected an attribute with one value per item, "
            f"out of {short_repr(list(old.attributes), 200)}"
        )
    limit = None if max_children is None else as_int("max_children", max_children, 1, 2**31)
    parents = np.concatenate([tree.parents, parents_near(subtrees, neighbours, limit)])
    leaves = np.concatenate([tree.item_leaves, len(tree.parents) + np.argsort(order)])
    items = ItemColumns(
        concatenate(old.ids, new.ids),
        None if old.weights is None else np.concatenate([old.weights, new.weights]),
        {name: concatenate(each, new.attributes[name]) for name, each in old.attributes.items()},
    )
    node_ids = np.concatenate([tree.node_ids, _fresh_ids(tree, count)])
    return _rebuilt(tree, node_ids, parents, leaves, items)


def recluster(
    tree: Tree,
    embeddings: ArrayLike,
    *,
    item_ids: ArrayLike | None = None,
    branching: int | None = None,
    seed: int = 0,
    progress: bool = False,
) -> Reclustered:
    """Builds the tree again by k-means. Leaves keep their ids, and inner ids are used again.

    `embeddings` has a row for each of `tree.item_ids`, or of `item_ids`, which may hold more items
    than the tree. `branching` is by default the most children that a node above the leaves has.
    """
    points = embeddings_of(tree, embeddings, item_ids)
    if branching is None:
        above = tree.parents[tree.node_items < 0].clip(0)
        branching = max(int(tree.child_ranges[above, 1].max()), 2) if len(above) > 1 else 2
    indices = np.arange(len(points))
    shape = build_by_kmeans(indices, points, branching=branching, seed=seed, progress=progress)
    inner = len(shape.parents) - len(points)
    reused = tree.node_ids[tree.node_items < 0][:inner]
    leaf_ids = tree.node_ids[tree.item_leaves][shape.node_items[inner:]]
    node_ids = np.concatenate([reused, _fresh_ids(tree, inner - len(reused)), leaf_ids])
    return Reclustered(
        _rebuilt(tree, node_ids, shape.parents, shape.item_leaves, ItemColumns.of(tree, indices)),
        node_ids[1:inner],
        Subtrees(shape).means(points, inner)[1:],
    )


def item_attributes(tree: Tree) -> dict[str, Column]:
    """The attributes that a new item must have."""
    return {name: column for name, column in tree.attributes.items() if name != SOURCE_ID}


def _fresh_ids(tree: Tree, count: int) -> Indices:
    if (first := tree.first_unused_id) + count > INT64_MAX + 1:
        raise TooLargeError(f"the tree's node ids reach {first - 1}; {count} more do not fit")
    return np.arange(count) + min(first, INT64_MAX)


def _rebuilt(
    old: Tree, node_ids: NDArray, parents: NDArray, leaves: NDArray, items: ItemColumns
) -> Tree:
    next_id = max(old.first_unused_id, int(node_ids.max()) + 1)
    tree = Tree.from_parents(node_ids, parents, items.ids, leaves, next_id=next_id)
    order = sorted_distinct("item", items.ids)
    tree = Subtrees(tree).annotated(items.weights, items.attributes, order)
    if SOURCE_ID not in old.attributes:
        return tree
    # SOURCE_ID belongs to nodes, not items, so it is copied by node id. New nodes get a blank.
    names = old.attributes[SOURCE_ID]
    blank = Strings.from_list([""]) if isinstance(names, Strings) else np.zeros_like(names[:1])
    names = take(concatenate(names, blank), find(tree.node_ids, old.node_ids))
    columns = {**tree.attributes, SOURCE_ID: names}
    return replace(tree, attributes={name: columns[name] for name in old.attributes})


def _new_items(
    tree: Tree,
    item_ids: ArrayLike,
    weights: ArrayLike | None,
    attributes: Mapping[str, ArrayLike] | None,
) -> ItemColumns:
    ids = as_ids_for(tree, "item_ids", item_ids)
    if not len(ids):
        return ItemColumns(ids, None, {})
    if (at := first_true(find(ids, tree.item_ids) >= 0)) is not None:
        raise InvalidArgumentError(f"item {show(ids, at)} is in the tree already")
    if (weights is None) != (tree.weights is None):
        has = "has weights, so the new items need" if weights is None else "has no weights; omit"
        raise InvalidArgumentError(f"the tree {has} them")
    columns = as_attributes(attributes, "item", len(ids))
    expected = list(item_attributes(tree))
    if set(columns) != set(expected):
        raise InvalidArgumentError(
            f"the new items have the attributes {short_repr(list(columns), 200)}; "
            f"expected the tree's, {short_repr(expected, 200)}"
        )
    return ItemColumns(
        ids,
        None if weights is None else as_weights(weights, "item", ids),
        {name: _as_dtype_of(name, columns[name], tree.attributes[name]) for name in expected},
    )


def _as_dtype_of(name: str, given: Column, held: Column) -> Column:
    """New values in the type that the tree holds. Floats may round; nothing else may change."""
    if isinstance(given, Strings) and isinstance(held, Strings):
        return given
    is_alike = not isinstance(held, Strings) and given.shape[1:] == held.shape[1:]
    if is_alike and not isinstance(given, Strings):
        return as_converted(f"attribute {name!r}", given, dtype_name(held.dtype))
    raise InvalidArgumentError(
        f"attribute {name!r} is {dtype_name(given.dtype)}{list(given.shape[1:]) or ''}, with "
        f"values that the tree's {dtype_name(held.dtype)}{list(held.shape[1:]) or ''} cannot hold"
    )

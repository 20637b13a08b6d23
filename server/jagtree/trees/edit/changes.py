"""Changes a tree without disturbing the embedding table that its node ids index.

A node that survives keeps its id, and a new one gets an id that neither the tree nor its store has
ever used. Inner nodes' weights and attributes are worked out afresh from the items.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jagtree.core.arrays import INT64_MAX, Indices, NDArray, dtype_name, first_true
from jagtree.core.coerce import as_converted, as_int
from jagtree.core.errors import InvalidArgumentError, TooLargeError, short_repr
from jagtree.core.strings import Strings
from jagtree.core.tree import Tree
from jagtree.core.tree.columns import Column, as_attributes, as_item_ids, as_weights, show, take
from jagtree.core.tree.order import sorted_distinct
from jagtree.trees.build.builders import build_by_kmeans
from jagtree.trees.build.subtrees import Subtrees
from jagtree.trees.columns import concatenate, find
from jagtree.trees.edit.lookup import embeddings_of, item_numbers, like_items
from jagtree.trees.edit.placement import beside_equals, parents_near
from jagtree.trees.io.checks import SOURCE_ID


class Reclustered(NamedTuple):
    """Before training on `tree`, set `table[reset_ids] = embeddings`."""

    tree: Tree
    reset_ids: Indices
    """The inner nodes below the root, whose ids now stand for other items."""
    embeddings: NDArray
    """[len(reset_ids), n]: the mean of each one's items."""


class _Cargo(NamedTuple):
    """Items, with what they carry."""

    ids: Column
    weights: NDArray | None
    attributes: dict[str, Column]

    @classmethod
    def of(cls, tree: Tree, numbers: NDArray) -> "_Cargo":
        leaves = tree.item_leaves[numbers]
        return cls(
            take(tree.item_ids, numbers),
            None if tree.weights is None else tree.weights[leaves],
            {
                name: take(each, leaves)
                for name, each in tree.attributes.items()
                if name != SOURCE_ID
            },
        )


def remove_items(tree: Tree, item_ids: Any) -> Tree:
    """Drops the items' leaves, and every node that has no item left under it."""
    stays = np.ones(len(tree.item_ids), np.int32)
    stays[item_numbers(tree, "item_ids", item_ids)] = 0
    if not stays.any():
        raise InvalidArgumentError(f"that removes all {len(stays):,} items; a tree needs one")
    survives = Subtrees(tree).sums(stays) > 0
    position = np.cumsum(survives) - 1
    parents = position[tree.parents[survives]]
    parents[0] = -1
    numbers = np.flatnonzero(stays)
    leaves = position[tree.item_leaves[numbers]]
    return _rebuilt(tree, tree.node_ids[survives], parents, leaves, _Cargo.of(tree, numbers))


def insert_items(
    tree: Tree,
    item_ids: Any,
    *,
    near: Any = None,
    by: str | None = None,
    weights: Any = None,
    attributes: Mapping[str, Any] | None = None,
    max_children: int | None = None,
) -> Tree:
    """Gives each item a new leaf. No path changes, and no layer is added.

    An item goes beside the item that `near` names for it (see `nearest_items`), or among the items
    with its value of the attribute `by`; with neither, the items are spread over the tree. Where a
    parent has `max_children` already, the closest one with room takes the item. The default is the
    most that any has now, or twice the average if that is more.

    `weights` and `attributes` must be those that the tree has.
    """
    new = _arrivals(tree, item_ids, weights, attributes)
    if not (count := len(new.ids)):
        return tree
    if tree.parents[1:].min() < 0:
        tree = remove_items(tree, [])  # drops the nodes of a table that are on no path
    old, subtrees = _Cargo.of(tree, np.arange(len(tree.item_ids))), Subtrees(tree)
    order = sorted_distinct("item", new.ids)  # so that the order of the items changes nothing
    if near is not None and by is not None:
        raise InvalidArgumentError("near and by both say where the items go; give one of them")
    if near is not None:
        neighbours = item_numbers(tree, "near", near, count)[order]
    elif by is None:
        neighbours = beside_equals(subtrees, np.zeros(len(old.ids), int), np.zeros(count, int))
    elif by in old.attributes and len(old.attributes[by].shape) == 1:
        neighbours = beside_equals(subtrees, old.attributes[by], take(new.attributes[by], order))
    else:
        raise InvalidArgumentError(
            f"by is {short_repr(by)}; expected an attribute with one value per item, "
            f"out of {short_repr(list(old.attributes), 200)}"
        )
    limit = None if max_children is None else as_int("max_children", max_children, 1, 2**31)
    parents = np.concatenate([tree.parents, parents_near(subtrees, neighbours, limit)])
    leaves = np.concatenate([tree.item_leaves, len(tree.parents) + np.argsort(order)])
    cargo = _Cargo(
        concatenate(old.ids, new.ids),
        None if old.weights is None else np.concatenate([old.weights, new.weights]),
        {name: concatenate(each, new.attributes[name]) for name, each in old.attributes.items()},
    )
    node_ids = np.concatenate([tree.node_ids, _fresh_ids(tree, count)])
    return _rebuilt(tree, node_ids, parents, leaves, cargo)


def recluster(
    tree: Tree,
    embeddings: Any,
    *,
    item_ids: Any = None,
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
    numbers = np.arange(len(points))
    shape = build_by_kmeans(numbers, points, branching=branching, seed=seed, progress=progress)
    inner = len(shape.parents) - len(points)
    reused = tree.node_ids[tree.node_items < 0][:inner]
    leaf_ids = tree.node_ids[tree.item_leaves][shape.node_items[inner:]]
    node_ids = np.concatenate([reused, _fresh_ids(tree, inner - len(reused)), leaf_ids])
    return Reclustered(
        _rebuilt(tree, node_ids, shape.parents, shape.item_leaves, _Cargo.of(tree, numbers)),
        node_ids[1:inner],
        Subtrees(shape).means(points, inner)[1:],
    )


def _fresh_ids(tree: Tree, count: int) -> Indices:
    if (first := tree.first_unused_id) + count > INT64_MAX + 1:
        raise TooLargeError(f"the tree's node ids reach {first - 1}; {count} more do not fit")
    return np.arange(count) + min(first, INT64_MAX)


def _rebuilt(
    old: Tree, node_ids: NDArray, parents: NDArray, leaves: NDArray, cargo: _Cargo
) -> Tree:
    next_id = max(old.first_unused_id, int(node_ids.max()) + 1)
    tree = Tree.from_parents(node_ids, parents, cargo.ids, leaves, next_id=next_id)
    order = sorted_distinct("item", cargo.ids)
    tree = Subtrees(tree).annotated(
        None if cargo.weights is None else cargo.weights[order],
        {name: take(column, order) for name, column in cargo.attributes.items()},
    )
    if SOURCE_ID not in old.attributes:
        return tree
    # This one names nodes rather than describes items, so it follows the node ids.
    names = old.attributes[SOURCE_ID]
    blank = Strings.from_list([""]) if isinstance(names, Strings) else np.zeros_like(names[:1])
    names = take(concatenate(names, blank), find(tree.node_ids, old.node_ids))
    columns = {**tree.attributes, SOURCE_ID: names}
    return replace(tree, attributes={name: columns[name] for name in old.attributes})


def _arrivals(
    tree: Tree, item_ids: Any, weights: Any, attributes: Mapping[str, Any] | None
) -> _Cargo:
    ids = like_items(tree, "item_ids", as_item_ids("item_ids", item_ids))
    if not len(ids):
        return _Cargo(ids, None, {})
    if (at := first_true(find(ids, tree.item_ids) >= 0)) is not None:
        raise InvalidArgumentError(f"item {show(ids, at)} is in the tree already")
    if (weights is None) != (tree.weights is None):
        has = "has weights, so the new items need" if weights is None else "has no weights; omit"
        raise InvalidArgumentError(f"the tree {has} them")
    columns = as_attributes(attributes, "item", len(ids))
    expected = [name for name in tree.attributes if name != SOURCE_ID]
    if set(columns) != set(expected):
        raise InvalidArgumentError(
            f"the new items have the attributes {short_repr(list(columns), 200)}; "
            f"expected the tree's, {short_repr(expected, 200)}"
        )
    return _Cargo(
        ids,
        None if weights is None else as_weights(weights, "item", ids),
        {name: _conformed(name, columns[name], tree.attributes[name]) for name in expected},
    )


def _conformed(name: str, given: Column, model: Column) -> Column:
    """New values in the type that the tree holds. Floats may round; nothing else may change."""
    if isinstance(given, Strings) and isinstance(model, Strings):
        return given
    is_alike = not isinstance(model, Strings) and given.shape[1:] == model.shape[1:]
    if is_alike and not isinstance(given, Strings):
        return as_converted(f"attribute {name!r}", given, dtype_name(model.dtype))
    raise InvalidArgumentError(
        f"attribute {name!r} is {dtype_name(given.dtype)}{list(given.shape[1:]) or ''}, with "
        f"values that the tree's {dtype_name(model.dtype)}{list(model.shape[1:]) or ''} cannot hold"
    )

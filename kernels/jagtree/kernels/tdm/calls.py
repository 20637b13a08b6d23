"""A TDM user's calls other than `sample`, in process."""

from functools import partial
from typing import Any

import numpy as np

from jagtree.core.arrays import device_of
from jagtree.core.sansio import run_sync
from jagtree.core.tdm.layers import draw_layers
from jagtree.core.tdm.lookups import (
    Ancestors,
    Attributes,
    Children,
    NodeQuery,
    ancestors_call,
    attribute_names,
    device_of_history,
)
from jagtree.core.tdm.sampling import Draw, Sample, columns_for
from jagtree.core.tdm.search import Retrieved, Score, beam_search
from jagtree.core.tracing import compile_disabled
from jagtree.core.tree import Tree
from jagtree.kernels.context import UNLIMITED, Context
from jagtree.kernels.tdm.nodes import attribute_columns, child_table
from jagtree.kernels.tdm.sampler import Sampler, as_draw, fits_int32, require_tree


@compile_disabled
def ancestors(
    tree: Tree, history: Any, *, unknown: str = "error", layers: Any = None, dtype: Any = "int64"
) -> Ancestors:
    """Each item of `history`, a Ragged or a flat list, lifted to every layer or to `layers`."""
    call = ancestors_call(require_tree(tree).layer_sizes, history, layers, dtype, unknown)
    context = Context.for_caller(device_of_history(history))
    sampler = Sampler(context, tree, call)
    nodes = context.give(sampler.nodes(0, len(call.items), call.dtype))
    return Ancestors.of(tree.version, history, nodes, call.columns, sampler.depths)


@compile_disabled
def children(tree: Tree, nodes: Any, *, unknown: str = "error", dtype: Any = "int64") -> Children:
    """The children of `nodes`, ids of any shape. The root is a node too."""
    query = NodeQuery.of(nodes, unknown, dtype)
    found = child_table(UNLIMITED, require_tree(tree), query)
    return Children.of(tree.info(), found, query, device_of(nodes))


@compile_disabled
def attributes(tree: Tree, nodes: Any, names: Any = None, *, unknown: str = "error") -> Attributes:
    """Attributes by name, by default all, each in the shape of `nodes`, then its own.

    Strings are `str` objects in a NumPy array. `unknown="mask"` gives 0 or "" for an unknown node.
    """
    names = attribute_names(tuple(require_tree(tree).attributes), names)
    query = NodeQuery.of(nodes, unknown)
    columns = attribute_columns(UNLIMITED, tree, query, names)
    return Attributes.of(tree.version, columns, query, device_of(nodes))


@compile_disabled
def search(
    tree: Tree, score: Score, queries: Any, beam: int, k: int, *, exclude: Any = None
) -> Retrieved:
    """Each query's `k` best items, keeping its `beam` best inner nodes on each layer.

    `score(queries, nodes)` is given ids `[queries, n]` of one layer, of the same kind as the
    queries, and gives scores of that shape. `exclude` has a list of items for each query.
    """
    expand = partial(children, require_tree(tree))
    return run_sync(beam_search(expand, tree.info(), score, queries, beam, k, exclude))


@compile_disabled
def choose_layers(
    tree: Tree,
    remain_ratio: float,
    *,
    weighting: str = "uniform",
    seed: int | None = None,
    step: int | tuple[int, ...] = 0,
    rank: int | None = None,
) -> list[int]:
    """For `sample(layers=)`: every layer that has a leaf, and `remain_ratio` of the others.

    Layer `l` of `n` is drawn with weight 1 ("uniform"), `l + 1` ("arithmetic") or
    `1 / (n - 1 - l)` ("reciprocal").
    """
    layers, draw = len(require_tree(tree).layer_sizes), as_draw(seed, rank, step)
    return draw_layers(layers, tree.leaf_layers, remain_ratio, weighting, draw)


def warm_tree_calls(tree: Tree) -> None:
    """Compiles the host kernels that a server runs on this tree, but builds it no weight table."""
    leaf = int(tree.item_leaves[0])
    for dtype in {"int64", "int32" if fits_int32(tree) else "int64"}:
        children(tree, tree.node_ids[tree.parents[leaf]], dtype=dtype)
    attributes(tree, tree.root)
    root = 0 if tree.node_ids.itemsize == 4 else 2**40
    model = Tree.from_parents([root, 1, 2], [-1, 0, 0], [0, 1], [1, 2], weights=np.ones(3))
    columns, draw = columns_for(model.layer_sizes, 1), Draw(0, 0, (0,))
    for distribution in ("siblings",) if tree.weights is None else ("siblings", "weight"):
        call = Sample(np.arange(2), columns, draw, distribution=distribution)
        Sampler(Context(), model, call).nodes(0, 2, "int32" if fits_int32(tree) else "int64")

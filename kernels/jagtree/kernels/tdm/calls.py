"""The library's calls on a tree."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from jagtree.core.arrays import device_of
from jagtree.core.entry_points import compile_disabled
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.hints import ArrayLike, Counts, Distribution, NodeDType, Step, Unknown, Weighting
from jagtree.core.ragged import Ragged
from jagtree.core.sansio import run_sync
from jagtree.core.tdm import lookups, sampling
from jagtree.core.tdm.layers import draw_layers
from jagtree.core.tdm.lookups import Ancestors, Attributes, Children, NodeQuery
from jagtree.core.tdm.sampling import Draw, Sample, SampleBatch, as_items, columns_for
from jagtree.core.tdm.search import Q, Retrieved, Score, beam_search
from jagtree.core.tree import Tree
from jagtree.kernels.context import Context
from jagtree.kernels.tdm import on_device
from jagtree.kernels.tdm.nodes import attribute_columns, child_table
from jagtree.kernels.tdm.sampler import draw, fits_int32


@compile_disabled
def sample(
    tree: Tree,
    items: ArrayLike,
    negatives: Counts,
    output_positive: bool = True,
    dtype: NodeDType = "int64",
    *,
    seed: int | None = None,
    step: Step | None = None,
    rank: int | None = None,
    unknown: Unknown = "error",
    layers: Counts | None = None,
    first_row: int = 0,
    distribution: Distribution = "uniform",
    alpha: float = 1.0,
) -> SampleBatch:
    """Per item and layer: its ancestor there, then distinct negatives.

    `negatives` is one count per layer, or one number: that many, or all that a small layer has.
    The draw depends on `seed`, `rank`, `step` and the row alone. They default to fresh entropy, to
    torch.distributed's rank or `RANK`, and to a hash of the items. `first_row` numbers the rows of
    one piece of a batch.

    `distribution` is "uniform" over the layer, "weight" by node weight to the power `alpha`, or
    "siblings", uniform under the positive's parent. Slots that cannot be filled are masked.
    """
    columns = columns_for(_require_tree(tree).layer_sizes, negatives, output_positive, layers)
    context, stays = Context.for_caller(device_of(items)), False
    if context.triton is not None:
        on_device.refuse_capture(context, "sample would draw the same negatives at every replay")
        stays = on_device.takes(context, tree, items) and distribution == "uniform"
    ids = as_items(items, "items", stays and step is not None)  # the host computes the default step
    key = _as_draw(seed, rank, (0, sampling.fingerprint(ids)) if step is None else step)
    call = Sample(ids, columns, key, dtype, unknown, first_row, distribution, alpha)
    if stays:
        return on_device.sample(context, tree, call)
    nodes, depths, fills, log_q = draw(context, tree, call, call.dtype)
    labels, mask = call.labels_and_mask(context.device, depths, fills)
    log_q = None if log_q is None else context.to_caller(log_q)
    return SampleBatch(tree.version, context.to_caller(nodes), labels, mask, columns, log_q)


@compile_disabled
def ancestors(
    tree: Tree,
    history: Ragged | ArrayLike,
    *,
    unknown: Unknown = "error",
    layers: Counts | None = None,
    dtype: NodeDType = "int64",
) -> Ancestors:
    """Each item of `history`, a Ragged or a flat list, lifted to every layer or to `layers`."""
    context = Context.for_caller(lookups.device_of_history(history))
    stays = on_device.takes(context, _require_tree(tree), lookups.items_of_history(history))
    call = lookups.ancestors_call(tree.layer_sizes, history, layers, dtype, unknown, stays)
    if stays:
        return Ancestors.of(tree.version, history, *on_device.ancestors(context, tree, call))
    nodes, depths, *_ = draw(context, tree, call, call.dtype)
    mask = call.columns.mask(len(nodes), depths)
    return Ancestors.of(tree.version, history, context.to_caller(nodes), mask)


@compile_disabled
def children(
    tree: Tree, nodes: int | ArrayLike, *, unknown: Unknown = "error", dtype: NodeDType = "int64"
) -> Children:
    """The children of `nodes`, ids of any shape. The root is a node too."""
    device = device_of(nodes)  # the host serves devices that Triton does not, such as "mps"
    context = Context.for_caller(device) if device and device.type in ("cpu", "cuda") else Context()
    stays = on_device.takes(context, _require_tree(tree), nodes)
    query = NodeQuery.of(nodes, unknown, dtype, stays)
    if stays:
        return on_device.children(context, tree, query)
    return Children.of(tree.info(), child_table(Context(), tree, query), query, device)


@compile_disabled
def attributes(
    tree: Tree,
    nodes: int | ArrayLike,
    names: str | Sequence[str] | None = None,
    *,
    unknown: Unknown = "error",
) -> Attributes:
    """Attributes by name, by default all, each in the shape of `nodes`, then its own.

    Strings are `str` objects in a NumPy array. `unknown="mask"` gives 0 or "" for an unknown node.
    """
    names = lookups.attribute_names(tuple(_require_tree(tree).attributes), names)
    query = NodeQuery.of(nodes, unknown)
    columns = attribute_columns(Context(), tree, query, names)
    return Attributes.of(tree.version, columns, query, device_of(nodes))


@compile_disabled
def search(
    tree: Tree,
    score: Score[Q],
    queries: Q,
    beam: int,
    k: int,
    *,
    exclude: Ragged | ArrayLike | None = None,
) -> Retrieved:
    """Each query's `k` best items, keeping its `beam` best inner nodes on each layer.

    `score(queries, nodes)` is given ids `[queries, n]` of one layer, of the same kind as the
    queries, and gives scores of that shape. `exclude` has a list of items for each query.
    """
    expand = partial(children, _require_tree(tree))
    return run_sync(beam_search(expand, tree.info(), score, queries, beam, k, exclude))


@compile_disabled
def choose_layers(
    tree: Tree,
    remain_ratio: float,
    *,
    weighting: Weighting = "uniform",
    seed: int | None = None,
    step: Step = 0,
    rank: int | None = None,
) -> list[int]:
    """For `sample(layers=)`: every layer that has a leaf, and `remain_ratio` of the others.

    Layer `l` of `n` is drawn with weight 1 ("uniform"), `l + 1` ("arithmetic") or
    `1 / (n - 1 - l)` ("reciprocal").
    """
    layers, key = len(_require_tree(tree).layer_sizes), _as_draw(seed, rank, step)
    return draw_layers(layers, tree.leaf_layers, remain_ratio, weighting, key)


def _require_tree(tree: object) -> Tree:
    if not isinstance(tree, Tree):
        raise InvalidArgumentError(f"tree is of type {type(tree).__name__}; expected a Tree")
    return tree


def _as_draw(seed: object, rank: object, step: object) -> Draw:
    return Draw(sampling.as_seed(seed), sampling.as_rank(rank), sampling.as_step(step))


def warm_tree_calls(tree: Tree) -> None:
    """Compiles the host kernels that a server runs on this tree, but builds it no weight table."""
    leaf = int(tree.item_leaves[0])
    for dtype in {np.int64, np.int32 if fits_int32(tree) else np.int64}:
        children(tree, tree.node_ids[tree.parents[leaf]], dtype=dtype)
    attributes(tree, tree.root)
    root = 0 if tree.node_ids.itemsize == 4 else 2**40
    model = Tree.from_parents([root, 1, 2], [-1, 0, 0], [0, 1], [1, 2], weights=np.ones(3))
    columns, key = columns_for(model.layer_sizes, 1), Draw(0, 0, (0,))
    for distribution in ("siblings",) if tree.weights is None else ("siblings", "weight"):
        call = Sample(np.arange(2), columns, key, distribution=distribution)
        draw(Context(), model, call, "int32" if fits_int32(tree) else "int64")

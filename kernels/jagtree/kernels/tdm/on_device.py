"""Tree calls whose ids are on a GPU, and whose results stay there.

The GPU only tells whether some id is unknown. The host's look-up then finds which, and raises.
"""

from dataclasses import replace

from jagtree.core.arrays import Array, device_of, is_tensor
from jagtree.core.dtypes import INTEGERS, dtype_name
from jagtree.core.tdm.lookups import Children, NodeQuery
from jagtree.core.tdm.sampling import Sample, SampleBatch, as_items
from jagtree.core.tracing import require_uncaptured
from jagtree.core.tree import Tree
from jagtree.kernels.context import Context
from jagtree.kernels.primitives.backend import DeviceBackend
from jagtree.kernels.tdm.items import find_leaves
from jagtree.kernels.tdm.nodes import find_nodes
from jagtree.kernels.tdm.sampler import require_fit


def takes(context: Context, tree: Tree, ids: Array) -> bool:
    """Whether the ids are integers on the context's GPU, and the tree's items are integers too."""
    if context.triton is None or device_of(ids) != context.triton:
        return False
    return dtype_name(ids.dtype) in INTEGERS and not tree.info().string_items


def refuse_capture(context: Context, cause: str) -> None:
    if context.triton.type == "cuda":
        require_uncaptured(cause)


def sample(context: Context, tree: Tree, call: Sample) -> SampleBatch:
    """Uniform negatives. The items may have been brought to the host."""
    labels = context.empty((len(call.items), call.columns.width), call.dtype)
    nodes, mask = _draw(context, tree, call, "items", labels)
    return SampleBatch(tree.version, nodes, labels, mask, call.columns)


def ancestors(context: Context, tree: Tree, call: Sample) -> tuple[Array, Array]:
    """The nodes and the mask."""
    if call.unknown == "error":
        refuse_capture(context, 'ancestors waits to check the items unless unknown="mask"')
    return _draw(context, tree, call, "history", None)


def children(context: Context, tree: Tree, query: NodeQuery) -> Children:
    refuse_capture(context, "children waits for the width of its result")
    require_fit(tree, query.dtype)
    gpu, rows, fewest, width = _gpu(), len(query.ids), 0, 0
    ranges = context.empty((2, rows), "int32")
    if rows:
        fewest, width = gpu.child_ranges(ranges, tree, context.to_backend(query.ids))
    if fewest < 0 and query.unknown == "error":
        find_nodes(context.host, tree, NodeQuery.of(query.ids.reshape(query.shape), "error"))
    shape, dtypes = (*query.shape, max(width, 0)), (query.dtype, "bool", "bool", "int64")
    nodes, mask, is_leaf, items = (context.empty(shape, dtype) for dtype in dtypes)
    if width > 0:
        gpu.children(nodes.view(rows, width), mask, is_leaf, items, tree, ranges)
    return Children(tree.version, nodes, mask, is_leaf, items)


def _draw(
    context: Context, tree: Tree, call: Sample, name: str, labels: Array
) -> tuple[Array, Array]:
    require_fit(tree, call.dtype)
    gpu, rows, width = _gpu(), len(call.items), call.columns.width
    nodes, mask = context.empty((rows, width), call.dtype), context.empty((rows, width), "bool")
    if not rows:
        return nodes, mask
    paths, are_items = context.empty((len(tree.layer_sizes), rows), "int32"), is_tensor(call.items)
    ids = call.items if are_items else find_leaves(tree, call, context.budget)[0]
    gpu.paths(paths, tree, context.to_backend(ids), are_items)
    if width:
        gpu.sample_paths(nodes, labels, mask, tree, paths, call)
    if are_items and call.unknown == "error" and gpu.download(paths[0].min()) < 0:
        find_leaves(tree, replace(call, items=as_items(call.items, name)), context.budget)
    return nodes, mask


def _gpu() -> DeviceBackend:
    from jagtree.kernels.gpu import backend

    return backend

"""sample: each item's ancestors as positives, and other nodes of their layers as negatives."""

from typing import NamedTuple

from jagtree.core.arrays import Array, NDArray
from jagtree.core.dtypes import INT32_MAX
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.tdm.sampling import Sample
from jagtree.core.tree import Tree
from jagtree.kernels.context import Context
from jagtree.kernels.primitives.permutation import block_table
from jagtree.kernels.tdm.items import find_leaves
from jagtree.kernels.tdm.negatives import draw_negatives


class Drawn(NamedTuple):
    nodes: Array
    """[rows, width], on the device that drew them."""
    depths: NDArray | None
    """[rows] uint8: the layers on each item's path. None if all reach the last one sampled."""
    fills: NDArray | None = None
    """[rows, sampled layers] int32: the negatives in each block. None if all are full."""
    log_q: NDArray | None = None
    """[rows, width] For weighted negatives."""


def draw(context: Context, tree: Tree, call: Sample, dtype: str) -> Drawn:
    """`dtype` is that of the nodes, which a server makes narrower than the call asks if it can."""
    require_fit(tree, call.dtype)
    columns, shape = call.columns, (len(call.items), call.columns.width)
    is_uniform = call.distribution == "uniform"
    nodes = (context if is_uniform else context.host).empty(shape, dtype)
    leaves, depths = find_leaves(tree, call)
    if not is_uniform:
        return Drawn(nodes, depths, *draw_negatives(nodes, tree, call, leaves, context.budget))
    if 0 not in shape:
        blocks, positive = block_table(tree, columns), columns.output_positive
        context.backend.sample(nodes, tree, leaves, blocks, positive, call.draw.key, call.first_row)
    return Drawn(nodes, depths)


def require_fit(tree: Tree, dtype: str) -> None:
    if dtype == "int32" and not fits_int32(tree):
        extreme = max(tree.layer_id_bounds.reshape(-1).tolist(), key=abs)
        raise InvalidArgumentError(f'dtype is "int32", which cannot hold the node id {extreme}')


def fits_int32(tree: Tree) -> bool:
    """Whether every node that can be sampled has an id of 32 bits."""
    if tree.node_ids.itemsize == 4:
        return True
    bounds = tree.layer_id_bounds
    return bool(bounds.min() >= -INT32_MAX - 1 and bounds.max() <= INT32_MAX)

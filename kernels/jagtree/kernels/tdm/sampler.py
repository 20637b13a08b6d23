"""sample: each item's ancestors as positives, and other nodes of their layers as negatives."""

import copy
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from jagtree.core.arrays import Array, NDArray, Stream
from jagtree.core.dtypes import HOST_DTYPES, INT32_MAX
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.limits import PIECE_BYTES
from jagtree.core.tdm.sampling import Sample
from jagtree.core.tree import Tree
from jagtree.kernels.context import Context, allocate
from jagtree.kernels.cpu.sample import paths, sample
from jagtree.kernels.tdm.items import find_leaves
from jagtree.kernels.tdm.siblings import sample_siblings
from jagtree.kernels.tdm.table_cache import tables
from jagtree.kernels.tdm.weighted import sample_weighted


class Drawn(NamedTuple):
    nodes: Array
    """[rows, width], on the device that drew them."""
    depths: NDArray | None
    """[rows] uint8: the layers on each item's path. None if all reach the last one sampled."""
    fills: NDArray | None = None
    """[rows, sampled layers] int32: the negatives in each block. None if all are full."""
    log_q: NDArray | None = None
    """[rows, width] For weighted negatives."""


def draw(context: Context, tree: Tree, call: Sample, dtype: str, streams: bool = False) -> Drawn:
    """For a reply, the nodes' `dtype` may be narrower than the call's, and they may be a Stream."""
    require_fit(tree, call.dtype)
    shape, is_uniform = (len(call.items), call.columns.width), call.distribution == "uniform"
    row_bytes = HOST_DTYPES[dtype].itemsize * shape[1]
    if streams and is_uniform and not context.triton and shape[0] * row_bytes > PIECE_BYTES:
        context.budget.reserve_bytes(shape[0] * row_bytes)
        leaves, depths = find_leaves(tree, call)
        pieces = partial(_pieces, tree, leaves, call, dtype, max(PIECE_BYTES // row_bytes, 1))
        return Drawn(Stream(shape, dtype, pieces), depths)
    nodes = (context if is_uniform else context.host).empty(shape, dtype)
    leaves, depths = find_leaves(tree, call)
    if not is_uniform:
        return Drawn(nodes, depths, *_draw_on_host(nodes, tree, leaves, call, context.host))
    if 0 not in shape:
        context.backend.sample(nodes, tree, leaves, call)
    return Drawn(nodes, depths)


def _pieces(tree: Tree, leaves: NDArray, call: Sample, dtype: str, rows: int) -> Iterator[NDArray]:
    for start in range(0, len(leaves), rows):
        out = allocate((min(rows, len(leaves) - start), call.columns.width), dtype, None)
        own = copy.copy(call)  # not `replace`, which would check the shifted row as a caller's
        own.first_row += start
        sample(out, tree, leaves[start : start + rows], own)
        yield out


def _draw_on_host(
    out: NDArray, tree: Tree, leaves: NDArray, call: Sample, host: Context
) -> tuple[NDArray | None, NDArray | None]:
    """Fills `out` with negatives among siblings or by weight. Gives `fills` and `log_q`."""
    layers, counts = call.columns.blocks[:, 0], call.columns.blocks[:, 2:].astype(np.int32)
    host.budget.reserve_bytes(4 * len(leaves) * len(layers))
    paths(path := host.empty((len(tree.layer_sizes), len(leaves)), "int32"), tree, leaves)
    if call.distribution == "siblings":
        if out.size:
            sample_siblings(out, tree, path, call)
        positives = path[layers]
        return _fills(tree.child_ranges[tree.parents[positives], 1] - 1, positives, counts), None
    log_q, table = host.empty(out.shape, "float32"), tables.table(tree, call.alpha, host.budget)
    if out.size:
        sample_weighted(out, log_q, tree, table, path, call)
    if ((drawable := np.diff(table.entry_offsets)[layers, None]) > counts).all():
        return None, log_q
    positives = path[layers]
    return _fills(drawable - np.isfinite(table.log_share[positives]), positives, counts), log_q


def _fills(candidates: NDArray, positives: NDArray, counts: NDArray) -> NDArray | None:
    """From the number of candidates for each of the positives, both [sampled layers, rows]."""
    fills = np.minimum(candidates.astype(np.int32), counts)
    fills[(positives < 0) | (fills < 0)] = 0
    return None if (fills == counts).all() else fills.T.copy()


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

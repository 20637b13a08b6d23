"""sample: each item's ancestors as positives, and other nodes of their layers as negatives."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from jagtree.core.arrays import Array, NDArray, Stream
from jagtree.core.dtypes import HOST_DTYPES, INT32_MAX
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.limits import PIECE_BYTES
from jagtree.core.tdm.sampling import Sample
from jagtree.core.tree import Tree
from jagtree.kernels.budget import Budget
from jagtree.kernels.context import Context, allocate
from jagtree.kernels.cpu.sample import paths, sample
from jagtree.kernels.jit.parallel import get_threads
from jagtree.kernels.tdm.drawing import SET_BYTES_PER_KEY
from jagtree.kernels.tdm.items import find_leaves
from jagtree.kernels.tdm.siblings import sample_siblings
from jagtree.kernels.tdm.table_cache import tables
from jagtree.kernels.tdm.weighted import sample_weighted

_FILLS_ROWS = 1024  # at a time, which keeps the temporaries small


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
        leaves, depths = find_leaves(tree, call, context.budget)
        rows = max(PIECE_BYTES // row_bytes, 1)
        pieces = partial(_pieces, tree, leaves, call, dtype, rows, context.budget)
        return Drawn(Stream(shape, dtype, pieces), depths)
    nodes = (context if is_uniform else context.host).empty(shape, dtype)
    leaves, depths = find_leaves(tree, call, context.budget)
    if not is_uniform:
        return Drawn(nodes, depths, *_draw_on_host(nodes, tree, leaves, call, context.host))
    if 0 not in shape:
        context.backend.sample(nodes, tree, leaves, call, context.budget)
    return Drawn(nodes, depths)


def _pieces(
    tree: Tree, leaves: NDArray, call: Sample, dtype: str, rows: int, budget: Budget
) -> Iterator[NDArray]:
    for start in range(0, len(leaves), rows):
        out = allocate((min(rows, len(leaves) - start), call.columns.width), dtype, None)
        own = copy.copy(call)  # not `replace`, which would check the shifted row as a caller's
        own.first_row += start
        sample(out, tree, leaves[start : start + rows], own, budget)
        yield out


def _draw_on_host(
    out: NDArray, tree: Tree, leaves: NDArray, call: Sample, host: Context
) -> tuple[NDArray | None, NDArray | None]:
    """Fills `out` with negatives among siblings or by weight. Gives `fills` and `log_q`."""
    budget, (layers, _, counts) = host.budget, call.columns.blocks.T
    budget.reserve_bytes(4 * len(leaves) * len(layers))
    budget.reserve_scratch(SET_BYTES_PER_KEY * int(counts.max()) * min(len(leaves), get_threads()))
    paths(path := host.empty((len(tree.layer_sizes), len(leaves)), "int32"), tree, leaves, budget)
    if call.distribution == "siblings":
        if out.size:
            sample_siblings(out, tree, path, call, budget)
        return _fills(call, path, lambda at, _: tree.child_ranges[tree.parents[at], 1] - 1), None
    log_q, table = host.empty(out.shape, "float32"), tables.table(tree, call.alpha, budget)
    if out.size:
        sample_weighted(out, log_q, tree, table, path, call, budget)
    if ((drawable := np.diff(table.entry_offsets))[layers] > counts).all():
        return None, log_q
    return _fills(call, path, lambda at, of: drawable[of] - np.isfinite(table.log_share[at])), log_q


def _fills(
    call: Sample, path: NDArray, candidates: Callable[[NDArray, NDArray], NDArray]
) -> NDArray | None:
    """`candidates` counts those of positives, given their positions and their layers."""
    layers, _, counts = call.columns.blocks.T
    fills, is_full = np.empty((path.shape[1], len(layers)), np.int32), True
    for start in range(0, len(fills), _FILLS_ROWS):
        positives = path[layers, start : start + _FILLS_ROWS].T
        found = candidates(positives, layers).clip(0, counts) * (positives >= 0)
        fills[start : start + _FILLS_ROWS], is_full = found, is_full and (found == counts).all()
    return None if is_full else fills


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

"""Ops whose results are positions, and so are row arithmetic alone."""

from __future__ import annotations

import math

import numpy as np

from jagtree.core.arrays import Indices, first_true, require_within
from jagtree.core.coerce import as_indices
from jagtree.core.dtypes import INT64_MAX
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.hints import ArrayLike, Offsets, Side
from jagtree.core.ops import Sparse, TopkIndex, ToSparse
from jagtree.core.ragged import Layout, Ragged
from jagtree.core.tracing import compile_disabled
from jagtree.kernels.context import Context
from jagtree.kernels.executor import call, runs
from jagtree.kernels.jit import kernel, parallel_for, read_only
from jagtree.kernels.ops.moves import move_column
from jagtree.kernels.primitives.segments import Segments

__all__ = ["to_sparse", "topk_index"]


@compile_disabled
def to_sparse(x: Ragged) -> Sparse:
    """COO coordinates, in the shape `[rows, the longest per level..., item shape...]`.

    Zeros are stored.
    """
    return call(ToSparse(x))


@runs(ToSparse)
def _to_sparse(context: Context, op: ToSparse) -> Sparse:
    layout, values, weights = op.x.layout, op.x.values, op.x.weights
    depth, size = len(layout.levels), layout.size
    indices = context.host.empty((depth + 1, size), "int64")
    # Row 0 holds each value's list on the current level, and ends as its outermost row.
    innermost = layout.levels[-1]
    parallel_for(_number_items, len(innermost) - 1, size, innermost, indices[0], indices[depth])
    for level in reversed(range(depth - 1)):
        offsets = layout.levels[level]
        owner, place = np.empty((2, offsets[-1]), np.int64)
        _number_items(0, len(offsets) - 1, offsets, owner, place)
        indices[level + 1], indices[0] = place[indices[0]], owner[indices[0]]
    everything = Segments(np.array([0]), np.array([size]), np.array([0, size]))
    return Sparse(
        context.to_caller(indices),
        move_column(context, values, everything),
        (layout.rows, *map(layout.longest, range(depth)), *values.shape[1:]),
        None if weights is None else context.copy(weights, everything),
    )


@kernel
def _number_items(start: int, stop: int, offsets: Indices, owner: Indices, place: Indices) -> None:
    for row in range(start, stop):
        owners, places = owner[offsets[row] : offsets[row + 1]], place[offsets[row] :]
        for i in range(len(owners)):
            owners[i], places[i] = row, i


@compile_disabled
def topk_index(
    offsets: Ragged | Offsets,
    dropped: ArrayLike,
    padded: ArrayLike,
    topk: ArrayLike,
    rows: ArrayLike | None = None,
    drop: Side = "right",
    pad: Side = "right",
) -> Ragged:
    """Maps columns of cut and padded rows back to positions in the uncut values.

    `offsets` are those of the uncut rows (or pass that Ragged); `dropped`, `padded`, `drop` and
    `pad` are the cutoff's. Output row `i` holds the positions for the columns `topk[i]` of row
    `rows[i]`, by default row `i`. Columns that hold no kept item, -1 among them, are skipped.
    """
    return call(TopkIndex(offsets, dropped, padded, topk, rows, drop, pad))


@runs(TopkIndex)
def _topk_index(context: Context, op: TopkIndex) -> Ragged:
    positions = context.host.empty((math.prod(op.topk.shape),), "int64")
    context.budget.reserve_bytes(8 * len(op.topk))
    layout, topk = op.offsets, read_only(context.host.to_backend(as_indices("topk", op.topk)))
    dropped, padded = as_indices("dropped", op.dropped), as_indices("padded", op.padded)
    rows = np.arange(len(topk)) if op.rows is None else as_indices("rows", op.rows).copy()
    require_within("rows", rows, 0, layout.rows - 1, f"one of the {layout.rows} rows of offsets")
    require_within("padded", padded, 0, INT64_MAX)
    lengths = layout.lengths()
    if (at := first_true((dropped < 0) | (dropped > lengths))) is not None:
        raise InvalidArgumentError(
            f"dropped[{at}] is {dropped[at]}; expected 0 to {lengths[at]}, the length of that row"
        )
    firsts = layout.levels[0][:-1] + dropped * (op.drop == "left")
    leads = padded * (op.pad == "left")
    offsets = np.empty(len(topk) + 1, np.int64)
    _kept_positions(topk, rows, firsts, lengths - dropped, leads, positions, offsets)
    found = context.to_caller(positions[: offsets[-1]])
    return Ragged.unchecked(found, Layout((offsets,), layout.narrow))


@kernel
def _kept_positions(
    topk: Indices,
    rows: Indices,
    firsts: Indices,
    kept: Indices,
    leads: Indices,
    positions: Indices,
    offsets: Indices,
) -> None:
    found = offsets[0] = 0
    for i in range(len(rows)):
        first, count, lead = firsts[rows[i]], kept[rows[i]], leads[rows[i]]
        for k in range(topk.shape[1]):
            item = topk[i, k] - lead
            positions[np.uint64(found)] = first + item
            found += int((topk[i, k] >= lead) & (item < count))
        offsets[i + 1] = found

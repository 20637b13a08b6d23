"""Ops whose results are positions, and so are row arithmetic alone."""

from __future__ import annotations

from jagtree.core.arrays import Array, Chunks, device_of, first_true, is_gpu, require_within
from jagtree.core.coerce import as_indices
from jagtree.core.dtypes import INT64_MAX, dtype_name
from jagtree.core.entry_points import traceable
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.hints import ArrayLike, Offsets, Side
from jagtree.core.ops import Sparse, TopkIndex, ToSparse
from jagtree.core.ragged import Ragged
from jagtree.core.ragged.layout import is_resident
from jagtree.core.strings import Strings
from jagtree.kernels.context import Context
from jagtree.kernels.executor import call, runs
from jagtree.kernels.functions.positions import kept_positions, number_items
from jagtree.kernels.functions.rows import copy_rows

__all__ = ["to_sparse", "topk_index"]


@traceable
def to_sparse(x: Ragged) -> Sparse:
    """COO coordinates, in the shape `[rows, the longest per level..., item shape...]`.

    Zeros are stored.
    """
    return call(ToSparse(x))


@runs(ToSparse)
def _to_sparse(context: Context, op: ToSparse) -> Sparse:
    context, x = context.for_rows_of(op.x), op.x
    layout = context.place(x.layout)
    longest, levels = layout.longest(), layout.levels
    indices = number_items(context.inner, levels[-1], layout.size)
    if len(levels) > 1:
        context.budget.reserve_bytes(8 * (len(levels) - 1) * layout.size)
        context.budget.reserve_workspace(8 * (len(levels) + 2) * layout.size)
        # Each value's list on the current level, which ends as its outermost row.
        owners, places = indices[0], [indices[1]]
        for offsets, inner in zip(levels[-2::-1], levels[:0:-1]):
            owner, place = number_items(context.inner, offsets, inner.shape[0] - 1)
            owners, places = owner[owners], [place[owners], *places]
        indices = Chunks([each[None] for each in (owners, *places)]).join()
    values = _copy(context, x.values)
    weights = None if x.weights is None else _copy(context, x.weights)
    shape = (layout.rows, *longest, *values.shape[1:])
    return Sparse(context.to_caller(indices), values, shape, weights)


def _copy(context: Context, column: Array) -> Array:
    if type(column) is Strings:
        context.budget.reserve_bytes(column.nbytes)
        return column.copy()
    return copy_rows(context, column[None], None, None, None, column.shape[0], False, False, 0)[0]


@traceable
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
    layout, arrays = context.place(op.offsets), [op.dropped, op.padded, op.rows]
    context.budget.reserve_rows(op.topk.shape[0])
    on_host = not any(is_gpu(device_of(each)) for each in arrays)
    if context.checks_on_host(layout) and (on_host or not context.asserts):
        _require_cut(op)  # and else the kernel checks the rows that it reads
    topk = op.topk
    if dtype_name(topk.dtype) == "uint64" and not is_resident(device_of(topk)):
        context.budget.reserve_scratch(topk.nbytes)
        topk = as_indices("topk", topk)  # which refuses one beyond int64
    rows = None if op.rows is None else context.cast(op.rows, "int64")
    sides = op.drop == "left", op.pad == "left"
    bounds, found = kept_positions(
        context.inner, topk, rows, layout.levels[0], op.dropped, op.padded, *sides
    )
    kept = context.layout([bounds], layout.narrow, None, found.shape[0])
    found = found if kept.known_size is None else found[: kept.size]
    return context.ragged(context.to_caller(found), kept)


def _require_cut(op: TopkIndex) -> None:
    dropped, padded = as_indices("dropped", op.dropped), as_indices("padded", op.padded)
    rows, lengths = op.offsets.rows, op.offsets.host.lengths()
    if op.rows is not None:
        expected = f"one of the {rows} rows of offsets"
        require_within("rows", as_indices("rows", op.rows), 0, rows - 1, expected)
    require_within("padded", padded, 0, INT64_MAX)
    if (at := first_true((dropped < 0) | (dropped > lengths))) is not None:
        raise InvalidArgumentError(
            f"dropped[{at}] is {dropped[at]}; expected 0 to {lengths[at]}, the length of that row"
        )

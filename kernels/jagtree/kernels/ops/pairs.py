"""cross: its weights, their gradient, and its form for a reply."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from jagtree.core.arrays import (
    Array,
    Chunks,
    Indices,
    Stream,
    cast,
    device_of,
    is_gpu,
    require_within,
)
from jagtree.core.coerce import as_indices
from jagtree.core.dtypes import dtype_name, wider_float
from jagtree.core.entry_points import traceable
from jagtree.core.hints import Duplicates, Pairing
from jagtree.core.limits import PIECE_BYTES
from jagtree.core.ops import Cross
from jagtree.core.ragged import Layout, Ragged
from jagtree.kernels.budget import Budget
from jagtree.kernels.context import Context, allocate
from jagtree.kernels.cpu import backend as cpu
from jagtree.kernels.executor import call, runs
from jagtree.kernels.functions.checks import checked_indices
from jagtree.kernels.functions.pairs import Pairs, count_pairs, cross_ids, hash_pairs
from jagtree.kernels.functions.tables import gather_rows, scatter_add_rows
from jagtree.kernels.primitives.cross import Side

__all__ = ["cross"]


@traceable
def cross(
    x: Ragged,
    y: Ragged,
    duplicates: Duplicates = "sum",
    rows: Pairing = "equal",
    buckets: int | None = None,
) -> Ragged:
    """Per row, hashes every distinct id of `x` with every distinct id of `y`.

    Pairs are x-major. An id is MurmurHash64A of the pair, modulo `buckets` if given; its weight is
    the product of the two weights. `duplicates` says whether a repeated id has the "sum" of its
    weights or the "first". `rows` pairs the rows: "equal" counts, the "shortest" count, "broadcast"
    a one-row side, or an array that gives each row of `y` its row of `x`.
    """
    return call(Cross(x, y, duplicates, rows, buckets))


@runs(Cross)
def _cross(context: Context, op: Cross) -> Ragged:
    given = op.x.weights, op.y.weights
    dtype = wider_float(*["float32" if each is None else dtype_name(each.dtype) for each in given])
    working, add = wider_float(dtype, "float32"), op.duplicates == "sum"
    rows = op.rows if isinstance(op.rows, str) else _checked_rows(context, op)
    narrow = op.x.layout.narrow and op.y.layout.narrow
    if context.is_traced or context.needs_gradient(*given):
        ids, offsets, weights = _with_gradient(context, op, rows, working)
        layout = context.layout([offsets], narrow, ids.shape[0], 0)
        return context.ragged(context.to_caller(ids), layout, cast(weights, dtype))
    x, y = _side(context, op.x, working), _side(context, op.y, working)
    pairs = count_pairs(context, x, y, rows, working, add, False)

    may_omit = op.is_for_reply and dtype == "float32" and not (add and pairs.repeats)
    omits_weights = may_omit and all(_are_ones(context, each) for each in given)
    if omits_weights and not context.triton and 8 * pairs.size > PIECE_BYTES:
        context.budget.reserve_bytes(8 * pairs.size)
        stored = "int32" if op.buckets is not None and op.buckets <= 2**31 else "int64"
        pieces = partial(_pieces, op.buckets, stored, pairs, context.budget)
        stream = Stream((pairs.size,), stored, pieces, stored == "int32")
        return Ragged.unchecked(stream, Layout((pairs.offsets,), narrow))
    weights = None if omits_weights else context.empty((pairs.size,), working)
    ids = context.to_caller(hash_pairs(context, pairs, weights, op.buckets))
    weights = None if weights is None else context.converted(context.to_caller(weights), dtype)
    return context.ragged(ids, context.layout([pairs.offsets], narrow, pairs.size, 0), weights)


def _pieces(buckets: int | None, dtype: str, pairs: Pairs, budget: Budget) -> Iterator[Indices]:
    """The ids, in the shortest runs of whole rows that have `PIECE_BYTES`."""
    (found, x, y, offsets, *_), stop = pairs, 0
    while offsets[start := stop] < offsets[-1]:
        stop = min(int(offsets.searchsorted(offsets[start] + PIECE_BYTES // 8)), len(x))
        own = offsets[start : stop + 1] - offsets[start]
        ids = allocate((own[-1],), "int64", None)
        cpu.cross(ids, None, found, x[start:], y[start:], own, budget)
        if buckets is not None:
            cpu.modulo(ids, ids, buckets, budget)
        for at in range(0, len(ids), step := PIECE_BYTES // 4):  # one row may hold them all
            yield cast(ids[at : at + step], dtype)


def _are_ones(context: Context, weights: Array) -> bool:
    if weights is None:
        return True
    weights = context.converted(weights, "float32")
    return bool(weights.min(initial=1) == weights.max(initial=1))


def _side(context: Context, x: Ragged, dtype: str) -> Side:
    ids, weights = x.sized_columns()
    weights = None if weights is None else context.to_backend(context.cast(weights, dtype))
    offsets = context.place(x.layout).levels[0]
    return Side(context.to_backend(context.cast(ids, "int64")), weights, offsets)


def _checked_rows(context: Context, op: Cross) -> Array:
    if context.is_traced or (context.asserts and is_gpu(device_of(op.rows))):
        return checked_indices(context, op.rows, op.x.rows, "cross: rows names no row of x")
    rows = as_indices("rows", op.rows).copy()
    require_within("rows", rows, 0, op.x.rows - 1, f"one of the {op.x.rows} rows of x")
    return context.to_backend(rows)


def _with_gradient(
    context: Context, op: Cross, rows: Array | str, dtype: str
) -> tuple[Array, Array, Array]:
    """Ids, offsets and weights. Those come from a scatter and two gathers, which have gradients."""
    x, y = ((side.values, context.place(side.layout).levels[0]) for side in (op.x, op.y))
    chosen, pairing = (None, rows) if isinstance(rows, str) else (rows, "equal")
    is_weighted = op.x.weights is not None or op.y.weights is not None
    options = chosen, pairing, op.duplicates == "sum", op.buckets and op.buckets - 1, is_weighted
    ids, offsets, slots, picks = cross_ids(context.inner, x[0], x[1], y[0], y[1], *options)
    if not is_weighted:
        return ids, offsets, slots
    given = [cast(context.to_caller(context.weights_of(side)), dtype) for side in (op.x, op.y)]
    merged = scatter_add_rows(context, Chunks(given).join(), slots, slots.shape[0])
    return (
        ids,
        offsets,
        gather_rows(context, merged, picks[0]) * gather_rows(context, merged, picks[1]),
    )

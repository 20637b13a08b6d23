"""cross: find each row's distinct ids, count the pairs, then hash them."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from jagtree.core.arrays import MAX_ITEMS, Array, Chunks, Indices, Stream, cast, require_within
from jagtree.core.coerce import as_indices
from jagtree.core.dtypes import dtype_name, wider_float
from jagtree.core.hints import Duplicates, Pairing
from jagtree.core.limits import PIECE_BYTES
from jagtree.core.offsets import expand_ranges
from jagtree.core.ops import Cross
from jagtree.core.ragged import Layout, Ragged
from jagtree.core.tracing import compile_disabled
from jagtree.kernels.context import Context, allocate
from jagtree.kernels.cpu import backend as cpu
from jagtree.kernels.executor import call, runs
from jagtree.kernels.jit import kernel
from jagtree.kernels.primitives.cross import Distinct, Side

__all__ = ["cross"]


@compile_disabled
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
    needs_gradient = context.needs_gradient(*given)
    pairing = op.rows if isinstance(op.rows, str) else _checked_rows(op)
    x, y = _side(context, op.x, working), _side(context, op.y, working)
    found = context.backend.distinct(x, y, working, add, needs_gradient)

    x_spans, y_spans = _paired_spans(found.spans, op.x.rows, pairing)
    context.budget.reserve_bytes(8 * len(x_spans))
    offsets = np.empty(len(x_spans) + 1, np.int64)
    estimate = _count_pairs(x_spans, y_spans, offsets)
    size = offsets.item(-1) if estimate < MAX_ITEMS else int(estimate)  # which `empty` refuses
    layout = Layout((offsets,), op.x.layout.narrow and op.y.layout.narrow)

    may_omit = op.is_for_reply and dtype == "float32" and not (add and found.repeats)
    omits_weights = may_omit and all(map(_are_ones, given))
    if omits_weights and not context.triton and 8 * size > PIECE_BYTES:
        context.budget.reserve_bytes(8 * size)
        stored = "int32" if op.buckets is not None and op.buckets <= 2**31 else "int64"
        pieces = partial(_pieces, op.buckets, stored, found, x_spans, y_spans, offsets)
        return Ragged.unchecked(Stream((size,), stored, pieces, stored == "int32"), layout)
    ids = context.empty((size,), "int64")
    weights = None if omits_weights or needs_gradient else context.empty((size,), working)
    if size:
        context.backend.cross(ids, weights, found, x_spans, y_spans, offsets)
        if op.buckets is not None:
            context.backend.modulo(ids, ids, op.buckets)
    if needs_gradient:
        weights = _weights_with_gradient(context, op, found, x_spans, y_spans, working)
    weights = None if weights is None else cast(context.to_caller(weights), dtype)
    return Ragged.unchecked(context.to_caller(ids), layout, weights)


def _pieces(
    buckets: int | None, dtype: str, found: Distinct, x: Indices, y: Indices, offsets: Indices
) -> Iterator[Indices]:
    """The ids, in the shortest runs of whole rows that have `PIECE_BYTES`."""
    stop = 0
    while offsets[start := stop] < offsets[-1]:
        stop = min(int(offsets.searchsorted(offsets[start] + PIECE_BYTES // 8)), len(x))
        own = offsets[start : stop + 1] - offsets[start]
        ids = allocate((own[-1],), "int64", None)
        cpu.cross(ids, None, found, x[start:], y[start:], own)
        if buckets is not None:
            cpu.modulo(ids, ids, buckets)
        yield cast(ids, dtype)


@kernel
def _count_pairs(x_spans: Indices, y_spans: Indices, offsets: Indices) -> float:
    """Fills `offsets`, and gives the total as a float, which cannot overflow as they can."""
    offsets[0], total = 0, 0.0
    for row in range(len(x_spans)):
        offsets[row + 1] = offsets[row] + x_spans[row, 1] * y_spans[row, 1]
        total += float(x_spans[row, 1]) * y_spans[row, 1]
    return total


def _are_ones(weights: Array) -> bool:
    return weights is None or bool((cast(weights, "float32") == 1).all())


def _side(context: Context, x: Ragged, dtype: str) -> Side:
    ids, weights = x.columns
    weights = None if weights is None else context.to_backend(context.cast(weights, dtype))
    return Side(context.to_backend(context.cast(ids, "int64")), weights, x.layout.levels[0])


def _checked_rows(op: Cross) -> Indices:
    rows = as_indices("rows", op.rows).copy()
    require_within("rows", rows, 0, op.x.rows - 1, f"one of the {op.x.rows} rows of x")
    return rows


def _paired_spans(spans: Indices, x_rows: int, pairing: str | Indices) -> tuple[Indices, Indices]:
    """For each output row, its span of x and of y."""
    x, y = spans[:x_rows], spans[x_rows:]
    if not isinstance(pairing, str):
        return x[pairing], y
    if len(x) == len(y):
        return x, y
    if pairing == "shortest":
        return x[: len(y)], y[: len(x)]
    return (x.repeat(len(y), 0), y) if len(x) == 1 else (x, y.repeat(len(x), 0))


def _weights_with_gradient(
    context: Context, op: Cross, found: Distinct, x: Indices, y: Indices, dtype: str
) -> Array:
    """The products of the weights, from a scatter and two gathers, which have gradients."""
    given = [cast(context.to_caller(context.weights_of(side)), dtype) for side in (op.x, op.y)]
    slots = context.host.to_backend(found.slots)
    if op.duplicates == "first":  # slots ascend, so a new maximum is an id's first appearance
        slots = np.where(np.diff(np.maximum.accumulate(slots), prepend=-1) > 0, slots, -1)
    merged = context.scatter_add(Chunks(given).join(), slots, len(slots))
    (x_starts, x_counts), (y_starts, y_counts) = x.T, y.T
    widths = y_counts.repeat(x_counts)
    x_picks = expand_ranges(x_starts, x_counts).repeat(widths)
    y_picks = expand_ranges(y_starts.repeat(x_counts), widths)
    return context.gather(merged, x_picks) * context.gather(merged, y_picks)

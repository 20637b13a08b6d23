"""cross: find each row's distinct ids, count the pairs, then hash them."""

import numpy as np

from jagtree.core import ops
from jagtree.core.arrays import (
    Array,
    Indices,
    cast,
    dtype_name,
    expand_ranges,
    offsets_of,
    require_within,
    wider_float,
)
from jagtree.core.coerce import as_indices
from jagtree.core.layout import Layout
from jagtree.core.ragged import Ragged
from jagtree.kernels.context import Context, needs_gradient
from jagtree.kernels.sides import Distinct, Side


def cross(context: Context, op: ops.Cross) -> Ragged:
    given = op.x.weights, op.y.weights
    dtype = wider_float(*["float32" if w is None else dtype_name(w.dtype) for w in given])
    working = wider_float(dtype, "float32")
    x_rows, y_rows = _paired_rows(op)
    differentiable = needs_gradient(*given)
    sides = [_side(context, each, working) for each in (op.x, op.y)]
    x, y = context.primitives.distinct(sides, working, op.duplicates == "sum", differentiable)
    x, y = _rows_of(x, x_rows), _rows_of(y, y_rows)

    context.budget.spend(8 * len(x.counts))
    offsets = offsets_of(x.counts * y.counts)
    size = offsets.item(-1)
    if op.x.layout.size * op.y.layout.size >= 2**62:  # only then can the count have overflowed
        size = max(size, int(x.counts.astype(np.float64) @ y.counts))
    ids, weights = context.empty((size,), "int64"), context.empty((size,), working)
    if size:
        context.primitives.cross(ids, weights, x, y, offsets)
        if op.buckets is not None:
            context.primitives.modulo(ids, ids, op.buckets)
    if differentiable:
        weights = _weights_with_gradient(context, op, x, y, working)
    layout = Layout((offsets,), op.x.layout.narrow and op.y.layout.narrow)
    return Ragged.unchecked(context.give(ids), layout, cast(context.give(weights), dtype))


def _side(context: Context, x: Ragged, dtype: str) -> Side:
    weights = None if x.weights is None else context.take(context.cast(x.weights, dtype))
    return Side(context.take(context.cast(x.values, "int64")), weights, x.layout.levels[0])


def _paired_rows(op: ops.Cross) -> tuple[Indices | None, Indices | None]:
    """For each output row, its row of x and of y. None stands for all rows in order."""
    x, y = op.x.rows, op.y.rows
    if not isinstance(op.rows, str):
        rows = as_indices("rows", op.rows).copy()
        require_within("rows", rows, 0, x - 1, f"one of the {x} rows of x")
        return rows, None
    if x == y:
        return None, None
    if op.rows == "shortest":
        return np.arange(min(x, y)), np.arange(min(x, y))
    return (np.zeros(y, np.int64), None) if x == 1 else (None, np.zeros(x, np.int64))


def _rows_of(side: Distinct, rows: Indices | None) -> Distinct:
    return (
        side if rows is None else side._replace(starts=side.starts[rows], counts=side.counts[rows])
    )


def _weights_with_gradient(
    context: Context, op: ops.Cross, x: Distinct, y: Distinct, dtype: str
) -> Array:
    from jagtree.kernels.autograd import merged_weights

    rows = len(x.counts)
    widths = y.counts.repeat(x.counts)
    x_picks = expand_ranges(x.starts[:rows], x.counts).repeat(widths)
    y_picks = expand_ranges(y.starts[:rows].repeat(x.counts), widths)
    factors = []
    for given, side, picks in ((op.x.weights, x, x_picks), (op.y.weights, y, y_picks)):
        merged = side.weights
        if needs_gradient(given):
            merged = merged_weights(context, cast(given, dtype), side.slots, op.duplicates == "sum")
        factors.append(context.gather(merged, picks))
    return factors[0] * factors[1]

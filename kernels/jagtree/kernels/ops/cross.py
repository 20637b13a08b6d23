"""cross: find each row's distinct ids, count the pairs, then hash them."""

from collections.abc import Iterator

import numpy as np

from jagtree.core import ops
from jagtree.core.arrays import (
    HOST_DTYPES,
    MAX_ITEMS,
    Array,
    Chunks,
    Indices,
    cast,
    dtype_name,
    require_within,
    wider_float,
)
from jagtree.core.coerce import as_indices
from jagtree.core.offsets import expand_ranges
from jagtree.core.ragged import Ragged
from jagtree.core.ragged.layout import Layout
from jagtree.kernels.context import Context, allocate, needs_gradient
from jagtree.kernels.jit import kernel
from jagtree.kernels.primitives.distinct import Distinct, Side


def cross(context: Context, op: ops.Cross) -> Ragged:
    return Crossing(context, op).whole()


class Crossing:
    """A cross that has been counted, and whose rows can be hashed a run at a time."""

    dtype = "float32"
    working = "float32"
    """The type in which weights are multiplied."""
    _is_differentiable = False

    def __init__(self, context: Context, op: ops.Cross) -> None:
        self._context, self._op = context, op
        given = op.x.weights, op.y.weights
        if given[0] is not None or given[1] is not None:
            names = ["float32" if each is None else dtype_name(each.dtype) for each in given]
            self.dtype = wider_float(*names)
            self.working = wider_float(self.dtype, "float32")
            self._is_differentiable = needs_gradient(*given)
        pairing = op.rows if isinstance(op.rows, str) else _checked_rows(op)
        x, y = _side(context, op.x, self.working), _side(context, op.y, self.working)
        add = op.duplicates == "sum"
        self._found = context.primitives.distinct(x, y, self.working, add, self._is_differentiable)
        x_spans, y_spans = self._spans = _paired_spans(self._found.spans, op.x.rows, pairing)
        context.budget.reserve_bytes(8 * len(x_spans))
        offsets = np.empty(len(x_spans) + 1, HOST_DTYPES["int64"])
        roughly = _count_pairs(x_spans, y_spans, offsets)
        self.layout = Layout((offsets,), op.x.layout.narrow and op.y.layout.narrow)
        self.size = self.layout.size if roughly < MAX_ITEMS else int(roughly)
        """Pay for this before reading `layout`, which may have overflowed."""

    def has_unit_weights(self) -> bool:
        """Whether every weight is plainly a float32 1. For sides on the host."""
        if self.dtype != "float32" or (self._found.repeats and self._op.duplicates == "sum"):
            return False
        return _weighs_one_each(self._op.x) and _weighs_one_each(self._op.y)

    def whole(self, with_weights: bool = True) -> Ragged:
        context, shape = self._context, (self.size,)
        ids = context.empty(shape, "int64")
        weights = context.empty(shape, self.working) if with_weights else None
        self._fill(ids, weights, 0, self.layout.rows)
        if weights is None:
            return Ragged.unchecked(context.give(ids), self.layout)
        if self._is_differentiable:
            weights = _weights_with_gradient(
                context, self._op, self._found, *self._spans, self.working
            )
        weights = cast(context.give(weights), self.dtype)
        return Ragged.unchecked(context.give(ids), self.layout, weights)

    def pieces(self, weights: Array | None, step: int) -> Iterator[Array]:
        """The ids, in whole rows and about `step` at a time. The caller pays for them.

        `weights` is filled along the way, if given.
        """
        offsets, start, first = self.layout.levels[0], 0, 0
        while first < self.size:
            is_last = first + step >= self.size
            stop = self.layout.rows if is_last else int(offsets.searchsorted(first + step))
            end = offsets.item(stop)
            ids = allocate((end - first,), "int64", self._context.triton)
            self._fill(ids, None if weights is None else weights[first:end], start, stop)
            yield ids
            start, first = stop, end

    def _fill(self, ids: Array, weights: Array | None, start: int, stop: int) -> None:
        if not len(ids):
            return
        (x, y), offsets = self._spans, self.layout.levels[0]
        if stop - start < self.layout.rows:
            x, y, offsets = x[start:stop], y[start:stop], offsets[start : stop + 1] - offsets[start]
        self._context.primitives.cross(ids, weights, self._found, x, y, offsets)
        if self._op.buckets is not None:
            self._context.primitives.modulo(ids, ids, self._op.buckets)


@kernel
def _count_pairs(x_spans: Indices, y_spans: Indices, offsets: Indices) -> float:
    """Also gives the total in a type that cannot overflow."""
    offsets[0], total = 0, 0.0
    for row in range(len(x_spans)):
        offsets[row + 1] = offsets[row] + x_spans[row, 1] * y_spans[row, 1]
        total += float(x_spans[row, 1]) * y_spans[row, 1]
    return total


def _weighs_one_each(x: Ragged) -> bool:
    _, weights = x.columns
    return weights is None or bool((cast(weights, "float32") == 1).all())


def _side(context: Context, x: Ragged, dtype: str) -> Side:
    ids, weights = x.columns
    weights = None if weights is None else context.take(context.cast(weights, dtype))
    return Side(context.take(context.cast(ids, "int64")), weights, x.layout.levels[0])


def _checked_rows(op: ops.Cross) -> Indices:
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
    context: Context, op: ops.Cross, found: Distinct, x: Indices, y: Indices, dtype: str
) -> Array:
    from jagtree.kernels.autograd import merged_weights

    given = [cast(context.give(context.weights_of(side)), dtype) for side in (op.x, op.y)]
    merged = merged_weights(context, Chunks(given).join(), found.slots, op.duplicates == "sum")
    (x_starts, x_counts), (y_starts, y_counts) = x.T, y.T
    widths = y_counts.repeat(x_counts)
    x_picks = expand_ranges(x_starts, x_counts).repeat(widths)
    y_picks = expand_ranges(y_starts.repeat(x_counts), widths)
    return context.gather(merged, x_picks) * context.gather(merged, y_picks)

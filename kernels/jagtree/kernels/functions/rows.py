"""Functions that move runs of items between rows."""

import math
from collections.abc import Sequence
from functools import partial

from jagtree.core.arrays import Array, joined, reinterpret
from jagtree.core.ops.window import PerRow, is_per_row
from jagtree.kernels.context import Context
from jagtree.kernels.functions.dispatch import function, gradient_of
from jagtree.kernels.functions.tables import scatter_add_rows
from jagtree.kernels.primitives.rows import Rows

Shape = tuple[int, ...]
_rows = partial(tuple.__new__, Rows)  # a third of the cost of calling Rows


def _row_counts(
    source: Array, starts: Array, ends: Array, offsets: Array, size: int, *options: PerRow
) -> list[list[int]]:
    counts = [len(source) if starts is None else len(starts) - (ends is None)]
    counts += [len(each) for each in (ends, *options) if is_per_row(each)]
    return [counts if offsets is None else [*counts, len(offsets) - 1]]


@function(
    "(Tensor source, Tensor? source_offsets, Tensor? source_ends, Tensor? offsets, SymInt size, "
    "bool|Tensor drop_left, bool|Tensor pad_left, int fill) -> Tensor",
    differentiable=1,
    reads_inputs=False,
    sizes=_row_counts,
)
def copy_rows(
    context: Context,
    source: Array,
    source_offsets: Array | None,
    source_ends: Array | None,
    offsets: Array | None,
    size: int,
    drop_left: PerRow,
    pad_left: PerRow,
    fill: int,
) -> Array:
    """Fits each row of `source` into a row of the result: cut if too long, and else padded.

    The source's rows are bounded by its offsets; or with `source_ends`, start at them; or with
    neither, it is `[rows, width, ...]`. The result is `size` items on `offsets`, or else
    `[rows, size, ...]`. `fill` is the bits of an element, repeated to 64.
    """
    shape, given = source.shape, context.to_backend
    if source_offsets is None:
        rows, item = shape[0], shape[2:]
    else:
        rows, item = source_offsets.shape[0] - int(source_ends is None), shape[1:]
    out = context.empty_like_items(
        (rows, size, *item) if offsets is None else (size, *item), source
    )
    if not context.must_fill(out):
        return context.to_caller(out)
    if source_offsets is None:
        old = rows, None, None, shape[1], rows * shape[1]
    else:
        old = (
            rows,
            given(source_offsets),
            source_ends if source_ends is None else given(source_ends),
            -1,
            shape[0],
        )
    new = (
        (rows, None, None, size, rows * size)
        if offsets is None
        else (rows, given(offsets), None, -1, size)
    )
    drop_left = drop_left if type(drop_left) is bool else given(drop_left, "bool")
    pad_left = pad_left if type(pad_left) is bool else given(pad_left, "bool")
    source = context.to_backend_bytes(source)
    context.backend.copy_rows(
        out, source, _rows(old), _rows(new), drop_left, pad_left, fill, context.budget
    )
    return context.to_caller(out)


@gradient_of(copy_rows)
def _(
    context: Context,
    wanted: Sequence[bool],
    gradient: Array,
    shape: Shape,
    starts: Array,
    ends: Array,
    offsets: Array,
    size: int,
    drop_left: PerRow,
    pad_left: PerRow,
    fill: int,
) -> tuple[Array]:
    if ends is None:  # the same copy backwards: what was padding is dropped, and the reverse
        back = shape[1] if starts is None else shape[0]
        return (copy_rows(context, gradient, offsets, None, starts, back, pad_left, drop_left, 0),)
    items = context.arange(shape[0])
    taken = copy_rows(context.inner, items, starts, ends, offsets, size, drop_left, pad_left, -1)
    flat = gradient.flatten(0, 1) if offsets is None else gradient
    return (scatter_add_rows(context, flat, taken.reshape(-1), shape[0]),)


@function(
    "(Tensor offsets, SymInt|Tensor keep) -> Tensor",
    sizes=lambda offsets, keep: [[len(offsets) - 1, len(keep) if is_per_row(keep) else None]],
)
def cut_offsets(context: Context, offsets: Array, keep: PerRow) -> Array:
    """The offsets of the same rows, with at most `keep` items each."""
    out = context.empty((offsets.shape[0],), "int64")
    if context.must_fill(out):
        keep = context.to_backend(keep) if is_per_row(keep) else keep
        context.backend.cut_offsets(out, context.to_backend(offsets), keep)
    return context.to_caller(out)


@function(
    "(Tensor left, Tensor right, Tensor offsets, Tensor left_offsets, SymInt prefix) -> Tensor",
    differentiable=2,
    reads_inputs=False,
    sizes=lambda left, right, offsets, left_offsets, prefix: [
        [(left.dtype, left.shape[1:]), (right.dtype, right.shape[1:])],
        [len(offsets) - 1, len(left_offsets) - 1],
    ],
)
def concat_rows(
    context: Context, left: Array, right: Array, offsets: Array, left_offsets: Array, prefix: int
) -> Array:
    """The items of both sides on `offsets`. A row has `prefix` of the right's before the left's."""
    size, *item = left.shape
    out = context.empty_like_items((size + right.shape[0], *item), left)
    if context.must_fill(out):
        left, right = (
            context.to_backend_bytes(joined(left)),
            context.to_backend_bytes(joined(right)),
        )
        offsets, left_offsets = context.to_backend(offsets), context.to_backend(left_offsets)
        context.backend.move_halves(
            out, left, right, offsets, left_offsets, prefix, context.budget, joins=True
        )
    return context.to_caller(out)


@gradient_of(concat_rows)
def _(
    context: Context,
    wanted: Sequence[bool],
    gradient: Array,
    left: Shape,
    right: Shape,
    *rows: Array,
) -> tuple[Array, Array]:
    offsets, left_offsets, prefix = rows
    return split_rows(context, gradient, offsets, left_offsets, prefix, left[0])


@function(
    "(Tensor source, Tensor offsets, Tensor left_offsets, SymInt prefix, SymInt left_size) "
    "-> (Tensor, Tensor)",
    differentiable=1,
    reads_inputs=False,
    sizes=lambda source, offsets, left_offsets, *_: [[len(offsets) - 1, len(left_offsets) - 1]],
)
def split_rows(
    context: Context,
    source: Array,
    offsets: Array,
    left_offsets: Array,
    prefix: int,
    left_size: int,
) -> tuple[Array, Array]:
    """The inverse of `concat_rows`."""
    total, *item = source.shape
    left = context.empty_like_items((left_size, *item), source)
    right = context.empty_like_items((total - left_size, *item), source)
    if context.must_fill(source):
        source = context.to_backend_bytes(joined(source))
        offsets, left_offsets = context.to_backend(offsets), context.to_backend(left_offsets)
        context.backend.move_halves(
            source, left, right, offsets, left_offsets, prefix, context.budget, joins=False
        )
    return context.to_caller(left), context.to_caller(right)


@gradient_of(split_rows)
def _(
    context: Context, wanted: Sequence[bool], left: Array, right: Array, shape: Shape, *rows: Array
) -> tuple[Array]:
    return (concat_rows(context, left, right, *rows[:3]),)


@function("(Tensor dense, int mask, int low, int high) -> Tensor")
def trimmed_lengths(context: Context, dense: Array, mask: int, low: int, high: int) -> Array:
    """The elements in each row, without the last run whose bits have `low <= b & mask <= high`."""
    out = context.empty((dense.shape[0],), "int64")
    if context.must_fill(out):
        flat = context.to_backend(dense).reshape(len(dense), math.prod(dense.shape[1:]))
        bits = reinterpret(flat, f"int{8 * flat.itemsize}")
        context.backend.trimmed_lengths(out, bits, mask, low, high, context.budget)
    return context.to_caller(out)

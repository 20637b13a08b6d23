"""Ops that move runs of items from one Ragged into another."""

from __future__ import annotations

from typing import overload

import numpy as np

from jagtree.core import ops
from jagtree.core.arrays import Array, Indices, first_true
from jagtree.core.dtypes import INT64_MAX, dtype_name, wider_float
from jagtree.core.entry_points import traceable
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.hints import ArrayLike, Keep, Sides
from jagtree.core.offsets import offsets_of
from jagtree.core.ops import Cut, CutBatch, Half, Halves, Operand
from jagtree.core.ops.window import Window, is_per_row, most
from jagtree.core.ragged import Layout, Many, Ragged
from jagtree.core.tracing import holds, smaller
from jagtree.kernels.context import Context, readable
from jagtree.kernels.executor import call, runs
from jagtree.kernels.functions.checks import checked_offsets
from jagtree.kernels.functions.rows import concat_rows, copy_rows, cut_offsets, split_rows
from jagtree.kernels.ops import plain
from jagtree.kernels.ops.dense import Selection
from jagtree.kernels.ops.nesting import move_rows

__all__ = ["concat", "cutoff", "split"]


@overload
def cutoff(x: Ragged, keep: Keep, drop: Sides = ..., pad: Sides = ...) -> Cut: ...
@overload
def cutoff(x: Many, keep: Keep, drop: Sides = ..., pad: Sides = ...) -> CutBatch: ...
@traceable
def cutoff(x: Ragged | Many, keep: Keep, drop: Sides = "right", pad: Sides = "right") -> object:
    """Keeps at most `keep` items of each row, and drops the rest from the `drop` side.

    `pad` is the side that padding would go on. With two levels the items are the inner lists, and
    short rows gain empty ones. Each option is one value, or an array with one per row.

    Many features, as a mapping or a RaggedBatch, give a CutBatch. Their options are one value, a
    mapping by name, or a `[features, rows]` array.
    """
    return plain.cutoff(x, keep, drop, pad) or call(ops.Cutoff(x, keep, drop, pad))


@runs(ops.Cutoff)
def _cutoff(context: Context, op: ops.Cutoff) -> Cut | CutBatch:
    if not op.is_for_reply:  # a plan may keep `dropped` and `padded`
        context.budget.reserve_scratch(16 * sum([stack.x.rows for stack in op.stacks]))
    return op.result([cut(context, x, window) for x, window, _ in op.stacks], call)


def cut(context: Context, x: Ragged, window: Window) -> Ragged:
    """The kept items of each row. With inner lists, rows are also padded with empty ones."""
    context = context.for_rows_of(x)
    offsets, (keep, drop_left, pad_left) = context.place(x.layout).levels[0], window
    if x.levels == 1:
        kept, pad_left = _kept_layout(context, x, offsets, keep), False
    elif is_per_row(keep):
        context.require_shape((x.rows, *most([keep])))
        bounds = offsets_of(context.inner.to_caller(keep))
        kept = context.layout([bounds], x.layout.narrow, context.size_of(bounds), 0)
    else:
        context.require_shape((x.rows, keep))
        kept = _uniform(context, x.rows, keep, x.layout.narrow)

    def move(on: Context, column: Array) -> tuple[Array]:
        new = kept.levels[0], kept.capacity
        return (copy_rows(on, column, offsets, None, *new, drop_left, pad_left, 0),)

    return move_rows(context, [x], move, [kept], [None])[0]


def cut_in_place(context: Context, x: Ragged, window: Window) -> Ragged:
    """A lazy `cut`, for a fused `to_dense`, whose copy then reads the kept items in place."""
    values = readable(x.columns[0])
    if x.levels > 1 or x.dtype == "string" or context.needs_gradient(values):
        return cut(context, x, window)
    offsets, drop_left = context.place(x.layout).levels[0], window.drop_left
    kept = _kept_layout(context, x, offsets, window.keep)
    starts, lengths = offsets[:-1], kept.lengths()
    if is_per_row(drop_left):
        starts = starts + (offsets[1:] - lengths - starts) * context.inner.to_caller(drop_left)
    elif drop_left:
        starts = offsets[1:] - lengths
    return Ragged.unchecked(Selection(values, starts, starts + lengths), kept)


def _kept_layout(context: Context, x: Ragged, offsets: Array, keep: Operand) -> Layout:
    room = x.layout.capacity
    if context.is_resident and not is_per_row(keep):
        room = smaller(room, x.rows * smaller(keep, room))
    return context.layout([cut_offsets(context.inner, offsets, keep)], x.layout.narrow, None, room)


@traceable
def concat(left: Ragged | ArrayLike, right: Ragged | ArrayLike, prefix: int = 0) -> Ragged:
    """Per row: the first `prefix` items of `right`, all of `left`, then the rest of `right`.

    Either side may be dense, `[rows, n, ...]`. A side without weights has weights of 1.
    """
    out = plain.concat(left, right, prefix)
    return call(ops.Concat(left, right, prefix)) if out is None else out


@runs(ops.Concat)
def _concat(context: Context, op: ops.Concat) -> Ragged:
    example = op.left if type(op.left) is Ragged else op.right
    if type(example) is Ragged:
        context = context.for_rows_of(example)
    left, right = _as_ragged(context, op.left, example), _as_ragged(context, op.right, example)
    if left.columns[1] is not None or right.columns[1] is not None:
        left, right = _weighted_alike(context, left, right)
    lefts, rights = context.place(left.layout).levels[0], context.place(right.layout).levels[0]
    if op.prefix and context.checks_on_host(right.layout):
        _require_prefix(op.prefix, right.layout.host.lengths())
    elif op.prefix:
        rule = "concat: a row of right is shorter than the prefix"
        rights = checked_offsets(context, rights, -1, op.prefix, INT64_MAX, rule)
    context.budget.reserve_bytes(8 * left.rows)
    offsets, size = lefts + rights, _outer_size(left) + _outer_size(right)
    outer = context.layout([offsets], left.layout.narrow and right.layout.narrow, size, 0)

    def move(on: Context, first: Array, second: Array) -> tuple[Array]:
        return (concat_rows(on, first, second, offsets, lefts, op.prefix),)

    return move_rows(context, [left, right], move, [outer], [op.result_spec().max_len], True)[0]


@traceable
def split(x: Ragged, left: Half = None, right: Half = None, prefix: int = 0) -> Halves:
    """The inverse of `concat`, given either side's fixed length, offsets, or Ragged.

    The right side includes the prefix.
    """
    return plain.split(x, left, right, prefix) or call(ops.Split(x, left, right, prefix))


@runs(ops.Split)
def _split(context: Context, op: ops.Split) -> Halves:
    context, x = context.for_rows_of(op.x), op.x
    given = [side for side in (op.left, op.right) if isinstance(side, Layout)]
    if checks_on_host := context.checks_on_host(x.layout, *given):
        _require_halves(op)
    x.sized_columns()
    context.budget.reserve_bytes(16 * x.rows)
    offsets, total = context.place(x.layout).levels[0], _outer_size(x)
    left, right = (_half(context, op, name, total) for name in ("left", "right"))
    known = right if left is None else left
    assert known is not None
    rest, prefix = offsets - known.levels[0], 0 if left is None else op.prefix
    if not checks_on_host:
        rule = plain.SPLIT_RULE
        rest = checked_offsets(context, rest, -1, prefix, INT64_MAX, rule)
        if right is not None and left is not None:
            rest = rest + checked_offsets(context, rest - right.levels[0], 0, 0, 0, rule)
        elif right is not None and op.prefix:
            rest = offsets - checked_offsets(
                context, offsets - rest, -1, op.prefix, INT64_MAX, rule
            )
    other = context.layout([rest], x.layout.narrow, total - known.size, 0)
    halves = (other, known) if left is None else (known, other)

    def move(on: Context, column: Array) -> tuple[Array, Array]:
        return split_rows(on, column, offsets, halves[0].levels[0], op.prefix, halves[0].size)

    return Halves(*move_rows(context, [x], move, halves, op.fixed_lengths()))


def _half(context: Context, op: ops.Split, name: str, total: int) -> Layout | None:
    """The outermost level of one side of a split, if the caller described it."""
    side, narrow = getattr(op, name), op.x.layout.narrow
    if side is None:
        return None
    size = _outer_size(side) if isinstance(side, Layout) else side * op.x.rows
    if not holds(size <= total):
        raise InvalidArgumentError(f"{name} takes {size} items, but x has only {total}")
    if not isinstance(side, Layout):
        return _uniform(context, op.x.rows, side, narrow)
    side = context.place(side)
    if len(side.levels) == 1 and side.narrow == narrow:
        return side  # so that the half's nested tensors combine with the caller's
    return context.layout(side.levels[:1], narrow, size, 0)


def _outer_size(x: Ragged | Layout) -> int:
    """The number of outermost items. With one level, it may wait for a device."""
    layout = x if isinstance(x, Layout) else x.layout
    return layout.size if len(layout.levels) == 1 else layout.levels[1].shape[0] - 1


def _uniform(context: Context, rows: int, length: int, narrow: bool) -> Layout:
    context.budget.reserve_rows(rows)
    return context.layout([context.arange(rows + 1) * length], narrow, rows * length, 0)


def _as_ragged(context: Context, side: Operand, example: Operand) -> Ragged:
    """A side of a concat, of known size. A dense one takes the other's type of offsets."""
    if type(side) is Ragged:
        side.sized_columns()
        return side
    rows, length, *item = side.shape
    context.require_shape(side.shape)
    layout = _uniform(context, rows, length, type(example) is Ragged and example.layout.narrow)
    return Ragged.unchecked(side.reshape(rows * length, *item), layout)


def _weighted_alike(context: Context, *sides: Ragged) -> list[Ragged]:
    """The sides with weights of one type."""
    dtypes = [dtype_name(x.weights.dtype) for x in sides if x.weights is not None]
    dtype = wider_float(dtypes[0], dtypes[-1])
    return [
        Ragged.unchecked(x.values, x.layout, context.cast(context.weights_of(x), dtype))
        for x in sides
    ]


def _require_halves(op: ops.Split) -> None:
    total, lengths = op.x.layout.host.lengths(), []
    for name in ("left", "right"):
        own = side.host.lengths() if isinstance(side := getattr(op, name), Layout) else side
        if own is not None and (at := first_true(own > total)) is not None:
            taken = own[at] if is_per_row(own) else own
            raise InvalidArgumentError(
                f"{name} takes {taken} items of row {at}, but x has only {total[at]} there"
            )
        lengths.append(own)
    left, right = lengths
    if left is not None and right is not None:
        both = np.broadcast_to(left, len(total)) + right
        if (at := first_true(both != total)) is not None:
            raise InvalidArgumentError(
                f"row {at} of x has {total[at]} items; left and right add up to {both[at]}"
            )
    if op.prefix:
        _require_prefix(op.prefix, total - left if right is None else np.zeros_like(total) + right)


def _require_prefix(prefix: int, right: Indices) -> None:
    if (at := first_true(right < prefix)) is not None:
        raise InvalidArgumentError(
            f"row {at} of right has {right[at]} items; expected at least the prefix, {prefix}"
        )

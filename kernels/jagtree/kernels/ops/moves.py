"""Ops that move runs of items from one Ragged into another."""

from __future__ import annotations

from typing import overload

import numpy as np

from jagtree.core import ops
from jagtree.core.arrays import Array, Indices, first_true
from jagtree.core.dtypes import dtype_name, wider_float
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.hints import ArrayLike, Keep, Sides
from jagtree.core.offsets import offsets_of
from jagtree.core.ops import Cut, CutBatch, Half, Halves, Operand
from jagtree.core.ops.window import Window
from jagtree.core.ragged import Layout, LazyStack, Many, Ragged
from jagtree.core.strings import Strings
from jagtree.core.tracing import compile_disabled
from jagtree.kernels.budget import require_shape
from jagtree.kernels.context import Context
from jagtree.kernels.executor import call, runs
from jagtree.kernels.primitives.segments import Segments, Selection, cut_rows, slots_needed

__all__ = ["concat", "cutoff", "split"]


@overload
def cutoff(x: Ragged, keep: Keep, drop: Sides = ..., pad: Sides = ...) -> Cut: ...
@overload
def cutoff(x: Many, keep: Keep, drop: Sides = ..., pad: Sides = ...) -> CutBatch: ...
@compile_disabled
def cutoff(x: Ragged | Many, keep: Keep, drop: Sides = "right", pad: Sides = "right") -> object:
    """Keeps at most `keep` items of each row, and drops the rest from the `drop` side.

    `pad` is the side that padding would go on. With two levels the items are the inner lists, and
    short rows gain empty ones. Each option is one value, or an array with one per row.

    Many features, as a mapping or a RaggedBatch, give a CutBatch. Their options are one value, a
    mapping by name, or a `[features, rows]` array.
    """
    return call(ops.Cutoff(x, keep, drop, pad))


@runs(ops.Cutoff)
def _cutoff(context: Context, op: ops.Cutoff) -> Cut | CutBatch:
    kept = [cut(context, x, window) for x, window, _ in op.stacks]
    return op.result(kept, call)


def cut(context: Context, x: Ragged, window: Window) -> Ragged:
    """The kept items of each row. With inner lists, rows are also padded with empty ones."""
    offsets, nested = x.layout.levels[0], x.levels > 1
    if nested:
        context.budget.reserve_bytes(8 * slots_needed(window.keep, x.rows))
    segments = cut_rows(offsets[:-1], offsets[1:], window, padded=nested)
    outer = offsets_of(np.broadcast_to(window.keep, x.rows)) if nested else segments.targets
    return move(context, x, segments, outer)


def cut_in_place(context: Context, x: Ragged, window: Window) -> Ragged:
    """A lazy `cut`, for a fused `to_dense`, whose copy then reads the kept items in place."""
    if x.levels > 1 or x.dtype == "string":
        return cut(context, x, window)
    offsets = x.layout.levels[0]
    segments = cut_rows(offsets[:-1], offsets[1:], window, padded=False)
    return Ragged.unchecked(Selection(x.columns[0], segments), Layout((segments.targets,)))


@compile_disabled
def concat(left: Ragged | ArrayLike, right: Ragged | ArrayLike, prefix: int = 0) -> Ragged:
    """Per row: the first `prefix` items of `right`, all of `left`, then the rest of `right`.

    Either side may be dense, `[rows, n, ...]`. A side without weights has weights of 1.
    """
    return call(ops.Concat(left, right, prefix))


@runs(ops.Concat)
def _concat(context: Context, op: ops.Concat) -> Ragged:
    left, right = _as_ragged(context, op.left, op.right), _as_ragged(context, op.right, op.left)
    _require_prefix(op.prefix, right.layout.lengths())
    both = LazyStack(("left", "right"), _weighted_alike(context, left, right)).packed
    rows, offsets = left.rows, both.layout.levels[0]
    lengths = offsets[1:] - offsets[:-1]
    # Three segments a row: the prefix, the left side, the rest of the right side.
    starts, counts = np.empty((2, rows, 3), np.int64)
    starts[:, 0], counts[:, 0] = offsets[rows:-1], op.prefix
    starts[:, 1], counts[:, 1] = offsets[:rows], lengths[:rows]
    starts[:, 2], counts[:, 2] = offsets[rows:-1] + op.prefix, lengths[rows:] - op.prefix
    segments = _end_to_end(starts, counts)
    return move(context, both, segments, segments.targets[::3].copy(), op.result_spec().max_len)


@compile_disabled
def split(x: Ragged, left: Half = None, right: Half = None, prefix: int = 0) -> Halves:
    """The inverse of `concat`, given either side's fixed length, offsets, or Ragged.

    The right side includes the prefix.
    """
    return call(ops.Split(x, left, right, prefix))


@runs(ops.Split)
def _split(context: Context, op: ops.Split) -> Halves:
    offsets, total = op.x.layout.levels[0], op.x.layout.lengths()
    left, right = (_side_lengths(name, getattr(op, name), total) for name in ("left", "right"))
    if left is None:
        left = total - right
    elif right is not None and (at := first_true(left + right != total)) is not None:
        raise InvalidArgumentError(
            f"row {at} of x has {total[at]} items; left and right add up to {(left + right)[at]}"
        )
    _require_prefix(op.prefix, total - left)
    starts, counts = np.empty((2, len(total), 2), np.int64)
    starts[:, 0], counts[:, 0] = offsets[:-1], op.prefix
    starts[:, 1], counts[:, 1] = offsets[:-1] + op.prefix + left, total - left - op.prefix
    inner, outer = _end_to_end(offsets[:-1] + op.prefix, left), _end_to_end(starts, counts)
    halves = op.result_spec()
    return Halves(
        move(context, op.x, inner, inner.targets, halves["left"].max_len),
        move(context, op.x, outer, outer.targets[::2].copy(), halves["right"].max_len),
    )


def move(
    context: Context, x: Ragged, segments: Segments, outer: Indices, max_len: int | None = None
) -> Ragged:
    """Rows bounded by `outer`, of the segments of x's outermost items. A gap holds empty lists."""
    context.budget.reserve_bytes(outer.nbytes)
    levels = [outer]
    for offsets in x.layout.levels[1:]:
        moved, segments = _move_lists(context, offsets, segments)
        levels.append(moved)
    values, weights = x.columns
    return Ragged.unchecked(
        move_column(context, values, segments),
        Layout(tuple(levels), x.layout.narrow),
        None if weights is None else context.copy(weights, segments),
        max_len,
    )


def move_column(context: Context, column: Array, segments: Segments) -> Array:
    if type(column) is not Strings:
        return context.copy(column, segments)
    offsets, segments = _move_lists(context, column.offsets, segments)
    return Strings.unchecked(context.host.copy(column.data, segments), offsets)


def _move_lists(context: Context, offsets: Indices, lists: Segments) -> tuple[Indices, Segments]:
    """The offsets of the moved lists, and the segments that move their items."""
    moved = offsets_of(context.host.copy(offsets[1:] - offsets[:-1], lists))
    starts, ends = offsets[lists.starts], offsets[lists.starts + lists.counts]
    return moved, Segments(starts, ends - starts, moved[lists.targets])


def _end_to_end(starts: Indices, counts: Indices) -> Segments:
    return Segments(starts.reshape(-1), counts.reshape(-1), offsets_of(counts.reshape(-1)))


def _as_ragged(context: Context, side: Operand, other: Operand) -> Ragged:
    """A dense side takes the other's type of offsets."""
    if type(side) is Ragged:
        return side
    rows, length, *item = side.shape
    require_shape(side.shape)
    context.budget.reserve_bytes(8 * rows)
    layout = Layout.uniform(rows, length, type(other) is Ragged and other.layout.narrow)
    return Ragged.unchecked(side.reshape(rows * length, *item), layout)


def _weighted_alike(context: Context, *sides: Ragged) -> list[Ragged]:
    """The sides with weights of one type, or with none if neither has any."""
    dtypes = [dtype_name(x.weights.dtype) for x in sides if x.weights is not None]
    if not dtypes:
        return list(sides)
    dtype = wider_float(dtypes[0], dtypes[-1])
    return [
        Ragged.unchecked(x.values, x.layout, context.cast(context.weights_of(x), dtype))
        for x in sides
    ]


def _side_lengths(name: str, side: Operand, total: Indices) -> Array:
    if side is None:
        return None
    lengths = side.lengths() if type(side) is Layout else np.full(len(total), side)
    if (at := first_true(lengths > total)) is not None:
        raise InvalidArgumentError(
            f"{name} takes {lengths[at]} items of row {at}, but x has only {total[at]} there"
        )
    return lengths


def _require_prefix(prefix: int, right: Indices) -> None:
    if prefix and (at := first_true(right < prefix)) is not None:
        raise InvalidArgumentError(
            f"row {at} of right has {right[at]} items; expected at least the prefix, {prefix}"
        )

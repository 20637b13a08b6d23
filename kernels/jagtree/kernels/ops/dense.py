"""Ops between ragged rows and padded arrays."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from typing import overload

import numpy as np

from jagtree.core.arrays import Array, reinterpret, repeat
from jagtree.core.coerce import as_scalar
from jagtree.core.dtypes import FLOATS, NUMBERS, dtype_name
from jagtree.core.entry_points import traceable
from jagtree.core.hints import ArrayLike, Offsets, Scalar, Side, Sides, Widths
from jagtree.core.offsets import offsets_of
from jagtree.core.ops import FromDense, Operand, ToDense, Unpad, as_fill, as_widths
from jagtree.core.ops.window import (
    PerRow,
    entry,
    for_batch,
    is_per_row,
    ragged_batches,
    sides,
    spread,
)
from jagtree.core.ragged import DenseBatch, Features, Layout, Many, Ragged, RaggedBatch
from jagtree.kernels.context import Context, readable
from jagtree.kernels.executor import call, runs
from jagtree.kernels.functions.checks import checked_offsets
from jagtree.kernels.functions.rows import copy_rows, trimmed_lengths
from jagtree.kernels.ops import plain

__all__ = ["from_dense", "to_dense", "unpad"]


class Selection:
    """A cut that is not copied yet: the values of its source, and where each kept row is there."""

    def __init__(self, source: Array, starts: Array, ends: Array) -> None:
        self.source, self.starts, self.ends = source, starts, ends
        self.dtype, self.shape = source.dtype, source.shape


@overload
def to_dense(
    x: Ragged, widths: Widths = ..., fill: Scalar = ..., drop: Sides = ..., pad: Sides = ...
) -> Array: ...
@overload
def to_dense(
    x: Many, widths: Widths = ..., fill: Scalar = ..., drop: Sides = ..., pad: Sides = ...
) -> Mapping[str, Array]: ...
@traceable
def to_dense(
    x: Ragged | Many,
    widths: Widths = None,
    fill: Scalar = 0,
    drop: Sides = "right",
    pad: Sides = "right",
) -> object:
    """Pads rows with `fill` to `[rows, a width per level..., item shape...]`.

    A width of None is the declared `max_len`, else the longest row, as "longest" always is. Only an
    explicit width cuts, from the `drop` side, and a cut list takes its sublists with it.
    Many features give a mapping by name; `widths` may then be a mapping too.
    """
    out = plain.to_dense(x, widths, fill, drop, pad)
    return call(ToDense(x, widths, fill, drop, pad)) if out is None else out


@runs(ToDense)
def _to_dense(context: Context, op: ToDense) -> Array | Features:
    if isinstance(op.x, Features):
        batches = ragged_batches(op.x, NUMBERS)
        return Features(op.x.names, [_batch_to_dense(context, op, batch) for batch in batches])
    x = op.x
    widths: list[Operand] = list(op.widths or [None] * x.levels)
    if widths[0] is None:
        widths[0] = x.max_len
    if any(map(_is_longest, widths)):
        widths = [most if _is_longest(w) else w for w, most in zip(widths, x.layout.longest())]
    context.require_shape(shape := (x.rows, *widths, *x.columns[0].shape[1:]))
    by_level = [[width] for width in widths]
    out = padded(context, x, [x.rows], by_level, op.drop_left, op.pad_left, op.fill_bits)
    return out if len(widths) == 1 else out.reshape(shape)


def _batch_to_dense(context: Context, op: ToDense, batch: RaggedBatch) -> DenseBatch:
    x, item = batch.packed, batch.packed.columns[0].shape[1:]
    drop_left = for_batch("drop", op.drop, sides, batch)
    pad_left = for_batch("pad", op.pad, sides, batch)
    fill = as_fill(op.fill, x.dtype, entry("fill", batch.names[0]))
    widths = _batch_widths(op.widths, batch)
    shapes = list(zip(batch.counts, *widths))
    if not context.is_traced:
        for shape in set(shapes):
            context.require_shape((*shape, *item))
    out = padded(context, x, batch.counts, widths, drop_left, pad_left, fill)
    return DenseBatch(batch.names, out.reshape(sum(map(math.prod, shapes)), *item), shapes)


def _is_longest(width: object) -> bool:
    return width is None or type(width) is str


def _batch_widths(option: Operand, batch: RaggedBatch) -> list[Sequence[int]]:
    """[levels, features], without unpacking any feature."""
    levels, names = batch.packed.levels, batch.names
    if isinstance(option, Mapping):
        given = [as_widths(entry("widths", name), option[name], levels) for name in names]
    else:
        given = [as_widths(entry("widths", names[0]), option, levels)] * len(names)
    widths: list[Sequence[int]] = list(zip(*[each or [None] * levels for each in given]))
    if batch.max_lens:
        widths[0] = [own if w is None else w for w, own in zip(widths[0], batch.max_lens)]
    if {type(None), str}.isdisjoint([kind for level in widths for kind in map(type, level)]):
        return widths
    return [
        [most if _is_longest(w) else w for w, most in zip(*level)]
        for level in zip(widths, batch.packed.layout.longest_in(batch.counts))
    ]


def padded(
    context: Context,
    x: Ragged,
    counts: Sequence[int],
    widths: Sequence[Sequence[int]],
    drop_left: PerRow,
    pad_left: PerRow,
    fill: int,
) -> Array:
    """Pads features of `counts` rows to `widths`, [levels, features].

    The result is [lists, width, ...] if their last widths are equal, and else [slots, ...]. Each
    outer level pads the bounds of the next one's lists, as if they were values.
    """
    values, levels = readable(x.columns[0]), context.place(x.layout).levels
    starts, ends = levels[0], None
    if type(values) is Selection:
        values, starts, ends = values.source, values.starts, values.ends
    for offsets, own in zip(levels[1:], widths):
        new_offsets, size = _slots(context, x.layout, counts, own)
        starts, ends = [
            copy_rows(
                context.inner, bounds, starts, ends, new_offsets, size, drop_left, pad_left, 0
            ).reshape(-1)
            for bounds in (offsets[:-1], offsets[1:])
        ]
        counts, each = [n * w for n, w in zip(counts, own)], size
        if is_per_row(drop_left) or is_per_row(pad_left):
            context.budget.reserve_scratch(2 * sum(counts))
        if new_offsets is not None:
            each = new_offsets[1:] - new_offsets[:-1]
        drop_left, pad_left = (
            repeat(context.inner.to_caller(side), each, sum(counts)) if is_per_row(side) else side
            for side in (drop_left, pad_left)
        )
    new_offsets, size = _slots(context, x.layout, counts, widths[-1])
    return copy_rows(context, values, starts, ends, new_offsets, size, drop_left, pad_left, fill)


def _slots(
    context: Context, layout: Layout, counts: Sequence[int], widths: Sequence[int]
) -> tuple[Array | None, int]:
    """The `offsets` and `size` of a `copy_rows` that gives each feature's rows its own width."""
    if len(widths) == 1 or len(set(map(str, widths) if context.is_traced else widths)) == 1:
        return None, widths[0]
    context.require_shape((size := sum(map(operator.mul, counts, widths)),))
    context.budget.reserve_bytes(8 * sum(counts))
    context.budget.reserve_rows(sum(counts))
    return offsets_of(context.inner.to_caller(spread(widths, counts, layout))), size


@traceable
def unpad(dense: ArrayLike, offsets: Ragged | Offsets, pad: Side = "right") -> Ragged:
    """The inverse of `to_dense` for known `offsets`: arrays, or a Ragged that has them."""
    out = plain.unpad(dense, offsets, pad)
    return call(Unpad(dense, offsets, pad)) if out is None else out


@runs(Unpad)
def _unpad(context: Context, op: Unpad) -> Ragged:
    context.budget.reserve_bytes(op.offsets.nbytes)
    context.require_shape(shape := op.dense.shape)
    layout, pad_left = context.place(op.offsets), op.pad == "left"
    levels, sizes = list(layout.levels), [each.shape[0] - 1 for each in layout.levels[1:]]
    if context.checks_on_host(layout):
        op.require_fit()
    else:
        rule = "unpad: a row is longer than the array is wide"
        for level, width in enumerate(shape[1 : 1 + len(levels)]):
            levels[level] = checked_offsets(context, levels[level], -1, 0, width, rule)
    # Each outer level finds the slots of the next one's lists, by unpadding their numbers.
    starts = ends = None
    for level, size in enumerate(sizes):
        slots = context.arange(math.prod(shape[: level + 2]))
        slots = slots if level else slots.reshape(shape[:2])
        found = copy_rows(
            context.inner, slots, starts, ends, levels[level], size, pad_left, pad_left, 0
        )
        starts, ends = found * shape[level + 2], (found + 1) * shape[level + 2]
    source = op.dense
    if sizes:
        source = source.reshape(math.prod(shape[: len(levels) + 1]), *shape[len(levels) + 1 :])
    values = copy_rows(
        context, source, starts, ends, levels[-1], layout.capacity, pad_left, pad_left, 0
    )
    return context.ragged(values, layout)


@traceable
def from_dense(dense: ArrayLike, fill: Scalar = 0) -> Ragged:
    """The rows of `dense`, without their trailing `fill`.

    Fill before a row's last other item stays.
    """
    return call(FromDense(dense, fill))


@runs(FromDense)
def _from_dense(context: Context, op: FromDense) -> Ragged:
    item = op.dense.shape[2:]
    context.require_shape(op.dense.shape)
    context.budget.reserve_rows(op.dense.shape[0])
    matching = _bits_equal_to(op.fill, dtype_name(op.dense.dtype))
    dense = context.to_caller(op.dense) if context.is_resident else op.dense
    elements, each = trimmed_lengths(context.inner, dense, *matching), math.prod(item)
    offsets = offsets_of((elements + (each - 1)) // each if item and each else elements)
    layout = context.layout([offsets], False, context.size_of(offsets), 0)
    values = copy_rows(context, dense, None, None, offsets, layout.size, False, False, 0)
    return context.ragged(values, layout)


def _as_bits(array: Array) -> Array:
    return reinterpret(array, f"int{8 * array.itemsize}")


def _bits_equal_to(fill: Scalar, dtype: str) -> tuple[int, int, int]:
    """A mask and the range of masked bits that equal `fill`: -0.0 equals 0.0, and NaN any NaN."""
    bits = int(_as_bits(as_scalar("fill", fill, dtype))[0])
    if dtype not in FLOATS:
        return -1, bits, bits
    infinity = _as_bits(as_scalar("fill", math.inf, dtype))
    unsigned = int(np.iinfo(infinity.dtype).max)
    if bits & unsigned > infinity[0]:
        return unsigned, int(infinity[0]) + 1, unsigned
    return (-1, bits, bits) if bits & unsigned else (unsigned, 0, 0)

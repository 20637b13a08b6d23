"""Ops between ragged rows and padded arrays."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import overload

import numpy as np

from jagtree.core.arrays import Array, NDArray, reinterpret
from jagtree.core.coerce import as_scalar
from jagtree.core.dtypes import FLOATS, NUMBERS, dtype_name
from jagtree.core.hints import ArrayLike, Offsets, Scalar, Side, Sides, Widths
from jagtree.core.offsets import expand_ranges, offsets_of
from jagtree.core.ops import FromDense, Operand, ToDense, Unpad, as_fill, as_widths
from jagtree.core.ops.window import Window, entry, for_all_rows, for_batch, ragged_batches, sides
from jagtree.core.ragged import DenseBatch, Features, Layout, Many, Ragged, RaggedBatch
from jagtree.core.tracing import compile_disabled
from jagtree.kernels.budget import require_shape
from jagtree.kernels.context import Context
from jagtree.kernels.executor import call, runs
from jagtree.kernels.primitives.segments import Segments, cut_rows

__all__ = ["from_dense", "to_dense", "unpad"]

RIGHT = np.array([False])


@overload
def to_dense(
    x: Ragged, widths: Widths = ..., fill: Scalar = ..., drop: Sides = ..., pad: Sides = ...
) -> Array: ...
@overload
def to_dense(
    x: Many, widths: Widths = ..., fill: Scalar = ..., drop: Sides = ..., pad: Sides = ...
) -> Mapping[str, Array]: ...
@compile_disabled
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
    return call(ToDense(x, widths, fill, drop, pad))


@runs(ToDense)
def _to_dense(context: Context, op: ToDense) -> Array | Features:
    if isinstance(op.x, Features):
        batches = ragged_batches(op.x, NUMBERS)
        return Features(op.x.names, [_batch_to_dense(context, op, batch) for batch in batches])
    x, values = op.x, op.x.columns[0]
    widths = _widths(op.widths, x)
    shape = (x.rows, *widths, *values.shape[1:])
    require_shape(shape)
    segments = padded(x.layout, widths, op.drop_left, op.pad_left)
    return context.copy(values, segments, op.typed_fill).reshape(shape)


def _batch_to_dense(context: Context, op: ToDense, batch: RaggedBatch) -> DenseBatch:
    x, values = batch.packed, batch.packed.columns[0]
    drop_left = for_batch("drop", op.drop, sides, batch)
    pad_left = for_batch("pad", op.pad, sides, batch)
    if isinstance(op.widths, Mapping):
        given = [as_widths(entry("widths", n), op.widths[n], x.levels) for n in batch.names]
    else:
        given = [as_widths(entry("widths", batch.names[0]), op.widths, x.levels)]
    fill = as_fill(op.fill, x.dtype, entry("fill", batch.names[0]))
    if x.levels == 1:
        widths = _row_widths(given, batch)
        require_shape((x.rows, max(widths), *values.shape[1:]))
        segments = padded_rows(batch, widths, drop_left, pad_left)
        shapes: list[tuple[int, ...]] = list(zip(batch.rows.tolist(), widths))
    else:
        segments, shapes = _padded_lists(batch, given, drop_left, pad_left)
    return DenseBatch(batch.names, context.copy(values, segments, fill), shapes)


def _widths(given: Sequence[Operand] | None, x: Ragged) -> list[int]:
    widths = list(given or [None] * x.levels)
    if widths[0] is None:
        widths[0] = x.max_len
    return [w if type(w) is int else x.layout.longest(level) for level, w in enumerate(widths)]


def _row_widths(given: Sequence[Operand], batch: RaggedBatch) -> list[int]:
    """`_widths` for one-level features, without unpacking any. `given` may have one for all."""
    widths = [each and each[0] for each in given] * (len(batch) // len(given))
    if None in widths and batch.max_lens:
        widths = [own if w is None else w for w, own in zip(widths, batch.max_lens)]
    if set(map(type, widths)) == {int}:
        return widths
    return [w if type(w) is int else most for w, most in zip(widths, batch.longest_rows().tolist())]


def padded(
    layout: Layout, widths: Sequence[int], drop_left: NDArray, pad_left: NDArray
) -> Segments:
    """Where each innermost list goes in `[rows, *widths]`, which `require_shape` allowed."""
    offsets = layout.levels[0]
    window = Window(for_all_rows(widths[0]), drop_left, pad_left)
    segments = cut_rows(offsets[:-1], offsets[1:], window, padded=True)
    for offsets, width in zip(layout.levels[1:], widths[1:]):
        lists = expand_ranges(segments.starts, segments.counts)
        slots = expand_ranges(segments.targets[:-1], segments.counts)
        inherited = [s if len(s) == 1 else s.repeat(segments.counts) for s in window[1:]]
        window, size = Window(for_all_rows(width), *inherited), segments.size * width
        segments = cut_rows(offsets[lists], offsets[lists + 1], window, padded=True)
        segments.targets[:-1] += (slots - np.arange(len(slots))) * width
        segments.targets[-1] = size
    return segments


def padded_rows(
    batch: RaggedBatch, widths: list[int], drop_left: NDArray, pad_left: NDArray
) -> Segments:
    """`padded` for one-level features, each with a width of its own."""
    keep = for_all_rows(widths[0]) if len(set(widths)) == 1 else np.repeat(widths, batch.rows)
    offsets = batch.packed.layout.levels[0]
    return cut_rows(offsets[:-1], offsets[1:], Window(keep, drop_left, pad_left), padded=True)


def _padded_lists(
    batch: RaggedBatch, given: Sequence[Operand], drop_left: NDArray, pad_left: NDArray
) -> tuple[Segments, list[tuple[int, ...]]]:
    """`padded` for each feature in turn, as one copy."""
    pieces, shapes, items, size = [], [], 0, 0
    for index, (x, widths) in enumerate(zip(batch.values(), cycle(given))):
        shapes.append((x.rows, *_widths(widths, x)))
        require_shape((*shapes[-1], *x.values.shape[1:]))
        rows = slice(*batch.row_starts[index : index + 2])
        own_sides = [side if len(side) == 1 else side[rows] for side in (drop_left, pad_left)]
        starts, counts, targets = padded(x.layout, shapes[-1][1:], *own_sides)
        pieces.append((starts + items, counts, targets[:-1] + size))
        items, size = items + x.layout.size, size + int(targets[-1])
        require_shape((size,))
    starts, counts, targets = map(np.concatenate, zip(*pieces))
    return Segments(starts, counts, np.append(targets, size)), shapes


@compile_disabled
def unpad(dense: ArrayLike, offsets: Ragged | Offsets, pad: Side = "right") -> Ragged:
    """The inverse of `to_dense` for known `offsets`: arrays, or a Ragged that has them."""
    return call(Unpad(dense, offsets, pad))


@runs(Unpad)
def _unpad(context: Context, op: Unpad) -> Ragged:
    context.budget.reserve_bytes(op.offsets.nbytes)
    return _without_padding(context, op.dense, op.offsets, sides("pad", op.pad))


def _without_padding(context: Context, dense: Array, layout: Layout, pad_left: NDArray) -> Ragged:
    require_shape(dense.shape)
    axes = 1 + len(layout.levels)
    segments = padded(layout, dense.shape[1:axes], RIGHT, pad_left)
    flat = dense.reshape(segments.size, *dense.shape[axes:])
    return Ragged.unchecked(context.copy(flat, segments.inverse(layout.size)), layout)


@compile_disabled
def from_dense(dense: ArrayLike, fill: Scalar = 0) -> Ragged:
    """The rows of `dense`, without their trailing `fill`.

    Fill before a row's last other item stays.
    """
    return call(FromDense(dense, fill))


@runs(FromDense)
def _from_dense(context: Context, op: FromDense) -> Ragged:
    rows, width, *item = op.dense.shape
    context.budget.reserve_bytes(8 * rows)
    lengths = np.zeros(rows, np.int64)
    if rows and width and (elements := math.prod(item)):
        bits = _as_bits(context.to_backend(op.dense).reshape(rows, width * elements))
        matching = _bits_equal_to(op.fill, dtype_name(op.dense.dtype))
        lengths = -(-context.backend.trimmed_lengths(bits, *matching) // elements)
    return _without_padding(context, op.dense, Layout((offsets_of(lengths),)), RIGHT)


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

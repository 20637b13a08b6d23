"""Ops between ragged rows and padded arrays."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jagtree.core import ops
from jagtree.core.arrays import FLOATS, NUMBERS, Array, NDArray, dtype_name, itemsize, reinterpret
from jagtree.core.coerce import as_scalar
from jagtree.core.errors import short_repr
from jagtree.core.offsets import expand_ranges, offsets_of
from jagtree.core.ops.dense import as_fill, as_widths
from jagtree.core.ops.window import Window, batches_of, for_all_rows, for_batch, sides
from jagtree.core.ragged import Ragged
from jagtree.core.ragged.batch import DenseBatch, RaggedBatch
from jagtree.core.ragged.bundle import merge
from jagtree.core.ragged.layout import Layout
from jagtree.kernels.context import Context, require_shape
from jagtree.kernels.primitives.segments import Segments, cut_rows

RIGHT = np.array([False])


def to_dense(context: Context, op: ops.ToDense) -> Any:
    if type(op.x) is not Ragged:
        groups = [_batch_to_dense(context, op, batch) for batch in batches_of(op.x, NUMBERS)]
        return merge(tuple(op.x), groups)
    x, values = op.x, op.x.columns[0]
    widths = _widths(op.widths, x)
    shape = (x.rows, *widths, *values.shape[1:])
    require_shape(shape)
    segments = padded(x.layout, widths, sides("drop", op.drop), sides("pad", op.pad))
    return context.copy(values, segments, as_fill(op.fill, x.dtype)).reshape(shape)


def _batch_to_dense(context: Context, op: ops.ToDense, batch: RaggedBatch) -> DenseBatch:
    x, values = batch.packed, batch.packed.columns[0]
    drop_left = for_batch("drop", op.drop, sides, op.x, batch)
    pad_left = for_batch("pad", op.pad, sides, op.x, batch)
    if isinstance(op.widths, Mapping):
        given = [as_widths(f"widths[{short_repr(n)}]", op.widths[n], x.levels) for n in batch.names]
    else:
        given = [as_widths("widths", op.widths, x.levels)] * len(batch)
    if x.levels == 1:
        widths = _row_widths(given, batch)
        require_shape((x.rows, max(widths), *values.shape[1:]))
        segments = padded_rows(batch, widths, drop_left, pad_left)
        shapes: list[tuple[int, ...]] = list(zip(batch.rows.tolist(), widths))
    else:
        segments, shapes = _padded_lists(batch, given, drop_left, pad_left)
    return DenseBatch(
        batch.names, context.copy(values, segments, as_fill(op.fill, x.dtype)), shapes
    )


def _widths(given: Sequence[Any] | None, x: Ragged) -> list[int]:
    widths = list(given or [None] * x.levels)
    if widths[0] is None:
        widths[0] = x.max_len
    return [w if type(w) is int else x.layout.longest(level) for level, w in enumerate(widths)]


def _row_widths(given: Sequence[Any], batch: RaggedBatch) -> list[int]:
    """`_widths` for each one-level feature, without unpacking any."""
    widths: list[Any] = list(batch.max_lens or [None] * len(batch))
    if given.count(first := given[0]) == len(given):
        widths = widths if not first or first[0] is None else [first[0]] * len(given)
    else:
        widths = [
            own if not each or each[0] is None else each[0] for each, own in zip(given, widths)
        ]
    if set(map(type, widths)) == {int}:
        return widths
    return [w if type(w) is int else longest for w, (_, longest) in zip(widths, batch.extremes)]


def padded(
    layout: Layout, widths: Sequence[int], drop_left: NDArray, pad_left: NDArray
) -> Segments:
    """Where each innermost list goes in an array of `[rows, *widths]`, a possible shape."""
    offsets = layout.levels[0]
    window = Window(for_all_rows(widths[0]), drop_left, pad_left)
    segments = cut_rows(offsets[:-1], offsets[1:], window, padded=True)
    for offsets, width in zip(layout.levels[1:], widths[1:]):
        lists = expand_ranges(segments.starts, segments.counts)
        slots = expand_ranges(segments.targets[:-1], segments.counts)
        inherited = [
            side if len(side) == 1 else side.repeat(segments.counts) for side in window[1:]
        ]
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
    batch: RaggedBatch, given: Sequence[Any], drop_left: NDArray, pad_left: NDArray
) -> tuple[Segments, list[tuple[int, ...]]]:
    """`padded` for each feature in turn, as one copy."""
    pieces, shapes, items, size = [], [], 0, 0
    for index, widths in enumerate(given):
        x = batch.member(index)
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


def unpad(context: Context, op: ops.Unpad) -> Ragged:
    context.budget.reserve_bytes(op.offsets.nbytes)
    return _unpad(context, op.dense, op.offsets, sides("pad", op.pad))


def _unpad(context: Context, dense: Array, layout: Layout, pad_left: NDArray) -> Ragged:
    require_shape(dense.shape)
    axes = 1 + len(layout.levels)
    segments = padded(layout, dense.shape[1:axes], RIGHT, pad_left)
    flat = dense.reshape(segments.size, *dense.shape[axes:])
    return Ragged.unchecked(context.copy(flat, segments.inverse(layout.size)), layout)


def from_dense(context: Context, op: ops.FromDense) -> Ragged:
    rows, width, *item = op.dense.shape
    context.budget.reserve_bytes(8 * rows)
    lengths = np.zeros(rows, np.int64)
    if rows and width and (elements := math.prod(item)):
        bits = _as_bits(context.take(op.dense).reshape(rows, width * elements))
        matching = _bits_equal_to(op.fill, dtype_name(op.dense.dtype))
        lengths = -(-context.primitives.trimmed_lengths(bits, *matching) // elements)
    return _unpad(context, op.dense, Layout((offsets_of(lengths),)), RIGHT)


def _as_bits(array: Array) -> Array:
    return reinterpret(array, f"int{8 * itemsize(array)}")


def _bits_equal_to(fill: Any, dtype: str) -> tuple[int, int, int]:
    """A mask and the range of masked bits that equal `fill`: -0.0 equals 0.0, and NaN any NaN."""
    bits = int(_as_bits(as_scalar("fill", fill, dtype))[0])
    if dtype not in FLOATS:
        return -1, bits, bits
    infinity = _as_bits(as_scalar("fill", math.inf, dtype))
    unsigned = int(np.iinfo(infinity.dtype).max)
    if bits & unsigned > infinity[0]:
        return unsigned, int(infinity[0]) + 1, unsigned
    return (-1, bits, bits) if bits & unsigned else (unsigned, 0, 0)

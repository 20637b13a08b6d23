"""tile: pad the indices with -1, then gather table rows."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import overload

from jagtree.core.arrays import Array, Chunks, device_of, is_gpu, require_within, to_host
from jagtree.core.dtypes import INTEGERS
from jagtree.core.entry_points import traceable
from jagtree.core.hints import ArrayLike, Sides, TileWidth
from jagtree.core.ops import Tile
from jagtree.core.ops.window import entry, for_batch, ragged_batches, sides
from jagtree.core.ragged import DenseBatch, Features, Many, Ragged
from jagtree.kernels.context import Context, readable
from jagtree.kernels.executor import call, runs
from jagtree.kernels.functions.checks import checked_indices
from jagtree.kernels.functions.tables import gather_rows
from jagtree.kernels.ops import plain
from jagtree.kernels.ops.dense import padded

__all__ = ["tile"]

_NO_ROW = -1


@overload
def tile(x: Ragged, table: ArrayLike, width: int, pad: Sides = ...) -> Array: ...
@overload
def tile(x: Many, table: ArrayLike, width: TileWidth, pad: Sides = ...) -> Mapping[str, Array]: ...
@traceable
def tile(x: Ragged | Many, table: ArrayLike, width: TileWidth, pad: Sides = "right") -> object:
    """The rows of `table` at the first `width` indices of each row: `[rows, width, ...]`.

    Short rows get zeros on the `pad` side. Many features give a mapping by name, filled by one
    launch; `width` may then be a mapping too.
    """
    out = plain.tile(x, table, width, pad)
    return call(Tile(x, table, width, pad)) if out is None else out


@runs(Tile)
def _tile(context: Context, op: Tile) -> Array | Features:
    if isinstance(op.x, Features):
        return _tile_many(context, op)
    shape = (op.x.rows, op.width, *op.table.shape[1:])
    context.require_shape(shape)
    ids = _indices(context, op.x, op.table, {"": op.x})
    indices = padded(context.inner, ids, [ids.rows], [[op.width]], False, op.pad_left, _NO_ROW)
    return gather_rows(context, op.table, indices.reshape(-1)).reshape(shape)


def _tile_many(context: Context, op: Tile) -> Features:
    names: list[str] = []
    shapes: list[tuple[int, ...]] = []
    indices = []
    for batch in ragged_batches(op.x, INTEGERS, levels=1, item_ndim=0):
        widths = [op.width[k] if isinstance(op.width, Mapping) else op.width for k in batch.names]
        if not context.is_traced:
            context.require_shape((batch.packed.rows, max(widths), *op.table.shape[1:]))
        ids = _indices(context, batch.packed, op.table, batch)
        pad_left = for_batch("pad", op.pad, sides, batch)
        slots = padded(context.inner, ids, batch.counts, [widths], False, pad_left, _NO_ROW)
        indices.append(slots.reshape(-1))
        names += batch.names
        shapes += zip(batch.counts, widths)
    if len(indices) > 1:
        context.budget.reserve_scratch(8 * sum(map(math.prod, shapes)))
    out = gather_rows(context, op.table, Chunks(indices or [context.arange(0)]).join())
    return Features(op.x.names, [DenseBatch(tuple(names), out, shapes)])


def _indices(context: Context, x: Ragged, table: Array, features: Mapping[str, Ragged]) -> Ragged:
    """`x` with its values as int64, all within the table."""
    ids, entries = readable(x.columns[0]), table.shape[0]
    if context.is_traced or (context.asserts and is_gpu(device_of(ids)) and entries):
        # Any room to spare holds zeros, which pass.
        checked = checked_indices(context, ids, entries, plain.TILE_RULE)
        return Ragged.unchecked(checked, x.layout)
    seen = x.values
    if len(seen) and is_gpu(device_of(seen)):  # only the extremes need come to the host
        seen = Chunks([extreme[None] for extreme in context.cast(seen, "int64").aminmax()])
    if len(seen := to_host(seen)) and (seen.min() < 0 or seen.max() >= entries):
        for name, feature in features.items():
            label = f"{entry('x', name)}.values" if name else "x.values"
            expected = f"an index into the table's {entries} rows"
            require_within(label, to_host(feature.values), 0, entries - 1, expected)
    return Ragged.unchecked(context.cast(x.values, "int64"), x.layout)

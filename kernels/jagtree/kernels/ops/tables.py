"""tile: pad the indices with -1, then gather table rows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import overload

import numpy as np

from jagtree.core.arrays import Array, Chunks, is_tensor, require_within, to_host
from jagtree.core.dtypes import INTEGERS
from jagtree.core.hints import ArrayLike, Sides, TileWidth
from jagtree.core.ops import Tile
from jagtree.core.ops.window import entry, for_batch, ragged_batches, sides
from jagtree.core.ragged import DenseBatch, Features, Many, Ragged
from jagtree.core.tracing import compile_disabled
from jagtree.kernels.budget import require_shape
from jagtree.kernels.context import Context
from jagtree.kernels.executor import call, runs
from jagtree.kernels.ops.dense import RIGHT, padded, padded_rows

__all__ = ["tile"]

_NO_ROW = np.array([-1])


@overload
def tile(x: Ragged, table: ArrayLike, width: int, pad: Sides = ...) -> Array: ...
@overload
def tile(x: Many, table: ArrayLike, width: TileWidth, pad: Sides = ...) -> Mapping[str, Array]: ...
@compile_disabled
def tile(x: Ragged | Many, table: ArrayLike, width: TileWidth, pad: Sides = "right") -> object:
    """The rows of `table` at the first `width` indices of each row: `[rows, width, ...]`.

    Short rows get zeros on the `pad` side. Many features give a mapping by name, filled by one
    launch; `width` may then be a mapping too.
    """
    return call(Tile(x, table, width, pad))


@runs(Tile)
def _tile(context: Context, op: Tile) -> Array | Features:
    if isinstance(op.x, Features):
        return _tile_many(context, op)
    shape = (op.x.rows, op.width, *op.table.shape[1:])
    require_shape(shape)
    segments = padded(op.x.layout, [op.width], RIGHT, op.pad_left)
    indices = context.copy(_indices(context, op.x, op.table, {"": op.x}), segments, _NO_ROW)
    return context.gather(op.table, indices).reshape(shape)


def _tile_many(context: Context, op: Tile) -> Features:
    names: list[str] = []
    shapes: list[tuple[int, ...]] = []
    indices = []
    for batch in ragged_batches(op.x, INTEGERS, levels=1, item_ndim=0):
        widths = [op.width if type(op.width) is int else op.width[name] for name in batch.names]
        require_shape((batch.packed.rows, max(widths), *op.table.shape[1:]))
        segments = padded_rows(batch, widths, RIGHT, for_batch("pad", op.pad, sides, batch))
        ids = _indices(context, batch.packed, op.table, batch)
        indices.append(context.copy(ids, segments, _NO_ROW))
        names += batch.names
        shapes += zip(batch.rows.tolist(), widths)
    out = context.gather(op.table, Chunks(indices or [_NO_ROW[:0]]).join())
    return Features(op.x.names, [DenseBatch(tuple(names), out, shapes)])


def _indices(context: Context, x: Ragged, table: Array, features: Mapping[str, Ragged]) -> Array:
    """The values of `x` as int64, all within the table."""
    ids = context.cast(x.values, "int64")
    if not len(ids):
        return ids
    seen = ids
    if is_tensor(ids) and ids.is_cuda:  # only the extremes need come to the host
        seen = Chunks([extreme[None] for extreme in ids.aminmax()])
    if to_host(seen).view(np.uint64).max() >= len(table):
        for name, feature in features.items():
            label = f"{entry('x', name)}.values" if name else "x.values"
            expected = f"an index into the table's {len(table)} rows"
            require_within(label, to_host(feature.values), 0, len(table) - 1, expected)
    return ids

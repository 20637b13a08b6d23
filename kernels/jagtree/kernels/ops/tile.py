"""tile: pad the indices with -1, then gather table rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jagtree.core import ops
from jagtree.core.arrays import (
    INTEGERS,
    Array,
    Chunks,
    cast,
    flush_held_work,
    is_tensor,
    require_within,
    to_host,
)
from jagtree.core.errors import short_repr
from jagtree.core.ops.window import batches_of, for_batch, sides
from jagtree.core.ragged import Ragged
from jagtree.core.ragged.batch import DenseBatch
from jagtree.core.ragged.bundle import merge
from jagtree.kernels.context import Context, require_shape
from jagtree.kernels.ops.dense import RIGHT, padded, padded_rows

_NO_ROW = np.array([-1])


def tile(context: Context, op: ops.Tile) -> Any:
    if type(op.x) is not Ragged:
        return _tile_many(context, op)
    shape = (op.x.rows, op.width, *op.table.shape[1:])
    require_shape(shape)
    segments = padded(op.x.layout, [op.width], RIGHT, sides("pad", op.pad))
    indices = context.copy(_indices(context, op.x, op.table, {"": op.x}), segments, _NO_ROW)
    return context.gather(op.table, indices).reshape(shape)


def _tile_many(context: Context, op: ops.Tile) -> Mapping[str, Array]:
    names: list[str] = []
    shapes: list[tuple[int, ...]] = []
    indices = []
    for batch in batches_of(op.x, INTEGERS, levels=1, item_ndim=0):
        widths = [op.width if type(op.width) is int else op.width[name] for name in batch.names]
        require_shape((batch.packed.rows, max(widths), *op.table.shape[1:]))
        segments = padded_rows(batch, widths, RIGHT, for_batch("pad", op.pad, sides, op.x, batch))
        ids = _indices(context, batch.packed, op.table, batch)
        indices.append(context.copy(ids, segments, _NO_ROW))
        names += batch.names
        shapes += zip(batch.rows.tolist(), widths)
    out = context.gather(op.table, Chunks(indices or [_NO_ROW[:0]]).join())
    return merge(tuple(op.x), [DenseBatch(tuple(names), out, shapes)])


def _indices(context: Context, x: Ragged, table: Array, features: Mapping[str, Ragged]) -> Array:
    """The values of `x` as int64, all within the table."""
    ids = context.cast(x.values, "int64")
    if not len(ids):
        return ids
    # A server's indices are on its GPU as well, where looking at them would mean a wait.
    seen = cast(x.values, "int64") if context.staged and not is_tensor(x.values) else ids
    if is_tensor(seen) and seen.is_cuda:
        flush_held_work()
        seen = Chunks([extreme[None] for extreme in seen.aminmax()])
    if to_host(seen).view(np.uint64).max() >= len(table):
        for name, feature in features.items():
            label = f"x[{short_repr(name)}].values" if name else "x.values"
            expected = f"an index into the table's {len(table)} rows"
            require_within(label, to_host(feature.values), 0, len(table) - 1, expected)
    return ids

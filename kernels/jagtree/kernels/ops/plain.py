"""A short way to the kernels, for what a model calls at every step: flat rows of one tensor.

At training batch sizes, making and running an Op takes longer than the kernel. Each function here
gives None for any call that is not plain or not valid, and the Op then handles or refuses it.
"""

import sys
from typing import cast

from jagtree.core.arrays import Array, is_tensor
from jagtree.core.dtypes import FLOATS, INTEGERS, NUMBERS, dtype_name
from jagtree.core.ops import Cut, Halves, Operand, specs
from jagtree.core.ops.window import Window
from jagtree.core.ragged import Layout, Ragged
from jagtree.core.ragged.layout import TensorLayout
from jagtree.core.tracing import require_supported
from jagtree.kernels.context import Context
from jagtree.kernels.executor import call
from jagtree.kernels.functions.checks import checked_offsets
from jagtree.kernels.functions.products import row_products
from jagtree.kernels.functions.rows import concat_rows, copy_rows, cut_offsets, split_rows
from jagtree.kernels.functions.tables import gather_rows
from jagtree.kernels.primitives.backend import DeviceBackend

SPLIT_RULE = "split: the halves do not fit a row, or its right half is shorter than the prefix"
TILE_RULE = "tile: an index is outside the table"
_SIDES = {(a, b): (a == "left", b == "left") for a in ("left", "right") for b in ("left", "right")}
_MOST = 2**24  # of rows, or of a width: no shape can then overflow


def to_dense(
    x: Operand, width: Operand, fill: Operand, drop: Operand, pad: Operand
) -> Array | None:
    if (context := _context_for(x)) is None or type(fill) is not int or fill:
        return None
    width, sides = x.max_len if width is None else width, _sides(drop, pad)
    if type(width) is not int or not 0 < width < _MOST or sides is None:
        return None
    return copy_rows(context, x.columns[0], x.layout.levels[0], None, None, width, *sides, 0)


def unpad(dense: Operand, x: Operand, pad: Operand) -> Ragged | None:
    """Only for rows whose `max_len` shows that they fit, which spares checking them."""
    if (context := _context_for(x)) is None or (sides := _sides(pad, pad)) is None:
        return None
    if (
        not _is_beside(dense, x.columns[0])
        or dense.ndim < 2
        or dtype_name(dense.dtype) not in NUMBERS
    ):
        return None
    layout, (rows, width, *_) = x.layout, dense.shape
    if rows != layout.rows or x.max_len is None or not x.max_len <= width < _MOST:
        return None
    values = copy_rows(context, dense, None, None, layout.levels[0], layout.size, *sides, 0)
    return Ragged.unchecked(values, layout)


def cutoff(x: Operand, keep: Operand, drop: Operand, pad: Operand) -> Cut | None:
    if (context := _context_for(x)) is None or (sides := _sides(drop, pad)) is None:
        return None
    if type(keep) is not int or not 0 <= keep < _MOST:
        return None
    layout, offsets = x.layout, x.layout.levels[0]
    room = min(layout.size, layout.rows * keep)
    kept = context.layout([cut_offsets(context.inner, offsets, keep)], layout.narrow, None, room)
    new = kept.levels[0], kept.capacity
    values = copy_rows(context, x.columns[0], offsets, None, *new, sides[0], False, 0)
    return Cut(context.ragged(values, kept, None, keep), offsets, Window(keep, *sides), call)


def concat(left: Operand, right: Operand, prefix: Operand) -> Ragged | None:
    context = _context_for(left)
    if context is None or context is not _context_for(right) or type(prefix) is not int or prefix:
        return None
    first, second, lefts, rights = left.columns[0], right.columns[0], left.layout, right.layout
    if (first.dtype, first.shape[1:], lefts.rows) != (second.dtype, second.shape[1:], rights.rows):
        return None
    offsets = lefts.levels[0] + rights.levels[0]
    values = concat_rows(context, first, second, offsets, lefts.levels[0], 0)
    layout = context.layout([offsets], lefts.narrow and rights.narrow, values.shape[0], 0)
    max_len = None if None in (left.max_len, right.max_len) else left.max_len + right.max_len
    return Ragged.unchecked(values, layout, None, max_len)


def split(x: Operand, left: Operand, right: Operand, prefix: Operand) -> Halves | None:
    context = _context_for(x)
    if context is None or right is not None or type(prefix) is not int or prefix:
        return None
    if type(left) is not Ragged and (context.is_resident or not is_tensor(left) or left.ndim != 1):
        return None
    whole, half = x.layout, specs.offsets("left", left)[0]
    if not _is_placed(context, half) or (half.rows, half.narrow) != (whole.rows, whole.narrow):
        return None
    if half.size > whole.size or (context.is_resident and context.checks_on_host(whole, half)):
        return None
    rest = whole.levels[0] - half.levels[0]
    if context.is_resident:
        rest = checked_offsets(context, rest, -1, 0, sys.maxsize, SPLIT_RULE)
    elif (rest[1:] < rest[:-1]).any():
        return None
    first, second = split_rows(context, x.columns[0], whole.levels[0], half.levels[0], 0, half.size)
    other = context.layout([rest], whole.narrow, second.shape[0], 0)
    return Halves(Ragged.unchecked(first, half), Ragged.unchecked(second, other))


def tile(x: Operand, table: Operand, width: Operand, pad: Operand) -> Array | None:
    """Only on a GPU, which checks the indices itself."""
    if (context := _context_for(x)) is None or not context.is_resident:
        return None
    ids, sides = x.columns[0], _sides("right", pad)
    if ids.ndim != 1 or dtype_name(ids.dtype) not in INTEGERS or sides is None:
        return None
    if not _is_beside(table, ids) or not table.ndim or dtype_name(table.dtype) not in NUMBERS:
        return None
    if type(width) is not int or not 0 < width < _MOST or not (shape := table.shape)[0]:
        return None
    rows, gpu = x.layout.rows, cast("DeviceBackend", context.backend)
    if context.must_fill(indices := context.empty((rows * width,), "int64")):
        given = ids.contiguous(), x.layout.levels[0]
        gpu.check_and_pad(indices, *given, width, sides[1], shape[0], TILE_RULE)
    return gather_rows(context, table, indices).view(rows, width, *shape[1:])


def bmm_add(x: Operand, dense: Operand, bias: Operand) -> Ragged | None:
    if (context := _context_for(x)) is None or (values := x.columns[0]).ndim != 2:
        return None
    if (
        not _is_beside(dense, values)
        or dense.dtype != values.dtype
        or dtype_name(values.dtype) not in FLOATS
    ):
        return None
    shape, layout = dense.shape, x.layout
    if len(shape) != 3 or shape[:2] != (layout.rows, values.shape[1]):
        return None
    if bias is not None and not (
        _is_beside(bias, values) and (bias.shape, bias.dtype) == (shape[::2], values.dtype)
    ):
        return None
    out = row_products(context, values, dense, bias, layout.levels[0], False)
    return Ragged.unchecked(out, layout, None, x.max_len, x.min_len)


def _sides(drop: object, pad: object) -> tuple[bool, bool] | None:
    return _SIDES.get((drop, pad)) if type(drop) is str and type(pad) is str else None


def _context_for(x: Operand) -> Context | None:
    """The Context of an eager call on `x`, if that is plain."""
    if type(x) is not Ragged or x.columns[1] is not None or not is_tensor(values := x.columns[0]):
        return None
    context = Context.for_caller(values.device)
    return context if _is_placed(context, x.layout) and x.layout.rows < _MOST else None


def _is_placed(context: Context, layout: Layout) -> bool:
    """Whether it has one level, which the context's kernels can read as it is."""
    if len(layout.levels) != 1 or context.is_traced:
        return False
    if context.triton is None:
        return type(layout) is Layout
    return type(layout) is TensorLayout and layout.levels[0].device == context.device


def _is_beside(array: Operand, values: Array) -> bool:
    if not is_tensor(array) or array.is_nested or array.layout is not values.layout:
        return False
    require_supported(array)
    return bool(array.device == values.device)

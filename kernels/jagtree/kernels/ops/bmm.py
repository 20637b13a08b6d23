"""bmm_add: choose the type to multiply in, then the grouped product."""

from functools import reduce

from jagtree.core import ops
from jagtree.core.arrays import cast, dtype_name, wider_float
from jagtree.core.ragged import Ragged
from jagtree.kernels.context import Context, needs_gradient
from jagtree.kernels.primitives.products import row_products


def bmm_add(context: Context, op: ops.BmmAdd) -> Ragged:
    x, offsets = op.x, op.x.layout.levels[0]
    given = [x.values, op.dense] if op.bias is None else [x.values, op.dense, op.bias]
    dtype = reduce(wider_float, [dtype_name(array.dtype) for array in given])
    if not context.primitives.MULTIPLIES_HALVES:
        dtype = wider_float(dtype, "float32")
    values, dense, bias, *_ = [*(context.cast(context.give(array), dtype) for array in given), None]
    if needs_gradient(*given):
        from jagtree.kernels.autograd import RowProducts

        out = RowProducts.apply(context, offsets, values, dense, bias)
    else:
        out = row_products(context, offsets, values, dense, bias)
    return context.rows_like(x, cast(out, x.dtype))

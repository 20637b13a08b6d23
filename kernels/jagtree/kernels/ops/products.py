"""bmm_add: choose the type to multiply in, then the grouped product."""

from __future__ import annotations

from functools import reduce

from jagtree.core.dtypes import dtype_name, wider_float
from jagtree.core.entry_points import traceable
from jagtree.core.hints import ArrayLike
from jagtree.core.ops import BmmAdd
from jagtree.core.ragged import Ragged
from jagtree.kernels.context import Context
from jagtree.kernels.executor import call, runs
from jagtree.kernels.functions.products import row_products
from jagtree.kernels.ops import plain

__all__ = ["bmm_add"]


@traceable
def bmm_add(x: Ragged, dense: ArrayLike, bias: ArrayLike | None = None) -> Ragged:
    """Row `b` of `x`, `[n, K]`, times `dense[b]`, `[K, N]`, plus `bias[b]`, with no padding.

    The float types may differ, and the result has x's. Sums are float32, or float64 if any is.
    """
    out = plain.bmm_add(x, dense, bias)
    return call(BmmAdd(x, dense, bias)) if out is None else out


@runs(BmmAdd)
def _bmm_add(context: Context, op: BmmAdd) -> Ragged:
    arrays, offsets = [op.x.values, op.dense, op.bias], context.place(op.x.layout).levels[0]
    dtypes = {dtype_name(array.dtype) for array in arrays if array is not None}
    if len(dtypes) > 1:
        dtype = reduce(wider_float, dtypes)
        arrays = [None if each is None else context.cast(each, dtype) for each in arrays]
    out = row_products(context, arrays[0], arrays[1], arrays[2], offsets, False)
    return context.rows_like(op.x, context.converted(out, op.x.dtype))

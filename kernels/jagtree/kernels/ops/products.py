"""bmm_add: choose the type to multiply in, then the grouped product."""

from __future__ import annotations

from functools import reduce

from jagtree.core.arrays import cast
from jagtree.core.dtypes import dtype_name, wider_float
from jagtree.core.hints import ArrayLike
from jagtree.core.ops import BmmAdd
from jagtree.core.ragged import Ragged
from jagtree.core.tracing import compile_disabled
from jagtree.kernels.context import Context
from jagtree.kernels.executor import call, runs

__all__ = ["bmm_add"]


@compile_disabled
def bmm_add(x: Ragged, dense: ArrayLike, bias: ArrayLike | None = None) -> Ragged:
    """Row `b` of `x`, `[n, K]`, times `dense[b]`, `[K, N]`, plus `bias[b]`, with no padding.

    The float types may differ, and the result has x's. Sums are float32, or float64 if any is.
    """
    return call(BmmAdd(x, dense, bias))


@runs(BmmAdd)
def _bmm_add(context: Context, op: BmmAdd) -> Ragged:
    given = [op.x.values, op.dense] if op.bias is None else [op.x.values, op.dense, op.bias]
    dtype = reduce(wider_float, [dtype_name(array.dtype) for array in given])
    if not context.backend.MULTIPLIES_HALVES:
        dtype = wider_float(dtype, "float32")
    operands = [context.cast(context.to_caller(array), dtype) for array in given]
    out = context.row_products(op.x.layout.levels[0], *operands)
    return context.rows_like(op.x, cast(out, op.x.dtype))

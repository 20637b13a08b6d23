"""Functions that read or add to the rows of a table by index. Each is the other's gradient."""

import math
from collections.abc import Sequence

from jagtree.core.arrays import Array, cast
from jagtree.core.dtypes import dtype_name, wider_float
from jagtree.kernels.context import Context
from jagtree.kernels.functions.dispatch import function, gradient_of


@function("(Tensor table, Tensor indices) -> Tensor", differentiable=1, reads_inputs=False)
def gather_rows(context: Context, table: Array, indices: Array) -> Array:
    """Rows of `table`, and zeros for an index outside it, such as -1."""
    out = context.empty((indices.shape[0], *table.shape[1:]), dtype_name(table.dtype))
    if context.must_fill(out):
        table, indices = context.to_backend(table), context.to_backend(indices)
        context.backend.gather_rows(out, table, indices, context.budget)
    return context.to_caller(out)


@gradient_of(gather_rows)
def _(
    context: Context, wanted: Sequence[bool], gradient: Array, shape: Sequence[int], indices: Array
) -> tuple[Array]:
    return (scatter_add_rows(context, gradient, indices, shape[0]),)


@function(
    "(Tensor rows, Tensor indices, SymInt entries) -> Tensor",
    differentiable=1,
    reads_inputs=False,
    sizes=lambda rows, indices, entries: [[len(rows), len(indices)]],
)
def scatter_add_rows(context: Context, rows: Array, indices: Array, entries: int) -> Array:
    """[entries, ...] The sum of the float `rows` at each index. One outside them is skipped."""
    given = dtype_name(rows.dtype)
    dtype, width = wider_float(given, "float32"), math.prod(rows.shape[1:])
    sums = context.empty((entries, *rows.shape[1:]), dtype)
    if context.must_fill(sums):
        flat, indices = context.to_backend(rows, dtype), context.to_backend(indices)
        context.backend.scatter_add_rows(sums.reshape(-1, width), flat.reshape(-1, width), indices)
    return cast(context.to_caller(sums), given)


@gradient_of(scatter_add_rows)
def _(
    context: Context, wanted: Sequence[bool], gradient: Array, shape: object, indices: Array, n: int
) -> tuple[Array]:
    return (gather_rows(context, gradient, indices),)

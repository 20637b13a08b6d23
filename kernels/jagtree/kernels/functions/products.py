"""Grouped GEMMs: a matrix product for each row. All the arrays of a call have one float type."""

from collections.abc import Sequence

from jagtree.core.arrays import Array, cast
from jagtree.core.dtypes import dtype_name, wider_float
from jagtree.kernels.context import Context
from jagtree.kernels.functions.dispatch import function, gradient_of


def _product_sizes(
    x: Array, dense: Array, bias: Array, offsets: Array, transposed: bool
) -> list[list[object]]:
    rows, inner, columns = dense.mT.shape if transposed else dense.shape
    of_bias = [] if bias is None else [[bias.shape, (rows, columns)], [bias.dtype, x.dtype]]
    return [[rows, len(offsets) - 1], [x.shape[1:], (inner,)], [x.dtype, dense.dtype], *of_bias]


@function(
    "(Tensor x, Tensor dense, Tensor? bias, Tensor offsets, bool transposed) -> Tensor",
    differentiable=3,
    sizes=_product_sizes,
)
def row_products(
    context: Context, x: Array, dense: Array, bias: Array | None, offsets: Array, transposed: bool
) -> Array:
    """[total, N] `x[row's items] @ dense[row] + bias[row]`, with `dense[row].T` if `transposed`."""
    given = dtype_name(x.dtype)
    dtype = _working_dtype(context, given)
    out = context.empty((x.shape[0], dense.shape[1 if transposed else 2]), dtype)
    if context.must_fill(out):
        x, dense = _operand(context, x, dtype), _operand(context, dense, dtype)
        bias = None if bias is None else _operand(context, bias, dtype)
        offsets = context.to_backend(offsets)
        context.backend.row_products(out, x, dense, bias, offsets, transposed, context.budget)
    return context.converted(context.to_caller(out), given)


@gradient_of(row_products)
def _(
    context: Context,
    wanted: Sequence[bool],
    gradient: Array,
    x: Array,
    dense: Array,
    bias: Array | None,
    offsets: Array,
    transposed: bool,
) -> tuple[Array | None, ...]:
    gradient, of_x, of_dense, of_bias = gradient.contiguous(), None, None, None
    if wanted[0]:
        of_x = row_products(context, gradient, dense, None, offsets, not transposed)
    if wanted[1] or wanted[2]:
        of_dense, of_bias = outer_sums(context, x if wanted[1] else x[:, :0], gradient, offsets)
        of_dense = (of_dense.mT if transposed else of_dense) if wanted[1] else None
    return of_x, of_dense, of_bias if wanted[2] else None


@function(
    "(Tensor x, Tensor y, Tensor offsets) -> (Tensor, Tensor)",
    differentiable=2,
    sizes=lambda x, y, offsets: [
        [(len(x), x.ndim, x.dtype), (len(y), y.ndim, y.dtype)],
        [x.ndim, 2],
    ],
)
def outer_sums(context: Context, x: Array, y: Array, offsets: Array) -> tuple[Array, Array]:
    """[rows, K, N] `x[row's items].T @ y[row's items]`, and [rows, N] the sum of those of y."""
    given, rows = dtype_name(x.dtype), offsets.shape[0] - 1
    dtype = _working_dtype(context, given)
    out = context.empty((rows, x.shape[1], y.shape[1]), dtype)
    sums = context.empty((rows, y.shape[1]), dtype)
    if context.must_fill(sums):
        x, y = _operand(context, x, dtype), _operand(context, y, dtype)
        context.backend.outer_sums(out, sums, x, y, context.to_backend(offsets))
    return cast(context.to_caller(out), given), cast(context.to_caller(sums), given)


@gradient_of(outer_sums)
def _(
    context: Context,
    wanted: Sequence[bool],
    outer: Array,
    sums: Array,
    x: Array,
    y: Array,
    offsets: Array,
) -> tuple[Array, Array]:
    of_x = row_products(context, y, outer, None, offsets, True)
    return of_x, row_products(context, x, outer, sums, offsets, False)


def _working_dtype(context: Context, dtype: str) -> str:
    return dtype if context.backend.MULTIPLIES_HALVES else wider_float(dtype, "float32")


def _operand(context: Context, array: Array, dtype: str) -> Array:
    return context.to_backend(context.cast(array, dtype))

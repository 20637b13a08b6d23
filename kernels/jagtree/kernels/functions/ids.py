"""Functions that map each number to an id."""

import numpy as np

from jagtree.core.arrays import Array, NDArray, cast
from jagtree.core.dtypes import FLOATS, INT64_MAX, dtype_name, wider_float
from jagtree.core.ops.ids import as_bucket_bounds
from jagtree.kernels.context import Context
from jagtree.kernels.functions.dispatch import function

_INT64_MIN = -INT64_MAX - 1


@function("(Tensor ids, int last) -> Tensor")
def modulo(context: Context, ids: Array, last: int) -> Array:
    """The ids as uint64, modulo `last + 1`, which may be beyond int64."""
    out = context.empty(tuple(ids.shape), "int64")
    if context.must_fill(out):
        flat = context.to_backend(ids, "int64").reshape(-1)
        context.backend.modulo(out.reshape(-1), flat, last + 1, context.budget)
    return context.to_caller(out)


@function("(Tensor values, Tensor bounds) -> Tensor")
def bucketize(context: Context, values: Array, bounds: Array) -> Array:
    """How many of the bounds are at most each value. The host reads and rounds the bounds."""
    out = context.empty(tuple(values.shape), "int64")
    if not context.must_fill(out):
        return context.to_caller(out)
    context.budget.reserve_bytes(8 * len(bounds))
    dtype = dtype_name(values.dtype)
    bounds = bounds if type(bounds) is np.ndarray else as_bucket_bounds(bounds)
    if dtype in FLOATS:
        flat = context.to_backend(values, wider_float(dtype, "float32"))
        bounds = _float_bounds(bounds, dtype)
    else:
        flat, shift = context.to_backend(values, "int64"), _INT64_MIN * (dtype == "uint64")
        bounds = _integer_bounds(bounds, shift)
        if shift:  # flipping the top bit makes a signed comparison order unsigned values
            context.budget.reserve_scratch(flat.nbytes)
            flat = flat ^ shift
    bounds = context.to_backend(bounds)
    context.backend.bucketize(out.reshape(-1), flat.reshape(-1), bounds, context.budget)
    return context.to_caller(out)


def _float_bounds(bounds: NDArray, dtype: str) -> NDArray:
    """The bounds for values of `dtype`, as float32 or float64."""
    if dtype != "float64":
        # Rounded as the values were, so that 3.6 in any type is in the bucket that starts at 3.6.
        with np.errstate(over="ignore"):
            return cast(cast(bounds, dtype), "float32")  # type: ignore[no-any-return]
    # Only 64-bit integers can round here. No float64 lies between one and the next float up.
    rounded = bounds.astype(np.float64)
    if bounds.dtype.kind == "f":
        return rounded
    fits = rounded < float(np.iinfo(bounds.dtype).max + 1)
    too_low = fits & (np.where(fits, rounded, 0).astype(bounds.dtype) < bounds)
    return np.where(too_low, np.nextafter(rounded, np.inf), rounded)


def _integer_bounds(bounds: NDArray, shift: int) -> NDArray:
    """Each bound rounded up to an integer, plus `shift`. Those above all integers are left out."""
    if bounds.dtype.kind == "f":
        bounds = np.ceil(bounds[bounds < 2.0**63 - shift]).clip(min=float(_INT64_MIN - shift))
    elif bounds.dtype.kind == "u" and not shift:
        bounds = bounds[bounds <= np.uint64(INT64_MAX)]
    elif shift:
        bounds = bounds.clip(min=0)
    return bounds.astype(np.uint64).view(np.int64) ^ shift if shift else bounds.astype(np.int64)

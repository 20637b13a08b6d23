"""Ops that map each value to an id."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jagtree.core import ops
from jagtree.core.arrays import (
    FLOATS,
    INT64_MAX,
    Array,
    NDArray,
    cast,
    dtype_name,
    flush_held_work,
    wider_float,
)
from jagtree.core.ragged import Ragged
from jagtree.kernels.context import Context
from jagtree.kernels.cpu import string_hashes

_INT64_MIN = -INT64_MAX - 1


def hash_strings(context: Context, op: ops.HashStrings) -> Any:
    def fill(out: Array, strings: Array) -> None:
        string_hashes.hash_strings(out, strings, op.kind)

    return _map(context, context.host, op.x, fill)


def modulo(context: Context, op: ops.Modulo) -> Any:
    def fill(out: Array, ids: Array) -> None:
        context.primitives.modulo(out, context.take(ids, "int64").reshape(-1), op.n)

    return _map(context, context, op.x, fill)


def bucketize(context: Context, op: ops.Bucketize) -> Any:
    def fill(out: Array, values: Array) -> None:
        context.budget.reserve_bytes(8 * len(op.bounds))
        dtype = dtype_name(values.dtype)
        if dtype in FLOATS:
            flat = context.take(values, wider_float(dtype, "float32"))
            bounds = context.take(_float_bounds(op.bounds, dtype))
        else:
            flat, shift = context.take(values, "int64"), _INT64_MIN * (dtype == "uint64")
            bounds = context.take(_integer_bounds(op.bounds, shift))
            if shift:
                flush_held_work()
                flat = flat ^ shift
        context.primitives.bucketize(out, flat.reshape(-1), bounds)

    return _map(context, context, op.x, fill)


def _map(context: Context, worker: Context, x: Any, fill: Callable[[Array, Array], None]) -> Any:
    values = x.values if type(x) is Ragged else x
    out = worker.empty(tuple(values.shape), "int64")
    if 0 not in out.shape:
        fill(out.reshape(-1), values)
    return context.rows_like(x, context.give(out)) if type(x) is Ragged else context.give(out)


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
    too_low = rounded.astype(object) < bounds.astype(object)
    return np.where(too_low, np.nextafter(rounded, np.inf), rounded)


def _integer_bounds(bounds: NDArray, shift: int) -> NDArray:
    """Each bound rounded up to an integer, plus `shift`. Those above all integers are left out."""
    if bounds.dtype.kind == "i" and not shift:
        return bounds.astype(np.int64)
    ceilings = [math.ceil(max(b, -(2**64))) + shift for b in bounds.tolist() if b < math.inf]
    return np.array([max(b, _INT64_MIN) for b in ceilings if b <= INT64_MAX], np.int64)

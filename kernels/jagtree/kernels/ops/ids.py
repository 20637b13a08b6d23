"""Ops that map each value to an id."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import overload

import numpy as np

from jagtree.core.arrays import Array, NDArray, cast
from jagtree.core.dtypes import FLOATS, INT64_MAX, dtype_name, wider_float
from jagtree.core.hints import ArrayLike, HashKind
from jagtree.core.ops import Bucketize, HashStrings, Modulo
from jagtree.core.ragged import Ragged
from jagtree.core.tracing import compile_disabled
from jagtree.kernels.context import Context
from jagtree.kernels.cpu import string_hashes
from jagtree.kernels.executor import call, runs

__all__ = ["bucketize", "hash_strings", "modulo"]

_INT64_MIN = -INT64_MAX - 1


@overload
def hash_strings(x: Ragged, kind: HashKind = ...) -> Ragged: ...
@overload
def hash_strings(x: ArrayLike, kind: HashKind = ...) -> Array: ...
@compile_disabled
def hash_strings(x: Ragged | ArrayLike, kind: HashKind = "murmur") -> object:
    """Each string's 64-bit hash, as int64.

    "murmur" is MurmurHash64A with seed 0, and "farm" is FarmHash Fingerprint64, of the UTF-8.
    """
    return call(HashStrings(x, kind))


@runs(HashStrings)
def _hash_strings(context: Context, op: HashStrings) -> Ragged | Array:
    def fill(out: Array, strings: Array) -> None:
        string_hashes.hash_strings(out, strings, op.kind)

    return _map(context, context.host, op.x, fill)


@overload
def modulo(x: Ragged, n: int) -> Ragged: ...
@overload
def modulo(x: ArrayLike, n: int) -> Array: ...
@compile_disabled
def modulo(x: Ragged | ArrayLike, n: int) -> object:
    """Each id, read as unsigned 64 bits, modulo `n`: -1 modulo 1000 is 615."""
    return call(Modulo(x, n))


@runs(Modulo)
def _modulo(context: Context, op: Modulo) -> Ragged | Array:
    def fill(out: Array, ids: Array) -> None:
        context.backend.modulo(out, context.to_backend(ids, "int64").reshape(-1), op.n)

    return _map(context, context, op.x, fill)


@overload
def bucketize(x: Ragged, bounds: ArrayLike) -> Ragged: ...
@overload
def bucketize(x: ArrayLike, bounds: ArrayLike) -> Array: ...
@compile_disabled
def bucketize(x: Ragged | ArrayLike, bounds: ArrayLike) -> object:
    """How many of the ascending `bounds` are at most each value. NaN goes last.

    For floats narrower than float64, the bounds are first rounded to the values' type.
    """
    return call(Bucketize(x, bounds))


@runs(Bucketize)
def _bucketize(context: Context, op: Bucketize) -> Ragged | Array:
    def fill(out: Array, values: Array) -> None:
        context.budget.reserve_bytes(8 * len(op.bounds))
        dtype = dtype_name(values.dtype)
        if dtype in FLOATS:
            flat = context.to_backend(values, wider_float(dtype, "float32"))
            bounds = context.to_backend(_float_bounds(op.bounds, dtype))
        else:
            flat, shift = context.to_backend(values, "int64"), _INT64_MIN * (dtype == "uint64")
            bounds = context.to_backend(_integer_bounds(op.bounds, shift))
            if shift:  # flipping the top bit makes a signed comparison order unsigned values
                flat = flat ^ shift
        context.backend.bucketize(out, flat.reshape(-1), bounds)

    return _map(context, context, op.x, fill)


def _map(
    context: Context, worker: Context, x: Array, fill: Callable[[Array, Array], None]
) -> Array:
    values = x.values if type(x) is Ragged else x
    out = worker.empty(tuple(values.shape), "int64")
    if 0 not in out.shape:
        fill(out.reshape(-1), values)
    out = context.to_caller(out)
    return context.rows_like(x, out) if type(x) is Ragged else out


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

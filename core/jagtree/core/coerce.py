"""Callers' arguments turned into arrays and numbers, without changing a value on the way."""

import math
import sys
from collections.abc import Collection
from typing import Any

import numpy as np

from jagtree.core import arrays
from jagtree.core.arrays import Array, Indices, NDArray, cast, first_true, is_tensor, to_host
from jagtree.core.dtypes import FLOATS, HOST_DTYPES, INT64_MAX, INTEGERS, dtype_name
from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.core.foreign import EXACT_INTEGERS, to_numpy
from jagtree.core.strings import Strings
from jagtree.core.tracing import holds, is_symbolic, require_supported, require_untraced


def as_values(name: str, value: Any) -> Array:
    """An array, a tensor or Strings as it is; anything else through NumPy. `[]` is int64."""
    if type(value) is np.ndarray:
        pass
    elif isinstance(value, Strings):
        return value
    elif is_tensor(value):
        require_supported(value)
        if value.is_nested or value.layout is not sys.modules["torch"].strided:
            raise InvalidArgumentError(f"{name} is a nested or sparse tensor; expected a dense one")
    else:
        if isinstance(value, list | tuple) and value and isinstance(value[0], str | bytes):
            return Strings.from_list(value, name)
        value = to_numpy(name, value)
    if dtype_name(value.dtype) in HOST_DTYPES:
        return value
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "USTO" and value.ndim == 1:
            return _from_objects(name, value)
        if value.dtype.kind in "iuf" and not value.dtype.isnative:
            return as_values(name, value.astype(value.dtype.newbyteorder("=")))
    raise InvalidArgumentError(
        f"{name} has dtype {value.dtype}; expected bool, integers, floats or a flat list of strings"
    )


def as_indices(name: str, value: object) -> Indices:
    """Integers as a contiguous int64 array on the host."""
    values = as_values(name, value)
    dtype = dtype_name(values.dtype)
    if dtype not in INTEGERS:
        if dtype in FLOATS and 0 in values.shape:  # what `np.array([])` gives
            return np.empty(values.shape, np.int64)
        raise InvalidArgumentError(f"{name} has dtype {dtype}; expected integers")
    host = to_host(values)
    if dtype == "uint64":
        arrays.require_within(name, host, 0, INT64_MAX, "an integer that fits int64")
    return np.asarray(host, np.int64, order="C")


def unwrapped(value: Any) -> object:
    """The Python number in a NumPy scalar, or in an array or tensor of no axes. Else the value."""
    if getattr(value, "ndim", None) != 0:
        return value
    require_untraced(value)
    return value.item()


def as_int(name: str, value: object, low: int = 0, high: int = INT64_MAX) -> int:
    if type(value) is not int and is_symbolic(value) and holds(value >= low):
        return value
    number = value if type(value) is int else unwrapped(value)
    if type(number) is bool or not isinstance(number, int):
        raise InvalidArgumentError(f"{name} is {short_repr(value)}; expected an integer")
    if not low <= number <= high:
        expected = f"{low} or more" if number < low and high == INT64_MAX else f"{low} to {high}"
        raise InvalidArgumentError(f"{name} is {number}; expected {expected}")
    return int(number)


def as_real(name: str, value: object, low: float, high: float) -> float:
    number = unwrapped(value)
    if not isinstance(number, int | float) or isinstance(number, bool) or not low <= number <= high:
        raise InvalidArgumentError(
            f"{name} is {short_repr(value)}; expected a number, {low} to {high}"
        )
    return float(number)


def as_bounds(min_len: object, max_len: object) -> tuple[int | None, int | None]:
    low = None if min_len is None else as_int("min_len", min_len)
    return low, None if max_len is None else as_int("max_len", max_len, low or 0)


def as_choice(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        expected = " or ".join(map(repr, choices))
        raise InvalidArgumentError(f"{name} is {short_repr(value)}; expected {expected}")
    return value


def as_dtype(name: str, value: object) -> str:
    """A name, or a NumPy, torch or Python type, as one of our type names."""
    dtype = str(np.dtype(value) if isinstance(value, type) else value).removeprefix("torch.")
    if value is str or dtype in ("str", "string"):
        return "string"
    if dtype not in HOST_DTYPES:
        raise InvalidArgumentError(
            f"{name} is {short_repr(value)}; expected one of {list(HOST_DTYPES)}"
        )
    return dtype


def as_scalar(name: str, value: object, dtype: str) -> NDArray:
    """`value` as one element of `dtype`: floats may round, but nothing wraps or truncates."""
    number = unwrapped(value)
    if not isinstance(number, int | float):
        raise InvalidArgumentError(f"{name} is {short_repr(value)}; expected a number")
    if dtype in FLOATS and (isinstance(number, float) or number.bit_length() < 1000):
        with np.errstate(over="ignore"):
            scalar: NDArray = cast(np.array([number], np.float64), dtype)
        if math.isinf(number) or not np.isinf(cast(scalar, "float64")[0]):
            return scalar
    elif dtype not in FLOATS and (isinstance(number, int) or number.is_integer()):
        bounds = np.iinfo(np.uint8 if dtype == "bool" else dtype)
        if bounds.min <= number <= (1 if dtype == "bool" else bounds.max):
            return np.array([int(number)], dtype)
    raise InvalidArgumentError(f"{name} is {short_repr(value)}, which {dtype} cannot hold")


def as_typed(name: str, items: list[object] | NDArray, dtype: object) -> Array:
    """Python values as an array of `dtype`: floats may round, but nothing wraps or truncates."""
    dtype = as_dtype("dtype", dtype)
    if dtype == "string":
        return Strings.from_list(items, name)
    values = as_values(name, items)
    if isinstance(values, Strings):
        raise InvalidArgumentError(f"{name} holds strings; expected {dtype}")
    return as_converted(name, values, dtype)


def as_converted(name: str, values: NDArray, dtype: str) -> NDArray:
    """The numbers as `dtype`. A quantity may round to a float; an id never does."""
    given = dtype_name(values.dtype)
    with np.errstate(invalid="ignore", over="ignore"):
        typed: NDArray = cast(values, dtype)
        if dtype not in FLOATS:
            lost = typed != values
        else:
            wide = cast(typed, "float64")
            lost = np.isinf(wide) & ~np.isinf(values)
            if given in INTEGERS:
                is_id = np.abs(wide) >= EXACT_INTEGERS["float64"]  # too large for a quantity
                lost[is_id] |= values[is_id].astype(object) != wide[is_id].astype(object)
    if (at := first_true(lost)) is not None:
        raise InvalidArgumentError(f"{name}[{at}] is {values.flat[at]}, which {dtype} cannot hold")
    limit = EXACT_INTEGERS.get(given) if dtype in INTEGERS else None
    if limit and (at := first_true(np.abs(values) >= limit)) is not None:
        raise InvalidArgumentError(
            f"{name}[{at}] is {values.flat[at]}, a {given} too large to tell neighbouring "
            "integers apart, so it may have been rounded; give it as an integer"
        )
    return typed


def _from_objects(name: str, objects: NDArray) -> Array:
    items = objects.tolist()
    if objects.dtype.kind != "O" or (items and isinstance(items[0], str | bytes)):
        return Strings.from_list(items, name)
    for position, item in enumerate(items):
        is_number = isinstance(item, float | np.number | np.bool_)
        if not is_number and not (isinstance(item, int) and -(2**63) <= item < 2**64):
            raise InvalidArgumentError(
                f"{name}[{position}] is {short_repr(item)}; expected a number of at most 64 bits"
            )
    return to_numpy(name, items)

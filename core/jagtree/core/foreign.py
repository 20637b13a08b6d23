"""Lists, columns and tables as NumPy arrays, with their integers exact.

NumPy converts integers to float64 if uint64 is beside signed ones, if a column has a null, and if
any entry is a float. Beyond 2**53 that changes an id.
"""

import re
from typing import Any

import numpy as np

from jagtree.core.arrays import NOT_AN_ARRAY, NDArray, first_true, require_within
from jagtree.core.dtypes import INT64_MAX
from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.core.tracing import require_untraced

EXACT_INTEGERS = {"float16": 2**11, "bfloat16": 2**8, "float32": 2**24, "float64": 2**53}
"""From this magnitude on, one float of each type stands for several integers."""

_FLOAT_TYPES = {float, np.float16, np.float32, np.float64}


def to_numpy(name: str, value: object) -> NDArray:
    """As `np.asarray`. `[]` is int64."""
    require_untraced(value)
    if isinstance(value, np.ndarray) and np.ma.is_masked(value):
        raise _null(name, np.ma.getmaskarray(value).argmax())
    try:
        array = np.asarray(value)
    except NOT_AN_ARRAY:
        raise InvalidArgumentError(f"{name} is {short_repr(value)}; expected an array") from None
    is_typed = hasattr(value, "dtype")
    if not array.size:
        return array if is_typed else array.astype(np.int64)
    if array.dtype.kind in "US" and not is_typed:
        return np.array(value, object)  # NumPy turns [1, "a"] into strings
    if array.dtype.kind == "f" and _may_hide_integers(value, array):
        return _with_integers_intact(name, value, array)
    return array


def _declared_type(value: object) -> str:
    """Of a NumPy, pandas, Polars or Arrow column, in lower case. Else empty."""
    return str(getattr(value, "dtype", getattr(value, "type", ""))).lower()


def _may_hide_integers(value: object, floats: NDArray) -> bool:
    if declared := _declared_type(value):
        return not re.search(r"float|double|f\d", declared)
    is_small = np.abs(floats) < np.float64(EXACT_INTEGERS["float64"])  # which NaN is not
    if is_small.all() and not (floats == floats.round()).all():
        return False
    return not isinstance(value, list | tuple) or not set(map(type, value)) <= _FLOAT_TYPES


def _with_integers_intact(name: str, value: object, floats: NDArray) -> NDArray:
    """Integers if every entry is one. Else the floats, unless one is a null or was rounded."""
    entries = np.array(_as_lists(value), object)
    kinds = set(map(type, entries.flat))
    if kinds <= {int, bool}:
        if entries.min() >= 0:
            return entries.astype(np.uint64)
        require_within(name, entries, -INT64_MAX - 1, INT64_MAX, "one that fits int64")
        return entries.astype(np.int64)
    declared = _declared_type(value)
    if int not in kinds and "int" not in declared:
        return floats
    for gap in np.flatnonzero(np.isnan(floats)).tolist():
        if declared or type(entries.flat[gap]) is not float:  # in a list, a NaN is a number
            raise _null(name, gap)
    large = np.flatnonzero(np.abs(floats) >= np.float64(EXACT_INTEGERS["float64"]))
    if (at := first_true(entries.flat[large] != floats.flat[large].astype(object))) is not None:
        raise InvalidArgumentError(
            f"{name}[{large[at]}] is {entries.flat[large[at]]}, which would be rounded, since "
            "other entries are floats or NaN; expected all integers, or all floats"
        )
    return floats


def _as_lists(value: Any) -> Any:
    """Nested lists of Python numbers, each as its own column or array holds it."""
    if isinstance(value, list | tuple):
        return value if set(map(type, value)) <= {int, float} else list(map(_as_lists, value))
    if (names := getattr(value, "column_names", getattr(value, "columns", None))) is not None:
        return list(zip(*[_as_lists(value[name]) for name in names]))
    for method in ("to_pylist", "to_list", "tolist"):
        if hasattr(value, method):
            return getattr(value, method)()
    return value


def _null(name: str, at: int | np.intp) -> InvalidArgumentError:
    return InvalidArgumentError(f"{name}[{at}] is null; expected a value like the others")

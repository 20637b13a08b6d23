"""Offsets: the positions that bound each row in a flat array, as in CSR matrices and Arrow."""

import sys

import numpy as np

from jagtree.core import arrays
from jagtree.core.arrays import Array, Indices, NDArray, first_true, is_tensor, to_numpy_view
from jagtree.core.dtypes import HOST_DTYPES, dtype_name
from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.core.tracing import holds, require_untraced


def offsets_of(lengths: Array) -> Array:
    """`[0, l0, l0 + l1, ...]`, as a tensor for a tensor."""
    if is_tensor(lengths):
        return sys.modules["torch"].constant_pad_nd(lengths, (1, 0)).cumsum(0)
    lengths = np.asarray(lengths)
    offsets = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=offsets[1:])
    return offsets


def expand_ranges(starts: NDArray, counts: NDArray) -> Indices:
    """`range(start, start + count)` for each pair, end to end."""
    offsets = offsets_of(counts)
    positions: Indices = np.repeat(starts - offsets[:-1], counts)
    positions += np.arange(len(positions))
    return positions


def require_level_type(name: str, offsets: Array) -> None:
    if offsets.ndim != 1 or not holds(offsets.shape[0] > 0):
        raise InvalidArgumentError(f"{name} has shape {tuple(offsets.shape)}; expected [rows + 1]")
    dtype = dtype_name(offsets.dtype)
    if dtype not in ("int64", "int32"):
        raise InvalidArgumentError(f"{name} has dtype {dtype}; expected int32 or int64")


def check_level(name: str, offsets: Array, size: int | None, unit: str) -> Indices:
    """A private int64 copy of offsets that start at 0, never decrease and end at `size`."""
    if type(given := offsets) is not np.ndarray:
        require_untraced(offsets)
        try:
            given = to_numpy_view(offsets) if is_tensor(offsets) else np.asarray(offsets)
        except arrays.NOT_AN_ARRAY:
            message = f"{name} is {short_repr(offsets)}; expected integers"
            raise InvalidArgumentError(message) from None
    if given.ndim != 1 or not given.size or given.dtype.kind != "i" or given.itemsize < 4:
        require_level_type(name, given)
    # Copy before checking, since another thread may still write to the caller's array.
    level: Indices = given.astype(HOST_DTYPES["int64"])
    if level.item(0):
        raise InvalidArgumentError(f"{name}[0] is {level[0]}; expected 0")
    if (at := first_true(level[1:] < level[:-1])) is not None:
        raise InvalidArgumentError(
            f"{name}[{at + 1}] is {level[at + 1]}, after {level[at]}; offsets never decrease"
        )
    if (end := level.item(-1)) != size and size is not None:
        raise InvalidArgumentError(
            f"{name}[{len(level) - 1}] is {end}; expected {size}, the number of {unit}"
        )
    if end >= arrays.MAX_ITEMS:
        raise InvalidArgumentError(f"{name}[{len(level) - 1}] is {end}; expected below 2**48")
    return level

"""A pool of freed blocks for large host arrays.

The C allocator hands such memory back to the system, and faulting it in again takes several times
as long as most ops. A block is used again only once no array, view or tensor refers to it.
"""

import math
import weakref
from typing import Any

import numpy as np
import numpy.typing as npt

_KEPT_BLOCKS = 32

kept_bytes = 1 << 28
smallest_bytes = 1 << 17
"""Below this size, the C allocator keeps freed memory itself."""

Block = npt.NDArray[np.uint8]
_Array = npt.NDArray[Any]

# By id, oldest first. There is no lock, since the garbage collector may return a block in the
# middle of any call: each change is a single dict operation, which the GIL makes atomic.
_free: dict[int, Block] = {}
_lent: dict[int, tuple[object, Block]] = {}


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> _Array:
    """As `np.empty`."""
    size = (count := math.prod(shape)) * dtype.itemsize
    if not smallest_bytes <= size <= kept_bytes:
        return np.empty(shape, dtype)
    block = _acquire(size)
    array = np.frombuffer(block.data, dtype, count)
    loan = weakref.ref(array.base, _release)
    _lent[id(loan)] = loan, block
    return array.reshape(shape)


def filled(shape: tuple[int, ...], value: _Array | np.generic) -> _Array:
    """`value`, broadcast to the shape."""
    array = empty(shape, value.dtype)
    array[...] = value
    return array


def converted(array: _Array, dtype: np.dtype[Any]) -> _Array:
    """As `astype`."""
    if array.size * dtype.itemsize < smallest_bytes:
        return array.astype(dtype)
    out = empty(array.shape, dtype)
    out[...] = array
    return out


def _acquire(size: int) -> Block:
    for key, block in reversed(_free.copy().items()):  # the newest may still be in cache
        if size <= len(block) <= size + size // 4 and _free.pop(key, None) is block:
            return block
    return np.empty(min(size + size // 16, kept_bytes), np.uint8)  # room for a batch a bit larger


def _release(loan: object) -> None:
    _, block = _lent.pop(id(loan))
    _free[id(block)] = block
    while len(kept := _free.copy()) > _KEPT_BLOCKS or sum(map(len, kept.values())) > kept_bytes:
        _free.pop(next(iter(kept)), None)

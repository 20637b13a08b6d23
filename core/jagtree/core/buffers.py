"""Large host arrays, in memory that earlier ones have left.

The C allocator hands such memory back to the system, and faulting it in again takes several times
as long as most ops. A block is used again only once no array, view or tensor refers to it.
"""

import math
import weakref
from typing import Any

import numpy as np
import numpy.typing as npt

KEPT_BYTES = 1 << 28
_KEPT_BLOCKS = 32

smallest_bytes = 1 << 17
"""Below this size, the C allocator keeps freed memory itself."""

Block = npt.NDArray[np.uint8]

# By id, oldest first. Each change is one step under the GIL, as blocks come back from any thread,
# and from the collector in the middle of anything.
_free: dict[int, Block] = {}
_lent: dict[int, tuple[object, Block]] = {}


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> npt.NDArray[Any]:
    """As `np.empty`."""
    count = math.prod(shape)
    size = count * dtype.itemsize
    if not smallest_bytes <= size <= KEPT_BYTES:
        return np.empty(shape, dtype)
    block = _take(size)
    array = np.frombuffer(block.data, dtype, count)
    loan = weakref.ref(array.base, _give_back)
    _lent[id(loan)] = loan, block
    return array.reshape(shape)


def filled(shape: tuple[int, ...], value: npt.NDArray[Any] | np.generic) -> npt.NDArray[Any]:
    """`value`, broadcast to the shape."""
    array = empty(shape, value.dtype)
    array[...] = value
    return array


def repeated(row: npt.NDArray[Any], rows: int) -> npt.NDArray[Any]:
    """As `row.repeat(rows, 0)`, for a row of shape `[1, n]`."""
    if row.nbytes * rows < smallest_bytes:
        return row.repeat(rows, 0)
    return filled((rows, row.size), row)


def converted(array: npt.NDArray[Any], dtype: np.dtype[Any]) -> npt.NDArray[Any]:
    """As `astype`."""
    if array.size * dtype.itemsize < smallest_bytes:
        return array.astype(dtype)
    out = empty(array.shape, dtype)
    out[...] = array
    return out


def _take(size: int) -> Block:
    for key, block in reversed(_free.copy().items()):  # the newest may still be in cache
        if size <= len(block) <= size + size // 4 and _free.pop(key, None) is block:
            return block
    return np.empty(min(size + size // 16, KEPT_BYTES), np.uint8)  # room for a batch a bit larger


def _give_back(loan: object) -> None:
    _, block = _lent.pop(id(loan))
    _free[id(block)] = block
    while len(kept := _free.copy()) > _KEPT_BLOCKS or sum(map(len, kept.values())) > KEPT_BYTES:
        _free.pop(next(iter(kept)), None)

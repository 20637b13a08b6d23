"""Columns to and from Arrow, and the look-ups that Arrow does faster than NumPy."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jagtree.core.arrays import Indices, NDArray
from jagtree.core.strings import Strings
from jagtree.core.tree.columns import Column

Arrow: TypeAlias = Any
"""A PyArrow array, chunked or not."""

_TEXT = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary())


class Coded(NamedTuple):
    """A column as `values[codes]`. The values are distinct and ascend, so the codes sort alike."""

    codes: NDArray
    values: Column


def to_arrow(column: Column) -> Arrow:
    """Without a copy. Strings become binary, since nothing has checked that they are UTF-8."""
    if isinstance(column, Strings):
        buffers = [None, pa.py_buffer(column.offsets), pa.py_buffer(column.data)]
        return pa.Array.from_buffers(pa.large_binary(), len(column), buffers)
    if column.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(pa.array(column.reshape(-1)), column.shape[1])
    return pa.array(column)


def from_arrow(array: Arrow) -> Column:
    """The inverse of `to_arrow`. Null text becomes "", and a null number NaN."""
    if is_text(array):
        array = whole(pc.fill_null(array.cast(pa.large_binary()), b""))
        if not len(array):
            return Strings.from_list([])
        _, offsets, data = array.buffers()
        bounds = np.frombuffer(offsets, np.int64)[array.offset : array.offset + len(array) + 1]
        text = np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]]
        return Strings.unchecked(text, bounds - bounds[0])
    array = whole(array)
    if pa.types.is_fixed_size_list(array.type):
        return np.reshape(array.flatten().to_numpy(zero_copy_only=False), (len(array), -1))
    return np.asarray(array.to_numpy(zero_copy_only=False))


def whole(array: Arrow) -> Arrow:
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def is_text(array: Arrow) -> bool:
    return array.type in _TEXT


def is_list(array: Arrow) -> bool:
    return isinstance(array.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def coded(column: Column) -> Coded:
    if not isinstance(column, Strings) and column.dtype == np.float16:
        column = column.astype(np.float32)
    encoded = to_arrow(column).dictionary_encode()
    order = pc.array_sort_indices(encoded.dictionary).to_numpy()
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order), dtype=np.int32)
    return Coded(ranks[encoded.indices.to_numpy()], from_arrow(encoded.dictionary.take(order)))


def find(wanted: Column, among: Column) -> Indices:
    """Where each wanted value is, or -1. Both are strings, or both integers."""
    if not isinstance(wanted, Strings) and not isinstance(among, Strings) and len(among):
        low, high = int(among.min()), int(among.max())
        if high - low < 4 * len(among):  # dense ids need no hashing
            table = np.full(high - low + 1, -1, np.int32)
            table[np.subtract(among, low, dtype=np.int64)] = np.arange(len(among), dtype=np.int32)
            wanted = wanted.astype(np.int64, copy=False)
            near = wanted.clip(low, high)
            return np.where(near == wanted, table[near - low], np.int64(-1))
        wanted, among = (each.astype(np.int64, copy=False) for each in (wanted, among))
    found = pc.index_in(to_arrow(wanted), value_set=to_arrow(among))
    return np.asarray(found.fill_null(-1), np.int64)


def concatenate(first: Column, second: Column) -> Column:
    if isinstance(first, Strings) and isinstance(second, Strings):
        return Strings.concatenate([first, second])
    return np.concatenate([first, second])

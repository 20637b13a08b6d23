"""Columns to and from Arrow, and the hash look-ups that Arrow does faster than NumPy."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jagtree.core.arrays import Indices, NDArray
from jagtree.core.ragged.arrow import read_strings
from jagtree.core.strings import Strings
from jagtree.core.tree.columns import Column

SOURCE_ID = "original_node_id"
"""The attribute that keeps the text ids of an imported tree's nodes."""

_TEXT = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary())


def to_arrow(column: Column) -> pa.Array:
    """A flat column, without a copy. Strings become binary, since they may not be UTF-8."""
    if isinstance(column, Strings):
        buffers = [None, pa.py_buffer(column.offsets), pa.py_buffer(column.data)]
        return pa.Array.from_buffers(pa.large_binary(), len(column), buffers)
    return pa.array(column)


def from_arrow(array: pa.Array | pa.ChunkedArray) -> Column:
    """The inverse of `to_arrow`. Null text becomes "", and a null number NaN."""
    if is_text(array):
        array = pc.fill_null(array.cast(pa.large_binary()), b"")
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    return read_strings(array) if is_text(array) else array.to_numpy(zero_copy_only=False)


def is_text(array: pa.Array) -> bool:
    return array.type in _TEXT


def is_list(array: pa.Array) -> bool:
    return isinstance(array.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def factorize(column: Column) -> tuple[NDArray, Column]:
    """Codes and the sorted distinct values, such that `values[codes]` is the column."""
    if not isinstance(column, Strings) and column.dtype == np.float16:
        column = column.astype(np.float32)
    encoded = to_arrow(column).dictionary_encode()
    order = pc.array_sort_indices(encoded.dictionary).to_numpy()
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order), dtype=np.int32)
    return ranks[encoded.indices.to_numpy()], from_arrow(encoded.dictionary.take(order))


def find(wanted: Column, among: Column) -> Indices:
    """The index in `among` of each wanted id, or -1. An integer never equals a string."""
    if isinstance(wanted, Strings) != isinstance(among, Strings):
        return np.full(len(wanted), -1)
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


def unreferenced(indices: NDArray, size: int) -> NDArray:
    """[size] bools: the positions that are absent from `indices`, where -1 refers to none."""
    return np.asarray(np.bincount(indices + 1, minlength=size + 1)[1:] == 0)


def concatenate(first: Column, second: Column) -> Column:
    if isinstance(first, Strings) and isinstance(second, Strings):
        return Strings.concatenate([first, second])
    return np.concatenate([first, second])

"""Values and offsets, to and from Arrow list columns."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jagtree.core.arrays import Array, Chunks, Indices, NDArray, to_host
from jagtree.core.dtypes import INT32_MAX, dtype_name
from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.core.offsets import offsets_of
from jagtree.core.ragged.layout import Layout
from jagtree.core.strings import Strings

_LARGE_LISTS = (pa.LargeListType, pa.LargeListViewType)
_VARIABLE_LISTS = (pa.ListType, pa.ListViewType, *_LARGE_LISTS)
_LISTS = (*_VARIABLE_LISTS, pa.FixedSizeListType)
_SMALL_TEXT = (pa.string(), pa.binary())
_LARGE_TEXT = (pa.large_string(), pa.large_binary())


def read_lists(name: str, column: object) -> tuple[Array, Layout]:
    """The values and the layout of a list column."""
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        raise InvalidArgumentError(
            f"{name} is {short_repr(column)}; expected an Arrow array of lists"
        )
    if not isinstance(column.type, _LISTS):
        raise InvalidArgumentError(f"{name} has type {column.type}; expected lists")
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    chunks = [chunk for chunk in chunks if len(chunk)] or [pa.nulls(0, column.type)]
    first_rows = offsets_of([len(chunk) for chunk in chunks])
    parts = [_read_chunk(name, chunk, first) for chunk, first in zip(chunks, first_rows)]
    if len(parts) == 1:
        return parts[0]
    values, layouts = zip(*parts)
    is_text = isinstance(values[0], Strings)
    return Strings.concatenate(values) if is_text else Chunks(values).join(), Layout.stack(layouts)


def _read_chunk(name: str, array: pa.Array, first_row: int) -> tuple[Array, Layout]:
    """Fixed-size lists inside the last variable one are the shape of an item, not levels."""
    narrow = not isinstance(array.type, _LARGE_LISTS)
    levels: list[Indices] = []
    while not levels or _has_variable_lists(array.type):
        # `flatten` leaves out whatever a null list spans, and copies only if there is any.
        levels.append(offsets_of(pc.list_value_length(array).fill_null(0).to_numpy()))
        array = array.flatten()
    shape = [len(array)]
    while True:
        if pa.types.is_dictionary(array.type):
            array = array.dictionary_decode()
        if array.null_count:
            item = pc.index(array.is_null(), True).as_py() // math.prod(shape[1:])
            row = first_row + _row_of(item, levels)
            raise InvalidArgumentError(f"row {row} of {name} has a null item; expected a value")
        if not isinstance(array.type, pa.FixedSizeListType):
            break
        shape.append(array.type.list_size)
        array = array.flatten()
    layout = Layout.checked(levels, shape[0])
    layout.narrow = narrow
    return _read_values(name, array, shape), layout


def _has_variable_lists(kind: pa.DataType) -> bool:
    while isinstance(kind, pa.FixedSizeListType):
        kind = kind.value_type
    return isinstance(kind, _VARIABLE_LISTS)


def _row_of(item: int, levels: list[Indices]) -> int:
    for offsets in reversed(levels):
        item = int(np.searchsorted(offsets, item, side="right")) - 1
    return item


def _read_values(name: str, array: pa.Array, shape: list[int]) -> Array:
    kind = array.type
    if pa.types.is_null(kind):  # what Arrow infers when every list is empty
        return np.empty(shape, np.int64)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return array.to_numpy(zero_copy_only=False).reshape(shape)
    if kind in (pa.string_view(), pa.binary_view()):
        return _read_values(name, array.cast(pa.large_binary()), shape)
    if kind not in _SMALL_TEXT + _LARGE_TEXT or len(shape) > 1:
        raise InvalidArgumentError(
            f"{name} holds {kind}; expected bools, integers, floats or single strings"
        )
    return read_strings(array)


def read_strings(array: pa.Array) -> Strings:
    """Text or binary without nulls, sharing its bytes."""
    if not len(array):
        return Strings.from_list([])
    _, offsets, data = array.buffers()
    end = array.offset + len(array) + 1
    bounds = np.frombuffer(offsets, np.int32 if array.type in _SMALL_TEXT else np.int64, end)
    bounds = bounds[array.offset :]
    return Strings(np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]], bounds - bounds[0])


def write_lists(values: Array, layout: Layout) -> pa.Array:
    if dtype_name(values.dtype) == "bfloat16":
        raise InvalidArgumentError("x has dtype bfloat16, which Arrow lacks; expected another type")
    if isinstance(values, Strings):
        array = write_strings(values, layout.narrow)
    else:
        array = _write_numbers(to_host(values))
    for offsets in map(layout.public, reversed(layout.levels)):
        lists = pa.ListArray if offsets.dtype == np.int32 else pa.LargeListArray
        array = lists.from_arrays(offsets, array)
    return array


def _write_numbers(values: NDArray) -> pa.Array:
    array = pa.array(np.require(values, requirements=["C", "A"]).reshape(-1))
    for axis in reversed(range(1, values.ndim)):
        kind, count = pa.list_(array.type, values.shape[axis]), math.prod(values.shape[:axis])
        array = pa.Array.from_buffers(kind, count, [None], children=[array])
    return array


def write_strings(strings: Strings, narrow: bool) -> pa.Array:
    """As text if they are all UTF-8, else as binary."""
    small = narrow and len(strings.data) <= INT32_MAX
    text, binary = _SMALL_TEXT if small else _LARGE_TEXT
    offsets = strings.offsets.astype(np.int32 if small else np.int64)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(strings.data)]
    array = pa.Array.from_buffers(binary, len(strings), buffers)
    try:
        return array.cast(text)
    except pa.ArrowInvalid:
        return array

"""Ragged: rows of differing length."""

import math
import sys
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import pairwise
from types import EllipsisType
from typing import Any

import numpy as np

from jagtree.core import arrays
from jagtree.core.arrays import (
    Array,
    Device,
    Indices,
    Unsized,
    cast,
    is_tensor,
    joined,
    to_device,
    to_host,
)
from jagtree.core.coerce import as_bounds, as_indices, as_int, as_values
from jagtree.core.dtypes import FLOATS, INTEGERS, dtype_name
from jagtree.core.entry_points import compile_disabled, traceable
from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.core.hints import ArrayLike, DeviceLike, DTypeLike, Offsets, SupportsArray
from jagtree.core.movable import Movable
from jagtree.core.offsets import offsets_of
from jagtree.core.pytrees import pytree
from jagtree.core.ragged import lists
from jagtree.core.ragged.layout import Layout, TensorLayout, is_resident
from jagtree.core.strings import Strings
from jagtree.core.tracing import holds, is_tracing

_MOST_SHOWN = 1000


@pytree
class Ragged(Movable):
    """Values `[total, ...]`, one or more levels of offsets, and optional weights `[total]`.

    Making one is the only time that offsets are checked. It keeps its own copy of them, where the
    values are; values and weights are shared with the caller. `min_len` and `max_len` bound the
    outermost rows.
    """

    __slots__ = ("_max_len", "_min_len", "columns", "layout")
    layout: Layout
    columns: tuple[Array, Array | None]
    """Values and weights as they are held: perhaps as `Chunks` or `Unsized`."""
    _max_len: int | None
    _min_len: int | None

    def __new__(
        cls,
        values: ArrayLike,
        offsets: Offsets | Layout,
        weights: ArrayLike | None = None,
        *,
        min_len: int | None = None,
        max_len: int | None = None,
    ) -> "Ragged":
        return ragged(values, offsets, weights, min_len, max_len)  # which a tracer may stand in for

    @staticmethod
    def unchecked(
        values: Array,
        layout: Layout,
        weights: Array | None = None,
        max_len: int | None = None,
        min_len: int | None = None,
    ) -> "Ragged":
        """For ops, whose results are right by construction."""
        x = object.__new__(Ragged)
        x.columns, x.layout, x._min_len, x._max_len = (values, weights), layout, min_len, max_len
        return x

    @staticmethod
    @traceable
    def from_lengths(
        values: ArrayLike,
        lengths: ArrayLike,
        weights: ArrayLike | None = None,
        *,
        min_len: int | None = None,
        max_len: int | None = None,
    ) -> "Ragged":
        """From the length of each row, as torchrec and FBGEMM keep them."""
        array, counts = _as_items(values), as_values("lengths", lengths)
        if len(counts.shape) != 1:
            raise InvalidArgumentError(f"lengths has shape {tuple(counts.shape)}; expected [rows]")
        narrow = dtype_name(counts.dtype) == "int32"
        stays = is_resident(arrays.device_of(array)) and is_resident(arrays.device_of(counts))
        if not stays or dtype_name(counts.dtype) not in INTEGERS:
            counts, total = as_indices("lengths", counts), array.shape[0]
            arrays.require_within(
                "lengths", counts, 0, total, f"0 to {total}, the number of values"
            )
            if (given := counts.sum()) != total:
                raise InvalidArgumentError(f"lengths add up to {given}; there are {total} values")
        x = ragged(array, offsets_of(counts), weights, min_len, max_len)
        for layout in (x.layout, x.layout.host) if x.layout.is_on_host else (x.layout,):
            layout.narrow = narrow
        return x

    @staticmethod
    @compile_disabled
    def from_lists(
        rows: ArrayLike,
        weights: ArrayLike | None = None,
        *,
        dtype: DTypeLike | None = None,
        levels: int | None = None,
        min_len: int | None = None,
        max_len: int | None = None,
    ) -> "Ragged":
        """From nested lists. Each depth of nesting is a level, or the first `levels` of them are.

        `dtype` defaults to NumPy's choice, and to int64 when there are no values. Rows that are
        tensors of one type are concatenated, and keep their type, device and gradients.
        """
        depth = None if levels is None else as_int("levels", levels, 1)
        items, offsets = lists.flatten("rows", rows, depth)
        flat_weights = None
        if weights is not None:
            flat_weights, weight_offsets = lists.flatten("weights", weights, len(offsets))
            if not _same_offsets(offsets, weight_offsets):
                raise InvalidArgumentError("weights must be nested exactly as the rows are")
        values = lists.as_items("values", items, dtype)
        return ragged(values, offsets, flat_weights, min_len, max_len)

    @staticmethod
    def from_arrow(column: SupportsArray, weights: SupportsArray | None = None) -> "Ragged":
        """From an Arrow list column, and one of weights. A null list is empty."""
        from jagtree.core.ragged import arrow

        values, layout = arrow.read_lists("column", column)
        if weights is None:
            return Ragged(values, layout)
        flat_weights, nesting = arrow.read_lists("weights", weights)
        if not _same_offsets(layout.levels, nesting.levels):
            raise InvalidArgumentError("weights must be nested exactly as the column is")
        return Ragged(values, layout, flat_weights)

    @staticmethod
    @compile_disabled
    def from_nested(tensor: Array) -> "Ragged":
        """From a torch nested tensor of the jagged layout."""
        from jagtree.core.ragged import tensors

        return Ragged(*tensors.read_nested(tensor))

    @property
    def values(self) -> Array:
        """`[total, ...]`: a NumPy array, a tensor, or Strings. Not a copy."""
        return joined(self.sized_columns()[0])

    @property
    def weights(self) -> Array | None:
        """`[total]` floats, if there are any. Not a copy."""
        return None if self.columns[1] is None else joined(self.sized_columns()[1])

    @property
    @traceable
    def offsets(self) -> tuple[Array, ...]:
        """One array per level, outermost first, of the same kind as the values. They are copies."""
        layout = self.layout.to(device := self.device)
        return tuple([to_device(layout.public(level), device) for level in layout.levels])

    @property
    @traceable
    def lengths(self) -> Array:
        """The length of each outermost row."""
        layout = self.layout.to(device := self.device)
        return to_device(layout.public(layout.lengths()), device)

    @property
    def rows(self) -> int:
        """The number of outermost rows."""
        return self.layout.rows

    @property
    def levels(self) -> int:
        """The number of levels of offsets."""
        return len(self.layout.levels)

    @property
    def dtype(self) -> str:
        """The name of the values' type, such as "int64" or "string"."""
        return dtype_name(self.columns[0].dtype)

    @property
    def device(self) -> Device:
        """The torch device of the values, or None for NumPy."""
        return arrays.device_of(self.columns[0])

    @property
    def min_len(self) -> int | None:
        """The declared lower bound on the outermost rows."""
        return self._min_len

    @property
    def max_len(self) -> int | None:
        """The declared upper bound on the outermost rows, and `to_dense`'s default width."""
        return self._max_len

    def __len__(self) -> int:
        return self.layout.rows

    @compile_disabled
    def __getitem__(self, rows: slice) -> "Ragged":
        """A run of rows, sharing these values."""
        if not isinstance(rows, slice) or rows.step not in (None, 1):
            raise TypeError(
                f"a Ragged takes a slice of rows, such as [2:5]; got {short_repr(rows)}"
            )
        span = range(self.rows)[rows]
        before, size = self.layout.sizes_in([span.start, len(span)])
        layout = self.layout.slice(span.start, span.start + len(span))
        layout.known_size, items = size, slice(before, before + size)
        weights = None if self.weights is None else self.weights[items]
        return Ragged.unchecked(self.values[items], layout, weights, self._max_len, self._min_len)

    def sized_columns(self) -> tuple[Array, Array | None]:
        """`columns`, with none Unsized. The first call may wait for a device."""
        if type(self.columns[0]) is Unsized:
            self.columns = _sized(self)
            self.layout.known_size = self.columns[0].shape[0]
        return self.columns

    def stacking_key(self) -> Hashable:
        """Equal for features that can share one buffer."""
        (values, weights), layout = self.columns, self.layout
        device, item = None, values.shape[1:]
        if type(values) is not np.ndarray:
            device, item = arrays.device_of(values), tuple(map(int, item))  # a symbol has no hash
        key = (values.dtype, item, len(layout.levels), layout.narrow, device)
        return key if weights is None else (*key, weights.dtype, arrays.device_of(weights))

    def with_values(
        self, values: ArrayLike, weights: ArrayLike | EllipsisType | None = ...
    ) -> "Ragged":
        """Other values on the same offsets, not checked again. Weights stay unless given."""
        return _with_values(self, values, self.weights if weights is ... else weights)

    def map_arrays(self, function: Callable[[Array], Array]) -> "Ragged":
        values, weights = self.values, self.weights
        values = values if isinstance(values, Strings) else function(values)
        weights = None if weights is None else function(weights)
        layout = self.layout.to(arrays.device_of(values))
        return Ragged.unchecked(values, layout, weights, self._max_len, self._min_len)

    def to(self, device: DeviceLike, non_blocking: bool = False) -> "Ragged":
        """As torch tensors on `device`. `non_blocking` is as in `Tensor.to`."""
        return _moved(self, device, non_blocking)

    def record_stream(self, stream: object) -> None:
        """As `Tensor.record_stream`, for the values, the weights and the offsets."""
        for array in (*self.columns, *self.layout.levels):
            if arrays.is_gpu(arrays.device_of(array)):
                (array.buffer if type(array) is Unsized else joined(array)).record_stream(stream)

    @traceable
    def copy(self, *, values: bool = True) -> "Ragged":
        """With weights of its own and, unless `values` is false, values too."""
        weights = None if self.weights is None else arrays.copied(self.weights)
        own = arrays.copied(self.values) if values else self.columns[0]
        return Ragged.unchecked(own, self.layout, weights, self._max_len, self._min_len)

    @compile_disabled
    def numpy(self) -> "Ragged":
        """As NumPy arrays, without a copy unless they are on a GPU."""
        return self.map_arrays(to_host)

    def to_arrow(self) -> Any:
        """The values, without the weights, as an Arrow list array."""
        from jagtree.core.ragged import arrow

        return arrow.write_lists(self.values, self.layout.host)

    @compile_disabled
    def to_nested(self) -> Array:
        """The values, without the weights, as a torch nested tensor of the jagged layout."""
        from jagtree.core.ragged import tensors

        x = as_jagged_tensors("x", self)
        return tensors.make_nested(x.values, x.layout)

    @compile_disabled
    def to_lists(self) -> list[Any]:
        """The values as nested Python lists."""
        values = cast(self.values, "float32") if self.dtype == "bfloat16" else self.values
        nested: list[Any] = to_host(values).tolist()
        for offsets in reversed(self.layout.host.levels):
            nested = [nested[start:end] for start, end in pairwise(offsets.tolist())]
        return nested

    def __reduce__(self) -> tuple[object, ...]:
        return ragged, (self.values, self.layout, self.weights, self._min_len, self._max_len)

    def __repr__(self) -> str:
        weighted = "" if self.columns[1] is None else ", weighted"
        if self.device is not None and is_tracing():
            return f"Ragged(..., rows={self.rows}, {self.dtype}{weighted})"
        layout = self.layout.host.slice(0, min(self.rows, 4))
        size = layout.nbytes // 8 + layout.size * math.prod(filter(None, self.columns[0].shape[1:]))
        head = short_repr(self[:4].to_lists()) if size <= _MOST_SHOWN else "..."
        return f"Ragged({head}, rows={self.rows}, {self.dtype}{weighted})"

    def _to_fields(self) -> tuple[object, ...]:
        (values, weights), layout, levels = self.columns, self.layout, self.layout.levels
        torch = sys.modules["torch"]
        is_compiling = torch.compiler.is_dynamo_compiling()
        is_sized = not (
            type(values) is Unsized and values.starts_buffer and (is_compiling or values.is_traced)
        )
        if is_sized:
            values, weights = joined(values), joined(weights)
        else:  # so that no graph waits for a size just to pass it on
            values, weights = values.buffer, None if weights is None else weights.buffer
        if isinstance(values, torch.Tensor) and type(layout) is Layout:
            if is_compiling or is_tracing():
                levels = tuple([torch.as_tensor(level, device=values.device) for level in levels])
            else:  # copies, as a caller may write to them; kept, as export knows leaves by identity
                layout.leaves = levels = layout.leaves or self._own_levels()
        elif not is_compiling and type(layout) is Layout:
            levels = self._own_levels()
        return values, weights, self.layout.narrow, self._min_len, self._max_len, is_sized, *levels

    def _own_levels(self) -> tuple[Array, ...]:
        return tuple([to_device(level.copy(), self.device) for level in self.layout.levels])

    @staticmethod
    def _from_fields(*fields: Any) -> "Ragged":
        values, weights, narrow, min_len, max_len, is_sized, *levels = fields
        if not isinstance(values, sys.modules["torch"].Tensor):
            (layout := Layout.checked(levels, len(values))).narrow = narrow
        elif is_sized:
            layout = TensorLayout(tuple(levels), narrow, values.shape[0])
        else:
            layout = TensorLayout(tuple(levels), narrow, None, None, values.shape[0])
            values, weights = unsized(values, layout, True), unsized(weights, layout, True)
        return Ragged.unchecked(values, layout, weights, max_len, min_len)


@traceable
def ragged(
    values: object, offsets: Any, weights: object, min_len: int | None, max_len: int | None
) -> Ragged:
    """What `Ragged(...)` does."""
    array = _as_items(values)
    total, device = array.shape[0], arrays.device_of(array)
    if min_len is not None or max_len is not None:
        min_len, max_len = as_bounds(min_len, max_len)
    place = device if device is not None and is_resident(device) else None
    if isinstance(layout := offsets, Layout):
        _require_size(layout, total)
        layout.require_lengths(min_len, max_len)
    elif device is None or not is_tensor(offsets):
        layout = Layout.checked(offsets, total, "offsets", place, (min_len, max_len))
    else:
        given = offsets if place else arrays.to_numpy_view(as_values("offsets", offsets))
        layout = Layout.checked(given, total, "offsets", place, (min_len, max_len))
        layout.origin = offsets, 0 if not place or offsets.is_inference() else offsets._version
    own_weights = None if weights is None else _as_weights(weights, array)
    return Ragged.unchecked(
        array, layout.to(place) if place else layout, own_weights, max_len, min_len
    )


def unsized(buffer: Array | None, layout: Layout, is_traced: bool) -> Unsized | None:
    """The start of `buffer`, up to where `layout` ends."""
    return (
        None
        if buffer is None
        else Unsized(buffer, partial(_start, buffer, layout), True, is_traced)
    )


def _start(buffer: Array, layout: Layout) -> Array:
    holds(layout.size <= buffer.shape[0])
    return buffer.narrow(0, 0, layout.size)


@traceable
def _sized(x: Ragged) -> tuple[Array, Array | None]:
    return joined(x.columns[0]), joined(x.columns[1])


@traceable
def _with_values(x: Ragged, values: object, weights: object) -> Ragged:
    array = _as_items(values)
    _require_size(x.layout, array.shape[0])
    own_weights = None if weights is None else _as_weights(weights, array)
    layout = x.layout.to(arrays.device_of(array))
    return Ragged.unchecked(array, layout, own_weights, x.max_len, x.min_len)


@traceable
def _moved(x: Ragged, device: DeviceLike, non_blocking: bool) -> Ragged:
    return Movable.to(x, device, non_blocking)


def _as_items(values: object) -> Array:
    if not (array := as_values("values", values)).shape:
        raise InvalidArgumentError("values is a single number; expected shape [total, ...]")
    return array


def _require_size(layout: Layout, total: int) -> None:
    if not holds(layout.size == total):
        raise InvalidArgumentError(
            f"values has {total} items; expected {layout.size}, where the offsets end"
        )


def as_jagged_tensors(name: str, x: Ragged) -> Ragged:
    """`x` as torch's jagged types need it: one level of numbers, in tensors on one device."""
    if x.dtype == "string":
        raise InvalidArgumentError(
            f"{name} has dtype string; expected numbers (hash_strings makes ids of strings)"
        )
    if x.levels != 1:
        raise InvalidArgumentError(f"{name} has {x.levels} levels; expected 1")
    return x if x.device and x.weights is None else x.to(x.device or "cpu")


def _same_offsets(first: Sequence[Indices], second: Sequence[Indices]) -> bool:
    return len(first) == len(second) and all(map(np.array_equal, first, second))


def _as_weights(given: object, values: Array) -> Array:
    weights = as_values("weights", given)
    if not hasattr(given, "dtype") and dtype_name(weights.dtype) == "int64":
        weights = cast(weights, "float32")
    if dtype_name(weights.dtype) not in FLOATS:
        raise InvalidArgumentError(f"weights has dtype {weights.dtype}; expected floats")
    if len(weights.shape) != 1 or not holds(weights.shape[0] == values.shape[0]):
        raise InvalidArgumentError(
            f"weights has shape {tuple(weights.shape)}; expected ({values.shape[0]},), one per item"
        )
    return weights

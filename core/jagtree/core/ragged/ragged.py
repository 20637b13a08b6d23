"""Ragged: rows of differing length."""

import math
from collections.abc import Callable, Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np

from jagtree.core.arrays import (
    FLOATS,
    Array,
    Device,
    as_device,
    cast,
    copied,
    device_of,
    dtype_name,
    is_tensor,
    joined,
    to_device,
    to_host,
)
from jagtree.core.coerce import as_bounds, as_int, as_typed, as_values
from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.core.offsets import offsets_of
from jagtree.core.ragged.layout import Layout
from jagtree.core.strings import Strings
from jagtree.core.tracing import compile_disabled

_MOST_SHOWN = 1000


class Ragged:
    """Values `[total, ...]`, one or more levels of offsets, and optional weights `[total]`.

    Making one is the only time that offsets are checked. It keeps its own copy of them; values and
    weights are shared with the caller. `min_len` and `max_len` bound the outermost rows.
    """

    __slots__ = ("_max_len", "_min_len", "_offsets", "columns", "layout")
    layout: Layout
    columns: tuple[Array, Array | None]
    """Values and weights as they are held: perhaps as `Chunks`, which ops read in place."""
    _max_len: int | None
    _min_len: int | None
    _offsets: Array | None

    @compile_disabled
    def __init__(
        self,
        values: Any,
        offsets: Any,
        weights: Any = None,
        *,
        min_len: int | None = None,
        max_len: int | None = None,
    ) -> None:
        values = as_values("values", values)
        if not values.shape:
            raise InvalidArgumentError("values is a single number; expected shape [total, ...]")
        total = values.shape[0]
        layout = offsets if type(offsets) is Layout else Layout.checked(offsets, total)
        if layout.size != total:
            raise InvalidArgumentError(
                f"values has {total} items; expected {layout.size}, where the offsets end"
            )
        if min_len is not None or max_len is not None:
            min_len, max_len = as_bounds(min_len, max_len)
            layout.require_lengths(min_len, max_len)
        self._min_len, self._max_len = min_len, max_len
        self.columns = values, None if weights is None else _as_weights(weights, values)
        self.layout, self._offsets = layout, None

    @classmethod
    def unchecked(
        cls,
        values: Array,
        layout: Layout,
        weights: Array | None = None,
        max_len: int | None = None,
        min_len: int | None = None,
    ) -> "Ragged":
        """For ops, whose results are right by construction."""
        x = cls.__new__(cls)
        x.columns, x.layout, x._offsets = (values, weights), layout, None
        x._min_len, x._max_len = min_len, max_len
        return x

    @classmethod
    @compile_disabled
    def from_lists(
        cls,
        rows: Sequence[Any],
        weights: Sequence[Any] | None = None,
        *,
        dtype: Any = None,
        levels: int | None = None,
        min_len: int | None = None,
        max_len: int | None = None,
    ) -> "Ragged":
        """From nested lists. Each depth of nesting is a level, or the first `levels` of them are.

        `dtype` defaults to NumPy's choice, and to int64 when there are no values.
        """
        items, offsets = _flatten(
            "rows", rows, None if levels is None else as_int("levels", levels, 1)
        )
        flat_weights = None
        if weights is not None:
            flat_weights, weight_offsets = _flatten("weights", weights, len(offsets))
            if not all(map(np.array_equal, offsets, weight_offsets)):
                raise InvalidArgumentError("weights must be nested exactly as the rows are")
        values = as_values("values", items) if dtype is None else as_typed("values", items, dtype)
        return cls(values, offsets, flat_weights, min_len=min_len, max_len=max_len)

    @staticmethod
    def from_arrow(column: Any, weights: Any = None) -> "Ragged":
        """From an Arrow list column, and one of weights. A null list is empty."""
        from jagtree.core.ragged import arrow

        return arrow.from_arrow(column, weights)

    @staticmethod
    @compile_disabled
    def from_nested(tensor: Any) -> "Ragged":
        """From a torch nested tensor of the jagged layout."""
        from jagtree.core.ragged import tensors

        return tensors.from_nested(tensor)

    @property
    def values(self) -> Array:
        return joined(self.columns[0])

    @property
    def weights(self) -> Array | None:
        return joined(self.columns[1])

    @property
    @compile_disabled
    def offsets(self) -> tuple[Array, ...]:
        """One array per level, outermost first, of the same kind as the values. They are copies."""
        return tuple(map(self._public, self.layout.levels))

    def nested_offsets(self) -> Array:
        """One tensor each time: torch only combines nested tensors that share their offsets."""
        if self._offsets is None:
            self._offsets = self._public(self.layout.levels[0])
        return self._offsets

    @property
    @compile_disabled
    def lengths(self) -> Array:
        """The length of each outermost row."""
        return self._public(self.layout.lengths())

    @property
    def rows(self) -> int:
        return self.layout.rows

    @property
    def levels(self) -> int:
        return len(self.layout.levels)

    @property
    def dtype(self) -> str:
        return dtype_name(self.columns[0].dtype)

    @property
    def device(self) -> Device:
        """The torch device of the values, or None for NumPy."""
        return device_of(self.columns[0])

    @property
    def min_len(self) -> int | None:
        return self._min_len

    @property
    def max_len(self) -> int | None:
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
        layout, items = self.layout.slice(span.start, span.start + len(span))
        values, weights = (None if each is None else each[items] for each in self.columns)
        return Ragged.unchecked(values, layout, weights, self._max_len, self._min_len)

    def stacking_key(self) -> tuple[Any, ...]:
        """Equal for features that can share one buffer."""
        (values, weights), layout = self.columns, self.layout
        device = None if type(values) is np.ndarray else device_of(values)
        key = (values.dtype, values.shape[1:], len(layout.levels), layout.narrow, device)
        return key if weights is None else (*key, weights.dtype, device_of(weights))

    @compile_disabled
    def with_values(self, values: Any, weights: Any = ...) -> "Ragged":
        """Other values on the same offsets, not checked again. Weights stay unless given."""
        weights = self.weights if weights is ... else weights
        return Ragged(values, self.layout, weights, min_len=self._min_len, max_len=self._max_len)

    @compile_disabled
    def map_arrays(self, function: Callable[[Array], Array]) -> "Ragged":
        """Applies a move between kinds or devices to the values and the weights."""
        values, weights = self.values, self.weights
        values = values if isinstance(values, Strings) else function(values)
        weights = None if weights is None else function(weights)
        return Ragged.unchecked(values, self.layout, weights, self._max_len, self._min_len)

    def to(self, device: Any) -> "Ragged":
        """As torch tensors on `device`."""
        device = as_device(device)
        return self.map_arrays(lambda array: to_device(array, device))

    def copy(self, *, values: bool = True) -> "Ragged":
        """With weights of its own and, unless `values` is false, values too."""
        own = copied(self.values) if values else self.columns[0]
        weights = None if self.weights is None else copied(self.weights)
        return Ragged.unchecked(own, self.layout, weights, self._max_len, self._min_len)

    def numpy(self) -> "Ragged":
        return self.map_arrays(to_host)

    def pin_memory(self) -> "Ragged":
        """For `DataLoader(pin_memory=True)`."""
        return self.map_arrays(lambda array: array.pin_memory() if is_tensor(array) else array)

    def to_arrow(self) -> Any:
        """The values, without the weights, as an Arrow list array."""
        from jagtree.core.ragged import arrow

        return arrow.to_arrow(self)

    @compile_disabled
    def to_nested(self) -> Array:
        """The values, without the weights, as a torch nested tensor of the jagged layout."""
        from jagtree.core.ragged import tensors

        return tensors.to_nested(self)

    @compile_disabled
    def to_lists(self) -> list[Any]:
        values = cast(self.values, "float32") if self.dtype == "bfloat16" else self.values
        nested: list[Any] = to_host(values).tolist()
        for offsets in reversed(self.layout.levels):
            nested = [nested[start:end] for start, end in pairwise(offsets.tolist())]
        return nested

    def __reduce__(self) -> tuple[Any, ...]:
        fields = self.values, self.layout, self.weights, self._max_len, self._min_len
        return Ragged.unchecked, fields

    def __repr__(self) -> str:
        weighted = "" if self.columns[1] is None else ", weighted"
        layout, _ = self.layout.slice(0, min(self.rows, 4))
        size = layout.nbytes // 8 + layout.size * math.prod(filter(None, self.columns[0].shape[1:]))
        head = short_repr(self[:4].to_lists()) if size <= _MOST_SHOWN else "..."
        return f"Ragged({head}, rows={self.rows}, {self.dtype}{weighted})"

    def _public(self, numbers: Any) -> Array:
        return to_device(self.layout.public(numbers), self.device)


def _as_weights(given: Any, values: Array) -> Array:
    weights = as_values("weights", given)
    if not hasattr(given, "dtype") and dtype_name(weights.dtype) == "int64":
        weights = cast(weights, "float32")
    if dtype_name(weights.dtype) not in FLOATS:
        raise InvalidArgumentError(f"weights has dtype {weights.dtype}; expected floats")
    if weights.shape != values.shape[:1]:
        raise InvalidArgumentError(
            f"weights has shape {tuple(weights.shape)}; expected ({values.shape[0]},), one per item"
        )
    return weights


def _is_list(item: Any) -> bool:
    return isinstance(item, list | tuple | range) or getattr(item, "ndim", 0) > 0


def _flatten(name: str, rows: Any, levels: int | None) -> tuple[list[Any], list[Any]]:
    if not _is_list(rows):
        raise InvalidArgumentError(f"{name} is {short_repr(rows)}; expected a list of lists")
    items, offsets = list(rows), list[Any]()
    while not offsets or (len(offsets) < levels if levels else items and _is_list(items[0])):
        for position, item in enumerate(items):
            if not _is_list(item):
                raise InvalidArgumentError(
                    f"{name}: entry {position} of level {len(offsets)} is {short_repr(item)}; "
                    "expected a list"
                )
        offsets.append(offsets_of(np.fromiter(map(len, items), np.int64)))
        items = list(chain.from_iterable(items))
    return items, offsets

"""Ragged: rows of differing length."""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import chain, pairwise
from types import EllipsisType
from typing import Any

import numpy as np

from jagtree.core import arrays
from jagtree.core.arrays import Array, Device, Indices, cast, is_tensor, joined, to_device, to_host
from jagtree.core.coerce import as_bounds, as_int, as_typed, as_values
from jagtree.core.dtypes import FLOATS, dtype_name
from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.core.hints import ArrayLike, DeviceLike, DTypeLike, Offsets, SupportsArray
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
        values: ArrayLike,
        offsets: Offsets | Layout,
        weights: ArrayLike | None = None,
        *,
        min_len: int | None = None,
        max_len: int | None = None,
    ) -> None:
        array = as_values("values", values)
        if not array.shape:
            raise InvalidArgumentError("values is a single number; expected shape [total, ...]")
        total = array.shape[0]
        layout = offsets if type(offsets) is Layout else Layout.checked(offsets, total)
        if layout.size != total:
            raise InvalidArgumentError(
                f"values has {total} items; expected {layout.size}, where the offsets end"
            )
        if min_len is not None or max_len is not None:
            min_len, max_len = as_bounds(min_len, max_len)
            layout.require_lengths(min_len, max_len)
        self._min_len, self._max_len = min_len, max_len
        self.columns = array, None if weights is None else _as_weights(weights, array)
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
        rows: ArrayLike,
        weights: ArrayLike | None = None,
        *,
        dtype: DTypeLike | None = None,
        levels: int | None = None,
        min_len: int | None = None,
        max_len: int | None = None,
    ) -> "Ragged":
        """From nested lists. Each depth of nesting is a level, or the first `levels` of them are.

        `dtype` defaults to NumPy's choice, and to int64 when there are no values.
        """
        depth = None if levels is None else as_int("levels", levels, 1)
        items, offsets = _flatten("rows", rows, depth)
        flat_weights = None
        if weights is not None:
            flat_weights, weight_offsets = _flatten("weights", weights, len(offsets))
            if not _same_offsets(offsets, weight_offsets):
                raise InvalidArgumentError("weights must be nested exactly as the rows are")
        values = as_values("values", items) if dtype is None else as_typed("values", items, dtype)
        return cls(values, offsets, flat_weights, min_len=min_len, max_len=max_len)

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
        return joined(self.columns[0])

    @property
    def weights(self) -> Array | None:
        """`[total]` floats, if there are any. Not a copy."""
        return joined(self.columns[1])

    @property
    @compile_disabled
    def offsets(self) -> tuple[Array, ...]:
        """One array per level, outermost first, of the same kind as the values. They are copies."""
        return tuple(map(self._public, self.layout.levels))

    @property
    @compile_disabled
    def lengths(self) -> Array:
        """The length of each outermost row."""
        return self._public(self.layout.lengths())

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
        layout, items = self.layout.slice(span.start, span.start + len(span))
        values, weights = (None if each is None else each[items] for each in self.columns)
        return Ragged.unchecked(values, layout, weights, self._max_len, self._min_len)

    def stacking_key(self) -> Hashable:
        """Equal for features that can share one buffer."""
        (values, weights), layout = self.columns, self.layout
        device = None if type(values) is np.ndarray else arrays.device_of(values)
        key = (values.dtype, values.shape[1:], len(layout.levels), layout.narrow, device)
        return key if weights is None else (*key, weights.dtype, arrays.device_of(weights))

    @compile_disabled
    def with_values(
        self, values: ArrayLike, weights: ArrayLike | EllipsisType | None = ...
    ) -> "Ragged":
        """Other values on the same offsets, not checked again. Weights stay unless given."""
        kept = self.weights if isinstance(weights, EllipsisType) else weights
        return Ragged(values, self.layout, kept, min_len=self._min_len, max_len=self._max_len)

    @compile_disabled
    def map_arrays(self, function: Callable[[Array], Array]) -> "Ragged":
        """Applies a move between kinds or devices to the values and the weights."""
        values, weights = self.values, self.weights
        values = values if isinstance(values, Strings) else function(values)
        weights = None if weights is None else function(weights)
        return Ragged.unchecked(values, self.layout, weights, self._max_len, self._min_len)

    def to(self, device: DeviceLike) -> "Ragged":
        """As torch tensors on `device`."""
        return self.map_arrays(partial(to_device, device=arrays.as_device(device)))

    def copy(self, *, values: bool = True) -> "Ragged":
        """With weights of its own and, unless `values` is false, values too."""
        own = arrays.copied(self.values) if values else self.columns[0]
        weights = None if self.weights is None else arrays.copied(self.weights)
        return Ragged.unchecked(own, self.layout, weights, self._max_len, self._min_len)

    def numpy(self) -> "Ragged":
        """As NumPy arrays, without a copy unless they are on a GPU."""
        return self.map_arrays(to_host)

    def pin_memory(self) -> "Ragged":
        """For `DataLoader(pin_memory=True)`."""
        return self.map_arrays(lambda array: array.pin_memory() if is_tensor(array) else array)

    def to_arrow(self) -> Any:
        """The values, without the weights, as an Arrow list array."""
        from jagtree.core.ragged import arrow

        return arrow.write_lists(self.values, self.layout)

    @compile_disabled
    def to_nested(self) -> Array:
        """The values, without the weights, as a torch nested tensor of the jagged layout."""
        from jagtree.core.ragged import tensors

        x = as_jagged_tensors("x", self)
        if x._offsets is None:  # cached: torch combines only nested tensors that share this tensor
            x._offsets = x._public(x.layout.levels[0])
        return tensors.make_nested(x.values, x._offsets, x.layout.lengths())

    @compile_disabled
    def to_lists(self) -> list[Any]:
        """The values as nested Python lists."""
        values = cast(self.values, "float32") if self.dtype == "bfloat16" else self.values
        nested: list[Any] = to_host(values).tolist()
        for offsets in reversed(self.layout.levels):
            nested = [nested[start:end] for start, end in pairwise(offsets.tolist())]
        return nested

    def __reduce__(self) -> tuple[object, ...]:
        fields = self.values, self.layout, self.weights, self._max_len, self._min_len
        return Ragged.unchecked, fields

    def __repr__(self) -> str:
        weighted = "" if self.columns[1] is None else ", weighted"
        layout, _ = self.layout.slice(0, min(self.rows, 4))
        size = layout.nbytes // 8 + layout.size * math.prod(filter(None, self.columns[0].shape[1:]))
        head = short_repr(self[:4].to_lists()) if size <= _MOST_SHOWN else "..."
        return f"Ragged({head}, rows={self.rows}, {self.dtype}{weighted})"

    def _public(self, numbers: Indices) -> Array:
        return to_device(self.layout.public(numbers), self.device)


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
    if weights.shape != values.shape[:1]:
        raise InvalidArgumentError(
            f"weights has shape {tuple(weights.shape)}; expected ({values.shape[0]},), one per item"
        )
    return weights


def _is_list(item: object) -> bool:
    return isinstance(item, list | tuple | range) or getattr(item, "ndim", 0) > 0


def _flatten(name: str, rows: Any, levels: int | None) -> tuple[list[object], list[Indices]]:
    if not _is_list(rows):
        raise InvalidArgumentError(f"{name} is {short_repr(rows)}; expected a list of lists")
    items, offsets = list(rows), list[Indices]()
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

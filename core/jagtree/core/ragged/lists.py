"""Nested lists, of numbers, strings or tensors, as flat values and offsets."""

import sys
from itertools import chain
from typing import Any

import numpy as np

from jagtree.core.arrays import Array, Indices, cast, is_tensor, to_device
from jagtree.core.coerce import as_dtype, as_typed, as_values
from jagtree.core.dtypes import FLOATS, dtype_name
from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.core.offsets import offsets_of


def flatten(name: str, rows: Any, levels: int | None) -> tuple[Array, list[Indices]]:
    """The items of the first `levels` depths, by default all, and the offsets of each depth.

    The items are one tensor if they came in tensors of one type, and else a list.
    """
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
        parts = _like_tensors(items)
        if parts and (len(offsets) == levels if levels else parts[0].ndim == 1):
            return sys.modules["torch"].cat(parts), offsets
        items = list(chain.from_iterable(items))
    return items, offsets


def as_items(name: str, items: Array, dtype: object) -> Array:
    """What `flatten` gave, as values of `dtype` if that is not None."""
    if dtype is None:
        return as_values(name, items)
    if not is_tensor(items):
        return as_typed(name, items, dtype)
    given, wanted = dtype_name(items.dtype), as_dtype("dtype", dtype)
    if given == wanted or (items.requires_grad and wanted in FLOATS):
        return cast(items, wanted)
    numbers = to_device(cast(items, "float32") if given == "bfloat16" else items, None)
    return to_device(as_typed(name, numbers, wanted), items.device)


def _is_list(item: object) -> bool:
    return isinstance(item, list | tuple | range) or getattr(item, "ndim", 0) > 0


def _like_tensors(rows: list[Any]) -> list[Array]:
    """The rows, if they can be concatenated as they are. An empty one may be of any type."""
    parts = [row for row in rows if len(row)] or rows[:1]
    if not all(map(is_tensor, parts)):
        return []
    return parts if len({(p.dtype, p.shape[1:], p.device) for p in parts}) == 1 else []

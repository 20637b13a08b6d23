"""Ids, weights and attributes as a Tree holds them: one entry per node, or per item."""

from collections.abc import Mapping
from typing import TypeAlias, TypeVar

import numpy as np

from jagtree.core.arrays import Indices, NDArray, cast, first_true, to_host
from jagtree.core.coerce import as_indices, as_values
from jagtree.core.dtypes import dtype_name
from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.core.strings import Strings

Column: TypeAlias = NDArray | Strings
C = TypeVar("C", bound=Column)

_STRINGS_AT_ONCE = 1 << 16


def as_flat(name: str, value: object, size: int | None = None) -> Indices:
    array = as_indices(name, value)
    if array.ndim != 1 or size not in (None, len(array)):
        raise InvalidArgumentError(f"{name} has shape {array.shape}; expected [{size or 'n'}]")
    return array


def as_item_ids(name: str, item_ids: object) -> Indices | Strings:
    values = as_values(name, item_ids)
    return values if isinstance(values, Strings) else as_flat(name, values)


def as_column(name: str, given: object, unit: str, size: int) -> Column:
    """Strings, or numbers of shape [size] or [size, n], on the host."""
    column = as_values(name, given)
    if tuple(column.shape[:1]) != (size,) or len(column.shape) > 2 or 0 in column.shape[1:]:
        raise InvalidArgumentError(
            f"{name} has shape {tuple(column.shape)}; expected {size} entries, one per {unit}"
        )
    return to_host(cast(column, "float32") if dtype_name(column.dtype) == "bfloat16" else column)


def as_attributes(given: Mapping[str, object] | None, unit: str, size: int) -> dict[str, Column]:
    if not isinstance(given, Mapping | None):
        raise InvalidArgumentError(f"attributes is {short_repr(given)}; expected names and columns")
    for name in given or ():
        if not isinstance(name, str) or not name or not name.isprintable():
            raise InvalidArgumentError(
                f"an attribute is named {short_repr(name)}; expected printable text"
            )
    return {name: as_column(name, column, unit, size) for name, column in (given or {}).items()}


def as_weights(given: object, unit: str, ids: Column) -> NDArray:
    column = as_column("weights", given, unit, len(ids))
    if isinstance(column, Strings) or column.ndim != 1:
        raise InvalidArgumentError(f"weights must be one number per {unit}")
    weights = column.astype(np.float64, copy=False)
    if (at := first_true(~np.isfinite(weights) | (weights < 0))) is not None:
        raise InvalidArgumentError(
            f"{unit} {show(ids, at)} has weight {weights[at]}; expected a finite number, 0 or more"
        )
    return weights


def take(column: C, rows: NDArray) -> C:
    """`column[rows]`. Strings go in steps, since gathering them takes 16 bytes per byte."""
    if isinstance(column, Strings) and len(rows) > _STRINGS_AT_ONCE:
        steps = np.array_split(rows, len(rows) // _STRINGS_AT_ONCE)
        return Strings.concatenate([column[step] for step in steps])  # type: ignore[return-value]
    return column[rows]  # type: ignore[return-value]


def show(column: Column, at: int) -> str:
    """One entry, as a message quotes it."""
    return short_repr(column[int(at)]) if isinstance(column, Strings) else str(column[at])

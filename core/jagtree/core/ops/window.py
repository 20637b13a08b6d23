"""Which items of each row are kept: `keep`, `drop` and `pad`, for one feature or many."""

from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from jagtree.core.arrays import INT64_MAX, INTEGERS, Indices, NDArray, require_within
from jagtree.core.coerce import as_choice, as_indices, as_int
from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.core.ops import specs
from jagtree.core.ragged.batch import RaggedBatch, check_names
from jagtree.core.ragged.features import pack
from jagtree.core.strings import Strings

Parser = Callable[[str, Any], NDArray]

_IS_LEFT = {"left": np.array([True]), "right": np.array([False])}


class Window(NamedTuple):
    """Each field has one entry per row, or one for all rows."""

    keep: Indices
    drop_left: NDArray
    pad_left: NDArray

    def rows(self, start: int, stop: int) -> "Window":
        return Window(*(field if len(field) == 1 else field[start:stop] for field in self))


@lru_cache(maxsize=256)
def for_all_rows(count: int) -> Indices:
    """Shared, so never to be written to."""
    return np.array([count])


def counts(name: str, value: Any) -> Indices:
    """A number or an array of them, none negative. A number becomes an array of one."""
    if not is_per_row(value):
        return for_all_rows(as_int(name, value))
    numbers = as_indices(name, value).copy()
    require_within(name, numbers, 0, INT64_MAX)
    return numbers


def sides(name: str, value: Any) -> NDArray:
    """Whether a side, or each of an array of sides, is "left"."""
    if type(value) is str and value in _IS_LEFT:
        return _IS_LEFT[value]
    if not is_per_row(value):
        return _IS_LEFT[as_choice(name, value, ("left", "right"))]
    words = value.tolist() if isinstance(value, Strings) else value
    for at, word in enumerate(words):
        if not isinstance(word, str) or word not in _IS_LEFT:
            as_choice(f"{name}[{at}]", word, ("left", "right"))
    return np.array([word == "left" for word in words], bool)


def is_per_row(value: Any) -> bool:
    if type(value) in (int, str):
        return False
    return isinstance(value, list | tuple | range) or bool(getattr(value, "shape", ()))


def for_rows(name: str, value: Any, parse: Parser, rows: int | None) -> NDArray:
    """An option of one feature. In a graph, only what is known is checked."""
    if type(value) in (int, str):
        return parse(name, value)
    if type(value) is specs.Value:
        specs.dense(name, value, INTEGERS if parse is counts else ("string",))
        return np.empty(0)
    parsed = parse(name, value)
    if is_per_row(value) and (parsed.ndim != 1 or rows not in (None, len(parsed))):
        expected = "one per row" if rows is None else f"one for each of {rows} rows"
        raise InvalidArgumentError(
            f"{name} has shape {parsed.shape}; expected one value, or {expected}"
        )
    return parsed


def by_name(name: str, value: Any, features: Collection[str]) -> Mapping[str, Any] | None:
    """An option of many features, as a mapping with their names, or None if it is one value."""
    if isinstance(value, Mapping):
        if value.keys() != set(features):
            odd = min(value.keys() ^ set(features), key=str)
            problem = "names no feature" if odd in value else "is missing"
            raise InvalidArgumentError(f"{name}[{short_repr(odd)}] {problem}")
        return value
    if not is_per_row(value):
        return None
    if len(value) != len(features) or not all(map(is_per_row, value)):
        raise InvalidArgumentError(
            f"{name} is ambiguous for many features: give one value, a mapping by name, or an "
            f"array of shape [{len(features)} features, rows]"
        )
    return dict(zip(features, value))


def for_batch(
    name: str, value: Any, parse: Parser, features: Collection[str], batch: RaggedBatch
) -> NDArray:
    """An option of many features, for the rows of one batch of them."""
    if (named := by_name(name, value, features)) is None:
        return parse(name, value)
    given = [named[feature] for feature in batch.names]
    if set(map(type, given)) in ({int}, {str}):
        try:
            return parse(name, given).repeat(batch.rows)
        except InvalidArgumentError:
            pass  # the slow way below names the feature
    parts = [
        np.broadcast_to(for_rows(f"{name}[{short_repr(feature)}]", each, parse, rows), rows)
        for feature, each, rows in zip(batch.names, given, batch.rows.tolist())
    ]
    return np.concatenate(parts)


def batches_of(
    features: Mapping[str, Any], dtypes: Collection[str] | None = None, **checks: int
) -> list[RaggedBatch]:
    """Many features as one batch per type, each checked as `specs.ragged` checks one."""
    if not isinstance(features, RaggedBatch) and features:
        check_names(list(features))
    batches, others = pack(features)
    for name, value in others.items():
        specs.ragged(f"x[{short_repr(name)}]", value)
    for batch in batches:
        specs.ragged(f"x[{short_repr(batch.names[0])}]", batch.packed, dtypes, **checks)
    return batches  # type: ignore[return-value]

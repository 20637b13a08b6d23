"""Which items of each row are kept: `keep`, `drop` and `pad`, for one feature or many."""

from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from jagtree.core.arrays import Indices, NDArray, require_within, to_host
from jagtree.core.coerce import as_choice, as_indices, as_int, as_values
from jagtree.core.dtypes import INT64_MAX, INTEGERS, dtype_name
from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.core.ops import specs
from jagtree.core.ops.specs import Operand, Value
from jagtree.core.ragged import Features, Ragged, RaggedBatch
from jagtree.core.ragged.batch import check_names
from jagtree.core.strings import Strings

Parser = Callable[[str, Operand], NDArray]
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
    """An array of one. It is cached, so it must not be written to."""
    return np.array([count])


def counts(name: str, value: Operand) -> Indices:
    """A number or an array of them, none negative. A number becomes an array of one."""
    if not is_per_row(value):
        return for_all_rows(as_int(name, value))
    numbers = as_indices(name, value).copy()
    require_within(name, numbers, 0, INT64_MAX)
    return numbers


def sides(name: str, value: Operand) -> NDArray:
    """Whether a side, or each of an array of sides, is "left". A bool array says so itself."""
    if not is_per_row(value):
        return _IS_LEFT[as_choice(name, value, _IS_LEFT)]
    if dtype_name(getattr(value, "dtype", None)) == "bool":
        return np.not_equal(to_host(as_values(name, value)).view(np.uint8), 0)
    words = value.tolist() if isinstance(value, Strings) else value
    for at, word in enumerate(words):
        if not isinstance(word, str) or word not in _IS_LEFT:
            as_choice(f"{name}[{at}]", word, _IS_LEFT)
    return np.array([word == "left" for word in words], bool)


def is_per_row(value: object) -> bool:
    return isinstance(value, (list, tuple, range)) or bool(getattr(value, "shape", ()))


def for_rows(name: str, value: Operand, parse: Parser, rows: int | None) -> NDArray:
    """An option of one feature. In a pipeline, only what is known is checked."""
    if type(value) in (int, str):
        return _parsed_once(parse, name, value)
    if isinstance(value, Value):
        specs.dense(name, value, INTEGERS if parse is counts else ("string", "bool"))
        return np.empty(0)
    parsed = parse(name, value)
    if (parsed.ndim != 1 or rows not in (None, len(parsed))) and is_per_row(value):
        expected = "one per row" if rows is None else f"one for each of {rows} rows"
        raise InvalidArgumentError(
            f"{name} has shape {parsed.shape}; expected one value, or {expected}"
        )
    return parsed


@lru_cache(maxsize=256)
def _parsed_once(parse: Parser, name: str, value: int | str) -> NDArray:
    return parse(name, value)


def one_or_many(x: Operand) -> Operand:
    """A mapping as Features, and anything else as it is."""
    if type(x) is Ragged or not isinstance(x, Mapping):
        return x
    if not isinstance(x, RaggedBatch) and not set(map(type, x)) <= {str}:
        check_names(list(x))
    return Features.of(x)


def ragged_batches(
    x: Features, dtypes: Collection[str] | None = None, **checks: int
) -> list[RaggedBatch]:
    """The batches of many features, each checked as `specs.ragged` checks one feature."""
    ragged = [batch for batch in x.batches if isinstance(batch, RaggedBatch)]
    for name in [*x.others, *(b.names[0] for b in x.batches if not isinstance(b, RaggedBatch))]:
        specs.ragged(entry("x", name), x[name])
    for batch in ragged:
        specs.ragged(entry("x", batch.names[0]), batch.example, dtypes, **checks)
    return ragged


def entry(argument: str, feature: object) -> str:
    """How an error names one feature's entry of an argument: `keep['clicks']`."""
    return f"{argument}[{short_repr(feature)}]"


def by_name(name: str, value: Operand, features: Collection[str]) -> Operand:
    """An option of many features, as one value for all or as a mapping with exactly their names."""
    if isinstance(value, Features):  # as a mapping arrives from the wire
        value = value.to_mapping()
    if isinstance(value, Mapping) and (odd := value.keys() ^ set(features)):
        problem = "names no feature" if (first := min(odd, key=str)) in value else "is missing"
        raise InvalidArgumentError(f"{entry(name, first)} {problem}")
    return value


def per_feature(name: str, value: Operand, features: Collection[str]) -> Operand:
    """As `by_name`, for an option that may also be an array of `[features, rows]`."""
    if not is_per_row(value):
        return by_name(name, value, features)
    if len(value) != len(features) or not all(map(is_per_row, value)):
        raise InvalidArgumentError(
            f"{name} is ambiguous for many features: give one value, a mapping by name, or an "
            f"array of shape [{len(features)} features, rows]"
        )
    return dict(zip(features, value))


def for_batch(name: str, option: Operand, parse: Parser, batch: RaggedBatch) -> NDArray:
    """What `per_feature` gave, for the rows of one batch."""
    if not isinstance(option, Mapping):
        return parse(name, option)
    given = list(map(option.__getitem__, batch.names))
    if set(map(type, given)) <= {int, str}:  # few of them differ, so each is parsed once
        owners = dict(zip(reversed(given), reversed(batch.names)))
        parsed = {each: parse(entry(name, owner), each).item() for each, owner in owners.items()}
        return np.array(list(map(parsed.__getitem__, given))).repeat(batch.rows)
    parts = [
        np.broadcast_to(for_rows(entry(name, feature), each, parse, rows), rows)
        for feature, each, rows in zip(batch.names, given, batch.rows.tolist())
    ]
    return np.concatenate(parts)

"""Which items of each row are kept: `keep`, `drop` and `pad`, for one feature or many."""

import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jagtree.core.arrays import (
    Array,
    device_of,
    first_true,
    is_tensor,
    require_within,
    to_device,
    to_host,
)
from jagtree.core.coerce import as_choice, as_indices, as_int, as_values
from jagtree.core.dtypes import INT64_MAX, INTEGERS, dtype_name
from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.core.ops import specs
from jagtree.core.ops.specs import Operand, Value
from jagtree.core.ragged import Features, Layout, Ragged, RaggedBatch
from jagtree.core.ragged.batch import check_names
from jagtree.core.ragged.layout import is_resident
from jagtree.core.strings import Strings
from jagtree.core.tracing import holds, read_sizes

PerRow: TypeAlias = Any
"""An option: one Python value for all rows, or an array with one for each."""
Parser = Callable[[str, Operand], PerRow]
_SIDES = ("left", "right")


class Window(NamedTuple):
    keep: PerRow
    drop_left: PerRow
    pad_left: PerRow

    def rows(self, start: int, stop: int) -> "Window":
        return Window(*[field[start:stop] if is_per_row(field) else field for field in self])


def counts(name: str, value: Operand) -> PerRow:
    """A number or an array of them, none negative. `most` checks those that stay on a device."""
    if not is_per_row(value):
        return as_int(name, value)
    if is_resident(device_of(value)) and dtype_name(value.dtype) in INTEGERS:
        return value.long().clone()
    numbers = as_indices(name, value).copy()
    require_within(name, numbers, 0, INT64_MAX)
    return numbers


def most(keeps: Sequence[PerRow]) -> list[int]:
    """The largest in each of several `counts`, all of one kind. It waits once for a device."""
    if not is_tensor(keeps[0]):
        return [int(keep.max(initial=0)) if is_per_row(keep) else keep for keep in keeps]
    torch = sys.modules["torch"]
    lows, highs = zip(*[torch.constant_pad_nd(keep, (1, 0)).aminmax() for keep in keeps])
    has_negative, *found = read_sizes(torch.stack([(torch.stack(lows).min() < 0).long(), *highs]))
    for keep in () if holds(has_negative == 0) else keeps:
        require_within("keep", to_host(keep), 0, INT64_MAX)
    return found


def sides(name: str, value: Operand) -> PerRow:
    """Whether a side, or each of an array of sides, is "left". A bool array says so itself."""
    if not is_per_row(value):
        return as_choice(name, value, _SIDES) == "left"
    if dtype_name(getattr(value, "dtype", None)) == "bool":
        if is_resident(device_of(flags := as_values(name, value))):
            return flags.clone()
        return np.not_equal(to_host(flags).view(np.uint8), 0)
    if isinstance(value, Strings):
        is_left = value.equal_to("left")
        if (at := first_true(~(is_left | value.equal_to("right")))) is not None:
            as_choice(f"{name}[{at}]", value[at], _SIDES)
        return is_left
    if isinstance(value, list | tuple) and set(map(type, value)) == {bool}:
        return np.array(value)
    for at, word in enumerate(value):
        if not isinstance(word, str) or word not in _SIDES:
            as_choice(f"{name}[{at}]", word, _SIDES)
    return np.array([word == "left" for word in value], bool)


def is_per_row(value: object) -> bool:
    return isinstance(value, (list, tuple, range)) or bool(getattr(value, "shape", ()))


def for_rows(name: str, value: Operand, parse: Parser, rows: int | None) -> PerRow:
    """An option of one feature. In a pipeline, only what is known is checked."""
    if type(value) in (int, str):
        return _parsed_once(parse, name, value)
    if isinstance(value, Value):
        specs.dense(name, value, INTEGERS if parse is counts else ("string", "bool"))
        return np.empty(0)
    if not is_per_row(parsed := parse(name, value)):
        return parsed
    if parsed.ndim != 1 or not (rows is None or holds(rows == parsed.shape[0])):
        expected = "one per row" if rows is None else f"one for each of {rows} rows"
        raise InvalidArgumentError(
            f"{name} has shape {tuple(parsed.shape)}; expected one value, or {expected}"
        )
    return parsed


@lru_cache(maxsize=256)
def _parsed_once(parse: Parser, name: str, value: int | str) -> PerRow:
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


def for_batch(name: str, option: Operand, parse: Parser, batch: RaggedBatch) -> PerRow:
    """What `per_feature` gave, for the rows of one batch."""
    if not isinstance(option, Mapping):
        return parse(name, option)
    given = list(map(option.__getitem__, batch.names))
    if set(map(type, given)) <= {int, str}:  # few of them differ, so each is parsed once
        owners = dict(zip(reversed(given), reversed(batch.names)))
        parsed = {each: parse(entry(name, owner), each) for each, owner in owners.items()}
        parts = list(map(parsed.__getitem__, given))
        return parts[0] if len(parsed) == 1 else spread(parts, batch.counts, batch.packed.layout)
    parts = [
        for_rows(entry(name, feature), each, parse, rows)
        for feature, each, rows in zip(batch.names, given, batch.counts)
    ]
    return spread(parts, batch.counts, batch.packed.layout)


def spread(options: Sequence[PerRow], rows: Sequence[int], layout: Layout) -> Array:
    """Each feature's option for each of its rows, end to end, where the layout is."""
    if type(layout) is Layout:
        if set(map(type, options)) <= {int, bool}:
            return np.array(options).repeat(rows)
        return np.concatenate([np.broadcast_to(to_host(each), n) for each, n in zip(options, rows)])
    device, torch, filled, parts = layout.levels[0].device, sys.modules["torch"], {}, []
    for option, count in zip(options, rows):  # made on the device, so that nothing is uploaded
        if is_per_row(option):
            parts.append(to_device(option, device, non_blocking=True))
            continue
        if (key := f"{option} {count}") not in filled:  # a symbolic size has no hash
            filled[key] = torch.full((count,), option, device=device)
        parts.append(filled[key])
    return torch.cat(parts)

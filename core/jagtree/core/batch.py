"""Many named features in one buffer."""

import math
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import accumulate, count, repeat
from typing import Any, NamedTuple, TypeVar

import numpy as np

from jagtree.core.arrays import (
    INT64_MAX,
    Array,
    Chunks,
    Indices,
    joined,
    offsets_of,
    split,
    untraced,
)
from jagtree.core.coerce import as_indices
from jagtree.core.errors import InvalidArgumentError, brief
from jagtree.core.layout import Layout
from jagtree.core.ragged import Ragged
from jagtree.core.strings import Strings

T = TypeVar("T")


class Packed(Mapping[str, T]):
    """A mapping whose entries are views of one buffer, made only when asked for."""

    names: tuple[str, ...]
    packed: Any

    @abstractmethod
    def member(self, index: int) -> T: ...

    @cached_property
    def _index(self) -> dict[str, int]:
        return dict(zip(self.names, count()))

    @untraced
    def __getitem__(self, name: str) -> T:
        return self.member(self._index[name])

    def __contains__(self, name: object) -> bool:
        return name in self._index

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({brief(list(self.names))})"

    def renamed(self, names: Iterable[str]) -> "Packed[T]":
        twin = type(self).__new__(type(self))
        twin.__dict__ = self.__dict__ | {"names": tuple(names)}
        twin.__dict__.pop("_index", None)
        return twin


class Member(NamedTuple):
    """An entry of a Packed that has not been made yet."""

    batch: Packed[Any]
    position: int


_member = partial(tuple.__new__, Member)  # as Member._make, without a Python call for each


class RaggedBatch(Packed[Ragged]):
    """Features of one type by name, packed as torchrec packs them: feature after feature.

    `offsets` run over all their rows. Each feature has an equal share of those, or `rows[i]`.
    """

    packed: Ragged
    """Every row of every feature."""
    row_starts: Indices
    """[features + 1]"""
    max_lens: Sequence[int | None] | None
    shared: Layout | None
    """The layout of every feature, if they all have the same one."""

    @untraced
    def __init__(
        self, names: Sequence[str], values: Any, offsets: Any, weights: Any = None, rows: Any = None
    ) -> None:
        self.names = check_names(names)
        self.packed = Ragged(values, offsets, weights)
        self.row_starts = check_rows(rows, len(self.names), self.packed.rows)
        self.max_lens = self.shared = None

    @classmethod
    def unchecked(
        cls,
        names: tuple[str, ...],
        packed: Ragged,
        row_starts: Indices,
        max_lens: Sequence[int | None] | None = None,
        shared: Layout | None = None,
    ) -> "RaggedBatch":
        batch = cls.__new__(cls)
        batch.names, batch.packed, batch.row_starts = names, packed, row_starts
        batch.max_lens, batch.shared = max_lens, shared
        return batch

    @classmethod
    def stack(cls, names: Sequence[str], features: Sequence[Ragged]) -> "RaggedBatch":
        """Features with equal stacking keys as a batch. Their values are not copied."""
        layouts = [x.layout for x in features]
        values, weights = zip(*[x.columns for x in features])
        packed = Ragged.unchecked(
            _chunks(values), Layout.stack(layouts), None if weights[0] is None else _chunks(weights)
        )
        row_starts = offsets_of([len(layout.levels[0]) - 1 for layout in layouts])
        shared = layouts[0] if layouts.count(layouts[0]) == len(layouts) else None
        return cls.unchecked(
            tuple(names), packed, row_starts, [x.max_len for x in features], shared
        )

    @classmethod
    @untraced
    def from_features(cls, features: Mapping[str, Ragged]) -> "RaggedBatch":
        """Copies features of one type into one buffer."""
        batches, others = pack(features if isinstance(features, Mapping) else {})
        if others or len(batches) != 1 or not isinstance(batch := batches[0], RaggedBatch):
            raise InvalidArgumentError(
                "a RaggedBatch holds one or more Ragged of one dtype, item shape and depth, with "
                "the same type of offsets and of weights"
            )
        packed = batch.packed.map_arrays(joined)
        return cls.unchecked(check_names(batch.names), packed, batch.row_starts, batch.max_lens)

    @staticmethod
    @untraced
    def from_kjt(features: Any) -> "RaggedBatch":
        """From a torchrec KeyedJaggedTensor, sharing its values and weights."""
        from jagtree.core.interop import tensors

        return tensors.from_kjt(features)

    @untraced
    def to_kjt(self) -> Any:
        """As a torchrec KeyedJaggedTensor."""
        from jagtree.core.interop import tensors

        return tensors.to_kjt(self)

    @property
    def rows(self) -> Indices:
        """Rows in each feature."""
        return self.row_starts[1:] - self.row_starts[:-1]

    def _per_feature(self, reduce: np.ufunc, per_row: Indices, empty: int) -> list[int]:
        """`per_row` reduced over each feature's rows; `empty` for a feature with none."""
        reduced = np.full(len(self.names), empty)
        has_rows = self.rows > 0
        reduced[has_rows] = reduce.reduceat(per_row, self.row_starts[:-1][has_rows])
        return reduced.tolist()  # type: ignore[no-any-return]

    @cached_property
    def extremes(self) -> list[tuple[int, int]]:
        """Each feature's shortest and longest row."""
        lengths = self.packed.layout.lengths()
        shortest = self._per_feature(np.minimum, lengths, INT64_MAX)
        return list(zip(shortest, self._per_feature(np.maximum, lengths, 0)))

    def member(self, index: int) -> Ragged:
        start, stop = self.row_starts[index : index + 2].tolist()
        layout = self.shared or self.packed.layout.slice(start, stop)[0]
        values, weights = self._views
        max_len = self.max_lens[index] if self.max_lens else None
        return Ragged.unchecked(values[index], layout, weights[index] if weights else None, max_len)

    @cached_property
    def _views(self) -> tuple[Sequence[Array], Sequence[Array] | None]:
        starts = self.row_starts
        for offsets in self.packed.layout.levels:
            starts = offsets[starts]
        values, weights = self.packed.columns
        bounds = starts.tolist()
        return split(values, bounds), None if weights is None else split(weights, bounds)


class DenseBatch(Packed[Array]):
    """Arrays of one type by name, each a run of `packed` along its first axis."""

    def __init__(
        self, names: tuple[str, ...], packed: Array, shapes: Sequence[tuple[int, ...]]
    ) -> None:
        """Entry `i` has the shape `shapes[i] + packed.shape[1:]`."""
        self.names, self.packed, self.shapes = names, packed, shapes

    def member(self, index: int) -> Array:
        return self._views[index].reshape(self.shapes[index] + self.packed.shape[1:])

    @cached_property
    def _views(self) -> Sequence[Array]:
        return split(self.packed, list(accumulate(map(math.prod, self.shapes), initial=0)))


class Bundle(Mapping[str, Any]):
    """Values by name, of which some may still be packed."""

    def __init__(self, slots: dict[str, Any]) -> None:
        self.slots = slots

    @untraced
    def __getitem__(self, name: str) -> Any:
        return resolve(self.slots[name])

    def __contains__(self, name: object) -> bool:
        return name in self.slots

    def __iter__(self) -> Iterator[str]:
        return iter(self.slots)

    def __len__(self) -> int:
        return len(self.slots)

    def __repr__(self) -> str:
        return f"Bundle({brief(list(self.slots))})"


def resolve(slot: Any) -> Any:
    return slot.batch.member(slot.position) if type(slot) is Member else slot


def slots_of(named: Mapping[str, Any]) -> Mapping[str, Any]:
    """The entries, with a Member in place of each that is packed."""
    if isinstance(named, Packed):
        return dict(zip(named.names, map(_member, zip(repeat(named), count()))))
    return named.slots if isinstance(named, Bundle) else named


def gathered(slots: dict[str, Any]) -> Mapping[str, Any]:
    """The slots as a mapping: as a batch, if they are all of one, in its order."""
    if set(map(type, slots.values())) == {Member}:
        batches, positions = zip(*slots.values())
        if len(set(map(id, batches))) == 1 and positions == tuple(range(len(batches[0]))):
            return batches[0].renamed(slots)  # type: ignore[no-any-return]
    return Bundle(slots)


def merge(names: Sequence[str], groups: Sequence[Mapping[str, Any]]) -> Mapping[str, Any]:
    """The groups' entries in the order of `names`: the group itself, if there is only one."""
    if len(groups) == 1 and tuple(groups[0]) == tuple(names):
        return groups[0]
    slots = {name: slot for group in groups for name, slot in slots_of(group).items()}
    return Bundle({name: slots[name] for name in names})


def pack(
    named: Mapping[str, Any], by_layout: bool = False
) -> tuple[list[Packed[Any]], dict[str, Any]]:
    """The entries in as few batches as their types allow, and the entries that are not Ragged.

    A batch that is present whole stays as it is. With `by_layout`, features that share offsets go
    in batches of their own.
    """
    if isinstance(named, Packed):
        return [named], {}
    batches, loose = _whole_batches(named.slots) if isinstance(named, Bundle) else ([], named)
    layouts = [x.layout for x in loose.values() if type(x) is Ragged] if by_layout else []
    shared = _repeated(layouts) if len(set(layouts)) < len(layouts) else None
    groups: dict[Any, list[str]] = {}
    others = {}
    for name, x in loose.items():
        if type(x) is not Ragged:
            others[name] = x
        elif shared and x.layout in shared:
            groups.setdefault((x.stacking_key(), x.layout), []).append(name)
        else:
            groups.setdefault(x.stacking_key(), []).append(name)
    batches += [RaggedBatch.stack(names, [loose[n] for n in names]) for names in groups.values()]
    return batches, others


def check_names(names: Sequence[str]) -> tuple[str, ...]:
    if isinstance(names, str) or not isinstance(names, Collection) or not _all_text(names):
        raise InvalidArgumentError(f"names is {brief(names)}; expected one or more strings")
    if len(set(names)) < len(names):
        raise InvalidArgumentError(f"names has {brief(min(_repeated(names)))} twice")
    return tuple(names)


def check_rows(rows: Any, features: int, total: int) -> Indices:
    """Where each feature's rows start, from their counts or from an even split."""
    if rows is None:
        if total % features:
            raise InvalidArgumentError(
                f"{total} rows do not divide among {features} features; pass rows="
            )
        return np.arange(features + 1) * (total // features)
    counts = as_indices("rows", rows)
    if counts.shape != (features,) or counts.min() < 0 or sum(counts.tolist()) != total:
        raise InvalidArgumentError(
            f"rows is {brief(rows)}; expected {features} counts that add up to {total}"
        )
    return offsets_of(counts)


def _all_text(names: Any) -> bool:
    return not hasattr(names, "shape") and set(map(type, names)) == {str}


def _repeated(things: Sequence[T]) -> set[T]:
    seen: set[T] = set()
    return {thing for thing in things if thing in seen or seen.add(thing)}  # type: ignore[func-returns-value]


def _chunks(parts: Sequence[Array]) -> Array:
    if len(parts) == 1:
        return parts[0]
    return Strings.concatenate(list(parts)) if isinstance(parts[0], Strings) else Chunks(parts)


def _whole_batches(slots: Mapping[str, Any]) -> tuple[list[Packed[Any]], Mapping[str, Any]]:
    claims: dict[int, tuple[Packed[Any], dict[int, str]]] = {}
    for name, slot in slots.items():
        if type(slot) is Member:
            if id(slot.batch) not in claims:
                claims[id(slot.batch)] = slot.batch, {}
            claims[id(slot.batch)][1].setdefault(slot.position, name)
    whole = [
        batch.renamed([names[position] for position in range(len(batch))])
        for batch, names in claims.values()
        if len(names) == len(batch)
    ]
    taken = {name for batch in whole for name in batch.names}
    return whole, {name: resolve(slot) for name, slot in slots.items() if name not in taken}

"""Mappings whose values may still be packed, and moving those about without unpacking them."""

from abc import abstractmethod
from collections.abc import ItemsView, Iterable, Iterator, Mapping, Sequence, ValuesView
from functools import cached_property, partial
from itertools import count, repeat
from typing import Any, NamedTuple, TypeVar

from jagtree.core.errors import short_repr
from jagtree.core.tracing import compile_disabled

T = TypeVar("T")


class Packed(Mapping[str, T]):
    """A mapping whose entries are views of one buffer, made only when asked for."""

    names: tuple[str, ...]
    packed: Any

    @abstractmethod
    def member(self, index: int) -> T: ...

    def members(self) -> Iterator[T]:
        return map(self.member, range(len(self.names)))

    @cached_property
    def _index(self) -> dict[str, int]:
        return dict(zip(self.names, count()))

    @compile_disabled
    def __getitem__(self, name: str) -> T:
        return self.member(self._index[name])

    def __contains__(self, name: object) -> bool:
        return name in self._index

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def values(self) -> ValuesView[T]:
        return _Values(self)

    def items(self) -> ItemsView[str, T]:
        return _Items(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({short_repr(list(self.names))})"

    def renamed(self, names: Iterable[str]) -> "Packed[T]":
        twin = type(self).__new__(type(self))
        twin.__dict__ = self.__dict__ | {"names": tuple(names)}
        twin.__dict__.pop("_index", None)
        return twin


class _Values(ValuesView[T]):
    """With no look-up by name, which costs more than making a member."""

    _mapping: Packed[T]

    @compile_disabled
    def __iter__(self) -> Iterator[T]:
        return iter(list(self._mapping.members()))


class _Items(ItemsView[str, T]):
    _mapping: Packed[T]

    def __iter__(self) -> Iterator[tuple[str, T]]:
        return zip(self._mapping.names, self._mapping.values())


class Member(NamedTuple):
    """An entry of a Packed that has not been made yet."""

    batch: Packed[Any]
    position: int


_member = partial(tuple.__new__, Member)  # as Member._make, without a Python call for each


class Bundle(Mapping[str, Any]):
    """Values by name, of which some may still be packed."""

    def __init__(self, slots: Mapping[str, Any]) -> None:
        self.slots = slots

    @compile_disabled
    def __getitem__(self, name: str) -> Any:
        return resolve(self.slots[name])

    def __contains__(self, name: object) -> bool:
        return name in self.slots

    def __iter__(self) -> Iterator[str]:
        return iter(self.slots)

    def __len__(self) -> int:
        return len(self.slots)

    def __repr__(self) -> str:
        return f"Bundle({short_repr(list(self.slots))})"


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

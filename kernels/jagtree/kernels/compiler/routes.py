"""How values get from one step of a plan to another: as whole batches, wherever they can."""

from collections.abc import Iterator, Mapping
from operator import getitem
from typing import Any, NamedTuple

from jagtree.core.ragged.bundle import Bundle, Packed, gathered, slots_of

Group = tuple[int, str]
"""A step, and a part of its result."""


class Place(NamedTuple):
    group: Group
    name: str


class Results(dict[Group, Mapping[str, Any]]):
    """What the steps have made so far, by the names of their nodes."""

    def slots(self, group: Group) -> Mapping[str, Any]:
        """A batch is taken apart once, however many steps read from it."""
        if isinstance(named := self[group], Packed):
            named = self[group] = Bundle(slots_of(named))
        return slots_of(named)


class Route:
    """Picks values out of the results, under new names."""

    def __init__(self, places: Mapping[Any, Place]) -> None:
        self._names = tuple(places)
        self._groups = [place.group for place in places.values()]
        self._sources = tuple(place.name for place in places.values())
        self.groups = set(self._groups)

    def follow(self, results: Results) -> Mapping[str, Any]:
        if len(self.groups) == 1:
            batch = results[self._groups[0]]
            if isinstance(batch, Packed) and batch.names == self._sources:
                return batch.renamed(self._names)
        return gathered(dict(zip(self._names, self.slots(results))))

    def slots(self, results: Results) -> Iterator[Any]:
        """The values in order, with no Python run for each."""
        tables = {group: results.slots(group) for group in self.groups}
        return map(getitem, map(tables.__getitem__, self._groups), self._sources)

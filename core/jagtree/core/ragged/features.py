"""The one form that many named values have inside jagtree.

A caller's mapping becomes `Features` at the edge: in an op's checks, in `run`, or as a message is
read. From there on, code loops over a few batches and never over the features, until `to_mapping`.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby, islice
from types import MappingProxyType
from typing import Any

from jagtree.core.arrays import nbytes_of
from jagtree.core.ragged.batch import DenseBatch, LazyStack, RaggedBatch
from jagtree.core.ragged.ragged import Ragged

Many = Mapping[str, Ragged]
"""Many features as a caller gives them: a RaggedBatch, or any other mapping."""
Named = Mapping[str, Any]
"""Ragged, arrays or an op's other results, by name."""
_NONE: Named = MappingProxyType({})
AnyBatch = RaggedBatch | DenseBatch


class Features:
    """Every Ragged is in one of `batches`. `others` has the values that no batch holds."""

    __slots__ = ("_batch_numbers", "batches", "names", "others")

    def __init__(self, names: tuple[str, ...], batches: Sequence[AnyBatch], others: Named = _NONE):
        """`names` has the caller's order, which the batches need not keep."""
        self.names, self.batches, self.others = names, batches, others
        self._batch_numbers: dict[str, int] | None = None

    @classmethod
    def of(cls, named: "Named | Features") -> "Features":
        """Groups Ragged by type. Nothing is copied."""
        if isinstance(named, Features):
            return named
        if isinstance(named, AnyBatch):
            return cls(named.names, [named])
        groups: defaultdict[Hashable, dict[str, Any]] = defaultdict(dict)
        items = iter(named.items())
        keys = [x.stacking_key() if type(x) is Ragged else None for x in named.values()]
        for key, run in groupby(keys):  # neighbours are usually alike
            groups[key].update(islice(items, len(list(run))))
        others = groups.pop(None, {})
        stacks = [LazyStack(tuple(group), list(group.values())) for group in groups.values()]
        return cls(tuple(named), stacks, others)

    @classmethod
    def gather(cls, picks: Iterable[tuple[str, "Features", str]]) -> "Features":
        """For each `(name, features, source)`, the value `features[source]` under `name`.

        Values that come from one packed batch stay packed, and the rest are grouped anew.
        """
        names, loose = [], {}
        wanted: dict[int, tuple[AnyBatch, list[tuple[str, str]]]] = {}
        for name, features, source in picks:
            names.append(name)
            if source in features.others:
                loose[name] = features.others[source]
            else:
                batch = features.batch_with(source)
                wanted.setdefault(id(batch), (batch, []))[1].append((source, name))
        packed = []
        for batch, pairs in wanted.values():
            if len(pairs) == len(batch) and len(renames := dict(pairs)) == len(batch):
                pairs = [(source, renames[source]) for source in batch.names]  # spares a reorder
            if type(batch) is LazyStack or (part := batch.select(*zip(*pairs))) is None:
                values = {source: batch[source] for source in dict(pairs)}
                loose |= {name: values[source] for source, name in pairs}
            else:
                packed.append(part)
        rest = cls.of(loose)
        return cls(tuple(names), [*packed, *rest.batches], rest.others)

    def select(self, sources: tuple[str, ...], names: tuple[str, ...]) -> "Features":
        """The values called `sources`, renamed to `names`."""
        if len(self.batches) == 1 and sources == self.batches[0].names:
            return Features(names, [self.batches[0].renamed(names)])
        return Features.gather((name, self, source) for name, source in zip(names, sources))

    def batch_with(self, name: str) -> AnyBatch:
        if self._batch_numbers is None:
            self._batch_numbers = {}
            for number, batch in enumerate(self.batches):
                self._batch_numbers |= dict.fromkeys(batch.names, number)
        return self.batches[self._batch_numbers[name]]

    def __getitem__(self, name: str) -> Any:
        return self.others[name] if name in self.others else self.batch_with(name)[name]

    def to_mapping(self) -> Named:
        """What a caller gets: the batch, if one buffer holds everything in order, else a dict."""
        if len(self.batches) == 1:
            [batch] = self.batches
            if batch.names == self.names and type(batch) is not LazyStack:
                return batch
        values = dict(self.others)
        for batch in self.batches:
            values.update(batch.items())
        return {name: values[name] for name in self.names}


def stacking_cost(operands: Iterable[Features], joins_values: bool) -> tuple[int, int]:
    """The offsets that packing would stack, and the bytes it would copy. Packed ones are free."""
    offsets = values = 0
    for batch in [batch for each in operands for batch in each.batches]:
        if isinstance(batch, LazyStack):
            offsets += sum([x.layout.nbytes for x in batch.features])
            if joins_values or batch.example.dtype == "string":
                values += sum([nbytes_of(x.columns[0]) for x in batch.features])
    return offsets // 8, offsets + values


def zip_batches(operands: Sequence[Features]) -> Iterator[list[RaggedBatch]]:
    """For Ragged operands with the same names: a batch of each, with the same names in order."""
    first, *rest = operands
    for batch in first.batches:
        groups: defaultdict[Hashable, list[str]] = defaultdict(list)
        for name, *homes in zip(batch.names, *[map(each.batch_with, batch.names) for each in rest]):
            groups[tuple(map(id, homes))].append(name)
        for names in map(tuple, groups.values()):
            yield [_in_order(each.batch_with(names[0]), names) for each in operands]


def _in_order(batch: AnyBatch, names: tuple[str, ...]) -> RaggedBatch:
    assert isinstance(batch, RaggedBatch)
    return batch.select(names, names) or LazyStack(names, [batch[name] for name in names])

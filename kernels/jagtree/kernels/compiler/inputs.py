"""Checks what a caller gives a pipeline against what its inputs declare."""

from collections.abc import Sequence

from jagtree.core.dtypes import INT64_MAX
from jagtree.core.errors import error_prefix
from jagtree.core.ops import Input, Operand, node_label
from jagtree.core.ragged import Features, RaggedBatch


class Inputs:
    def __init__(self, inputs: Sequence[Input]) -> None:
        self.names = tuple(op.name for op in inputs)
        self._ops = dict(zip(self.names, inputs))
        self._labels = {op.name: node_label(0, op) for op in inputs}
        types = [(op.dense, op.dtype, op.shape, op.levels) for op in inputs]
        numbers = {declared: number for number, declared in enumerate(types)}
        self._type_numbers = {name: numbers[each] for name, each in zip(self.names, types)}
        self._min_lens = {op.name: op.min_len or 0 for op in inputs}
        self._max_lens = {op.name: INT64_MAX if op.max_len is None else op.max_len for op in inputs}
        self._has_bounds = any((op.min_len, op.max_len) != (None, None) for op in inputs)

    def check(self, given: Features) -> Features:
        """`given` has exactly the inputs' names. Lists among them become arrays."""
        for batch in given.batches:
            if isinstance(batch, RaggedBatch):
                self._check_batch(batch)
            else:
                for name, array in batch.items():
                    self._typed(name, array)
        others = {name: self._typed(name, value) for name, value in given.others.items()}
        return Features(given.names, given.batches, others)

    def _check_batch(self, batch: RaggedBatch) -> None:
        """The features have one type, so each declared type is checked once, for its first name."""
        names = batch.names[::-1]
        for name in dict(zip(map(self._type_numbers.get, names), names)).values():
            self._typed(name, batch.example)
        if not self._has_bounds:
            return
        bounds = [list(map(by.__getitem__, batch.names)) for by in (self._min_lens, self._max_lens)]
        if (at := batch.first_out_of_bounds(*bounds)) is not None:
            op = self._ops[batch.names[at]]
            with error_prefix(self._labels[op.name]):
                batch[op.name].layout.require_lengths(op.min_len, op.max_len)

    def _typed(self, name: str, value: Operand) -> Operand:
        with error_prefix(self._labels[name]):
            return self._ops[name].require_type(value)

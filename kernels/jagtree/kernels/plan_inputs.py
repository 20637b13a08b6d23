"""Checks what a caller gives a pipeline against what its inputs declare."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from jagtree.core import ops
from jagtree.core.batch import RaggedBatch
from jagtree.core.bundle import Member, resolve
from jagtree.core.errors import InvalidArgumentError, JagtreeError, brief
from jagtree.core.pipeline import naming
from jagtree.core.ragged import Ragged


class Inputs:
    """Inputs that declare the same type, and so can share its check."""

    def __init__(self, by_node: dict[int, ops.Input]) -> None:
        self.slots = [(node, "") for node in by_node]
        self._ops = list(by_node.values())
        self._names = [op.name for op in self._ops]
        self._bounded = [
            (at, op) for at, op in enumerate(self._ops) if (op.min_len, op.max_len) != (None, None)
        ]

    def accept(self, given: Mapping[str, Any]) -> list[Any]:
        """A value for each of `slots`. Those that came packed stay so."""
        values = list(map(given.get, self._names))
        if not self._plainly_fit(values):
            values = [_typed(op, given) for op in self._ops]
        for at, op in self._bounded:
            if not _plainly_within_bounds(op, values[at]):
                with naming(f"input {brief(op.name)}"):
                    resolve(values[at]).layout.require_lengths(op.min_len, op.max_len)
        return values

    def _plainly_fit(self, values: list[Any]) -> bool:
        kinds = set(map(type, values))
        if kinds == {Member}:
            batches, _ = zip(*values)
            examples = [batch.packed for batch in dict(zip(map(id, batches), batches)).values()]
        elif kinds == {Ragged}:
            examples = list(dict(zip(map(Ragged.stacking_key, values), values)).values())
        else:
            return False
        with suppress(JagtreeError):  # one at a time, the error names its input
            return all(type(self._ops[0].require_type(x)) is Ragged for x in examples)
        return False


def _typed(op: ops.Input, given: Mapping[str, Any]) -> Any:
    if op.name not in given:
        raise InvalidArgumentError(f"input {brief(op.name)} is missing; got {brief(list(given))}")
    value = given[op.name]
    try:
        if not _is_packed_feature(value):
            return op.require_type(resolve(value))
        op.require_type(value.batch.packed)
        return value
    except JagtreeError:
        with naming(f"input {brief(op.name)}"):
            raise


def _plainly_within_bounds(op: ops.Input, value: Any) -> bool:
    if not _is_packed_feature(value):
        return False
    shortest, longest = value.batch.extremes[value.position]
    return bool(shortest >= (op.min_len or 0) and (op.max_len is None or longest <= op.max_len))


def _is_packed_feature(value: Any) -> bool:
    return type(value) is Member and isinstance(value.batch, RaggedBatch)

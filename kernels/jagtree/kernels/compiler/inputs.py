"""Checks what a caller gives a pipeline against what its inputs declare."""

from collections.abc import Mapping
from typing import Any

from jagtree.core import ops
from jagtree.core.errors import InvalidArgumentError, JagtreeError, error_prefix, short_repr
from jagtree.core.ragged import Ragged
from jagtree.core.ragged.batch import RaggedBatch
from jagtree.core.ragged.bundle import Bundle, Member, resolve, slots_of
from jagtree.core.ragged.features import are_plainly_alike


class Inputs:
    """Inputs that declare the same type, and so can share its check."""

    def __init__(self, inputs: list[ops.Input]) -> None:
        self._ops, self._names = inputs, tuple(op.name for op in inputs)
        self._bounded = [op for op in inputs if (op.min_len, op.max_len) != (None, None)]

    def accept(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """Each input's value. Those that came packed stay so."""
        packed = given.packed if type(given) is RaggedBatch and given.names == self._names else None
        if packed is None or not self._fits(packed):
            slots = slots_of(given)
            values = list(map(slots.get, self._names))
            if not (examples := _one_of_each_type(values)) or not all(map(self._fits, examples)):
                values = [_typed(op, slots) for op in self._ops]
            given = Bundle(dict(zip(self._names, values)))
        if self._bounded:
            slots = slots_of(given)
            for op in self._bounded:
                if not _plainly_within_bounds(op, slots[op.name]):
                    with error_prefix(f"input {short_repr(op.name)}"):
                        given[op.name].layout.require_lengths(op.min_len, op.max_len)
        return given

    def _fits(self, example: Any) -> bool:
        try:
            return type(self._ops[0].require_type(example)) is Ragged
        except JagtreeError:  # one at a time, the error names its input
            return False


def _one_of_each_type(values: list[Any]) -> list[Any]:
    """Nothing, unless they are all packed or all Ragged."""
    kinds = set(map(type, values))
    if kinds == {Member}:
        batches, _ = zip(*values)
        return [batch.packed for batch in dict(zip(map(id, batches), batches)).values()]
    if kinds != {Ragged}:
        return []
    if are_plainly_alike(values):
        return values[:1]
    return list(dict(zip(map(Ragged.stacking_key, values), values)).values())


def _typed(op: ops.Input, given: Mapping[str, Any]) -> Any:
    if op.name not in given:
        raise InvalidArgumentError(
            f"input {short_repr(op.name)} is missing; got {short_repr(list(given))}"
        )
    value = given[op.name]
    try:
        if not _is_packed_feature(value):
            return op.require_type(resolve(value))
        op.require_type(value.batch.packed)
        return value
    except JagtreeError:
        with error_prefix(f"input {short_repr(op.name)}"):
            raise


def _plainly_within_bounds(op: ops.Input, value: Any) -> bool:
    if not _is_packed_feature(value):
        return False
    shortest, longest = value.batch.extremes[value.position]
    return bool(shortest >= (op.min_len or 0) and (op.max_len is None or longest <= op.max_len))


def _is_packed_feature(value: Any) -> bool:
    return type(value) is Member and isinstance(value.batch, RaggedBatch)

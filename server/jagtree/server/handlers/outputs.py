"""Pays for a pipeline's outputs before they are encoded.

A graph may name one large value any number of times. That is free until the outputs are stacked
into batches, which copies each.
"""

import math
from collections.abc import Collection, Mapping
from typing import Any

from jagtree.core.arrays import itemsize
from jagtree.core.limits import MIB
from jagtree.core.ragged import Ragged
from jagtree.core.ragged.bundle import Member, Packed, resolve, slots_of
from jagtree.core.strings import Strings
from jagtree.server.handlers.request import RequestContext

_HARMLESS_BYTES = 16 * MIB


def pay_for(call: RequestContext, outputs: Mapping[str, Any]) -> None:
    # A batch is never stacked, and no output is larger than the whole call.
    if isinstance(outputs, Packed) or len(outputs) * call.permit.size <= _HARMLESS_BYTES:
        return
    slots = slots_of(outputs).values()
    # Up to the call's own size, a reply is the copy that every call makes.
    if _upper_bound(slots) > call.permit.size:
        call.expect_result(sum(_bytes_of(resolve(slot)) for slot in slots))


def _upper_bound(slots: Collection[Any]) -> int:
    """Counts a batch once for all its members, and so does not have to unpack them."""
    total, seen = 0, dict[int, set[int]]()
    for slot in slots:
        if type(slot) is Member:
            if (positions := seen.get(id(slot.batch))) is None:
                positions = seen[id(slot.batch)] = set()
                total += _bytes_of(slot.batch.packed)
            if slot.position not in positions:
                positions.add(slot.position)
                continue
        total += _bytes_of(resolve(slot))
    return total


def _bytes_of(value: Any) -> int:
    if type(value) is Ragged:
        return value.layout.nbytes + _bytes_of(value.columns)
    if type(value) is Strings:
        return value.nbytes
    if isinstance(value, tuple):
        return sum(map(_bytes_of, value))
    return math.prod(value.shape) * itemsize(value) if hasattr(value, "shape") else 0

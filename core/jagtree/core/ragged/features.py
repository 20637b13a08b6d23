"""Sorts named features into as few batches as their types allow."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from jagtree.core.ragged.batch import RaggedBatch
from jagtree.core.ragged.bundle import Bundle, Member, Packed, resolve
from jagtree.core.ragged.ragged import Ragged

_WORTH_SELECTING = 4


def pack(
    named: Mapping[str, Any], by_layout: bool = False
) -> tuple[list[Packed[Any]], dict[str, Any]]:
    """The entries in as few batches as their types allow, and the entries that are not Ragged.

    Entries that are packed already stay with their batch. With `by_layout`, features that share
    offsets go in batches of their own.
    """
    if isinstance(named, Packed):
        return [named], {}
    batches, loose = _still_packed(named.slots) if isinstance(named, Bundle) else ([], named)
    groups: defaultdict[Any, dict[str, Ragged]] = defaultdict(dict)
    others = {}
    if are_plainly_alike(loose.values()):
        groups[None] = dict(loose)
    else:
        for name, x in loose.items():
            if type(x) is Ragged:
                groups[x.stacking_key()][name] = x
            else:
                others[name] = x
    for group in _by_layout(groups.values()) if by_layout else groups.values():
        batches.append(RaggedBatch.stack(list(group), list(group.values())))
    return batches, others


def are_plainly_alike(features: Iterable[Any]) -> bool:
    """Whether they are the usual features, of one type: lists of NumPy numbers without weights.

    This takes a quarter of the time that comparing stacking keys does.
    """
    dtype = narrow = None
    for x in features:
        if type(x) is not Ragged:
            return False
        (values, weights), layout = x.columns, x.layout
        if weights is not None or type(values) is not np.ndarray:
            return False
        if dtype is None:
            dtype, narrow = values.dtype, layout.narrow
        if values.dtype is not dtype or layout.narrow != narrow:
            return False
        if values.ndim > 1 or len(layout.levels) > 1:
            return False
    return dtype is not None


def _still_packed(slots: Mapping[str, Any]) -> tuple[list[Packed[Any]], Mapping[str, Any]]:
    """A batch for each that has several of its members here, and the other entries, unpacked."""
    claims: dict[int, tuple[Packed[Any], dict[int, str]]] = {}
    for name, slot in slots.items():
        if type(slot) is Member:
            if id(slot.batch) not in claims:
                claims[id(slot.batch)] = slot.batch, {}
            claims[id(slot.batch)][1].setdefault(slot.position, name)
    batches: list[Packed[Any]] = []
    loose = dict(slots)
    for batch, names in claims.values():
        if len(names) == len(batch):
            batches.append(batch.renamed(map(names.__getitem__, range(len(batch)))))
        elif len(names) >= _WORTH_SELECTING and isinstance(batch, RaggedBatch):
            batches.append(batch.select(list(names.values()), list(names)))
        else:
            continue
        for name in names.values():
            del loose[name]
    return batches, {name: resolve(slot) for name, slot in loose.items()}


def _by_layout(groups: Collection[dict[str, Ragged]]) -> Iterable[dict[str, Ragged]]:
    layouts = [x.layout for group in groups for x in group.values()]
    if len(set(layouts)) == len(layouts):
        return groups
    uses = Counter(layouts)
    parted: defaultdict[Any, dict[str, Ragged]] = defaultdict(dict)
    for number, group in enumerate(groups):
        for name, x in group.items():
            parted[number, uses[x.layout] > 1 and x.layout][name] = x
    return parted.values()

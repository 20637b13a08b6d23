"""The arguments and results of `ancestors`, `children` and `attributes`."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jagtree.core.arrays import Array, Device, Indices, NDArray, device_of, to_device
from jagtree.core.coerce import as_choice, as_indices, as_values
from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.core.movable import Movable
from jagtree.core.ragged import Ragged
from jagtree.core.strings import Strings
from jagtree.core.tdm import sampling
from jagtree.core.tdm.records import Record, shaped
from jagtree.core.tdm.sampling import Draw, Sample, as_items, columns_for
from jagtree.core.tree import TreeInfo
from jagtree.core.tree.columns import Column

_NO_DRAW = Draw(0, 0, (0,))


def ancestors_call(
    layer_sizes: tuple[int, ...],
    history: object,
    layers: object,
    dtype: object,
    unknown: str,
    on_device: bool = False,
) -> Sample:
    """An item's ancestors are the positives of a sample without negatives."""
    items = as_items(items_of_history(history), "history", on_device)
    return Sample(items, columns_for(layer_sizes, 0, True, layers), _NO_DRAW, dtype, unknown)


def items_of_history(history: object) -> object:
    return history.values if isinstance(history, Ragged) else history


def device_of_history(history: object) -> Device:
    return history.device if isinstance(history, Ragged) else device_of(history)


@dataclass(frozen=True)
class Ancestors(Record):
    """The result of `ancestors`: `[items, layers]`, top layer first, or Ragged for a Ragged."""

    nodes: Array
    """Each item's ancestor on each layer."""
    mask: Array
    """bool. False below a shallow leaf and for an unknown item, where nodes are 0."""

    @classmethod
    def of(cls, version: str, history: object, nodes: Array, mask: Array) -> "Ancestors":
        mask = to_device(mask, device_of(nodes))
        if isinstance(history, Ragged):
            nodes = history.with_values(nodes).copy(values=False)
            mask = history.with_values(mask, None)
        return cls(version, nodes, mask)


class NodeQuery(NamedTuple):
    """The nodes that a call asks about, flat, and the shape that they came in."""

    ids: Indices
    shape: tuple[int, ...]
    unknown: str
    dtype: str
    """Of the node ids in the result."""

    @classmethod
    def of(
        cls, nodes: object, unknown: str, dtype: object = "int64", on_device: bool = False
    ) -> "NodeQuery":
        """`on_device` leaves a tensor of integers as it is."""
        ids = as_values("nodes", nodes) if on_device else as_indices("nodes", nodes)
        unknown = as_choice("unknown", unknown, ("error", "mask"))
        return cls(ids.reshape(-1), ids.shape, unknown, sampling.as_node_dtype(dtype))


class ChildTable(NamedTuple):
    """Children as they are looked up and sent: on the host, a row for each node."""

    nodes: NDArray
    """[nodes, width]"""
    counts: NDArray
    """[nodes] int32."""
    is_leaf: NDArray | None
    """[nodes, width], or None if no child is a leaf."""
    items: Column | None
    """[nodes * width], or None likewise."""


@dataclass(frozen=True)
class Children(Record):
    """The result of `children`: the shape of the nodes, then the most children that one has."""

    nodes: Array
    """By ascending id, then 0 as padding."""
    mask: Array
    """bool. False for padding."""
    is_leaf: Array
    """bool. Whether the child holds an item."""
    items: Array
    """A leaf's item, else 0. String ids are `str` objects in a NumPy array, else ""."""

    @classmethod
    def of(cls, tree: TreeInfo, found: ChildTable, query: NodeQuery, device: Device) -> "Children":
        rows, width = found.nodes.shape
        shape = (*query.shape, width)
        if found.counts.min(initial=width) == width:
            mask = np.ones(shape, bool)
        else:  # NumPy is slow along a short last axis, so the comparison runs down the long one
            mask = (np.arange(width, dtype=np.int32)[:, None] < found.counts).T.copy()
        is_leaf = np.zeros(shape, bool) if found.is_leaf is None else found.is_leaf
        items = found.items
        if items is None and tree.string_items:
            items = Strings.unchecked(np.empty(0, np.uint8), np.zeros(rows * width + 1, np.int64))
        elif items is None:
            items = np.zeros(shape, np.int64)
        columns = found.nodes, mask, is_leaf, items
        return cls(tree.version, *[shaped(each, shape, device) for each in columns])


def attribute_names(known: tuple[str, ...], names: object) -> tuple[str, ...]:
    """None stands for all of the `known` ones."""
    if names is None:
        return known
    listed: Sequence[Any] = names if isinstance(names, list | tuple) else [names]
    for name in listed:
        if not isinstance(name, str) or name not in known:
            raise InvalidArgumentError(
                f"the tree has no attribute {short_repr(name)}; it has "
                f"{short_repr(list(known), 200)}"
            )
    if not listed:
        raise InvalidArgumentError("names is empty; leave it out to get every attribute")
    return tuple(dict.fromkeys(listed))


class Attributes(dict[str, Array], Movable):
    """The result of `attributes`: an array for each name."""

    version: str
    """Of the tree that they come from."""

    @classmethod
    def of(
        cls, version: str, columns: Mapping[str, Column], query: NodeQuery, device: Device
    ) -> "Attributes":
        found = cls(
            (name, shaped(column, (*query.shape, *column.shape[1:]), device))
            for name, column in columns.items()
        )
        found.version = version
        return found

    def map_arrays(self, function: Callable[[Array], Array]) -> "Attributes":
        moved = copy.copy(self)
        moved.update((name, function(each)) for name, each in self.items() if each.dtype != object)
        return moved

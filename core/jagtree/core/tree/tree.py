"""The Tree type."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from itertools import pairwise

import numpy as np

from jagtree.core.arrays import Indices, NDArray
from jagtree.core.hints import ArrayLike
from jagtree.core.strings import Strings
from jagtree.core.tree.arrange import arrange
from jagtree.core.tree.sections import flatten, unflatten
from jagtree.core.tree.tables import read_tables


@dataclass(frozen=True)
class TreeInfo:
    """What a model needs to know of a tree. `table_size` is the rows its embedding table needs."""

    version: str
    layer_sizes: tuple[int, ...]
    items: int
    table_size: int
    root: int
    string_items: bool
    weighted: bool
    attributes: tuple[str, ...]
    leaf_layers: tuple[int, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Tree:
    """An immutable TDM tree. Make one with a `from_` method, which checks it.

    Nodes are held by position: the root at 0, then layer by layer, ordered by parent and then by
    id, so that siblings are neighbours and equal trees have equal bytes. Layer 0 is the root's
    children. A path is a walk up `parents`.
    """

    node_ids: NDArray
    """[nodes] int32 if all fit, else int64."""
    layer_offsets: Indices
    """[layers + 1] The positions that bound each layer; starts at 1."""
    parents: NDArray
    """[nodes] int32 positions; -1 for the root, and for a node of a table that is on no path."""
    child_ranges: NDArray
    """[nodes, 2] int32: the first child's position and the number of children."""
    id_order: NDArray
    """[nodes] int32 positions, by ascending node id."""
    node_items: NDArray
    """[nodes] int32: a leaf's index into `item_ids`, else -1."""
    item_ids: Indices | Strings
    """[items] Ascending; strings by their bytes."""
    item_leaves: NDArray
    """[items] int32 positions."""
    next_id: int
    """Above every id this tree has ever used, removed ones too."""
    weights: NDArray | None = None
    """[nodes] float64."""
    attributes: Mapping[str, NDArray | Strings] = field(default_factory=dict)
    """Columns of [nodes] or, for numbers, [nodes, n]."""
    id_floor: int = 0
    """Above every id that other versions in the tree's store have used. No part of the version."""

    def __post_init__(self) -> None:
        # Kernels index memory by these without checking them again.
        for column in (*vars(self).values(), *self.attributes.values()):
            if isinstance(column, np.ndarray):
                column.flags.writeable = False

    def __reduce__(self) -> tuple[object, ...]:
        return Tree, tuple(getattr(self, each.name) for each in fields(self))

    @classmethod
    def from_tables(
        cls,
        travel: ArrayLike,
        layer: ArrayLike,
        layer_offsets: ArrayLike,
        item_ids: ArrayLike | None = None,
        padding: int = 0,
    ) -> "Tree":
        """From Paddle's tables. Items are row numbers unless `item_ids` names them.

        `travel[row, l]` is an item's ancestor on layer `l`, with trailing `padding` below a shallow
        leaf; a row of nothing but padding holds no item. `layer` lists the node ids layer by layer
        and `layer_offsets` bounds the layers in it. The root takes `padding` as its id.
        """
        return cls(**read_tables(travel, layer, layer_offsets, item_ids, padding))

    @classmethod
    def from_parents(
        cls,
        node_ids: ArrayLike,
        parents: ArrayLike,
        item_ids: ArrayLike,
        item_leaves: ArrayLike,
        *,
        weights: ArrayLike | None = None,
        attributes: Mapping[str, ArrayLike] | None = None,
        next_id: int | None = None,
    ) -> "Tree":
        """From nodes in any order, the root among them.

        `parents` (-1 for the root) and `item_leaves` are indices into `node_ids`; `weights` and
        each attribute have one entry per node.
        """
        return cls(
            **arrange(node_ids, parents, item_ids, item_leaves, weights, attributes or {}, next_id)
        )

    @classmethod
    def from_sections(cls, sections: Mapping[str, NDArray]) -> "Tree":
        """The inverse of `sections`, without a copy. Checks that positions are in range."""
        return cls(**unflatten(sections))

    def sections(self) -> dict[str, NDArray]:
        """The tree as named plain arrays: how it is stored, sent and hashed."""
        names = [each.name for each in fields(self) if each.name != "id_floor"]
        return flatten({name: getattr(self, name) for name in names})

    def with_id_floor(self, id_floor: int) -> "Tree":
        """A shallow copy that keeps the cached properties, such as the checksum."""
        twin = object.__new__(Tree)
        vars(twin).update(vars(self), id_floor=id_floor)
        return twin

    @property
    def first_unused_id(self) -> int:
        return max(self.next_id, self.id_floor)

    @cached_property
    def checksum(self) -> str:
        """SHA-256 over every section's name, type, shape and bytes, in name order."""
        digest = hashlib.sha256()
        for name, array in sorted(self.sections().items()):
            digest.update(f"{name}\0{array.dtype.str}\0{list(array.shape)}\0".encode())
            digest.update(array.reshape(-1).view(np.uint8).data)
        return digest.hexdigest()

    @cached_property
    def version(self) -> str:
        """The first 16 hex digits of `checksum`."""
        return self.checksum[:16]

    @property
    def root(self) -> int:
        """The root's node id."""
        return int(self.node_ids[0])

    @cached_property
    def layer_sizes(self) -> tuple[int, ...]:
        """The number of nodes in each layer, from the root's children down."""
        return tuple(np.diff(self.layer_offsets).tolist())

    @cached_property
    def layer_id_bounds(self) -> Indices:
        """[layers, 2]: each layer's lowest and highest id."""
        layers = [self.node_ids[start:end] for start, end in pairwise(self.layer_offsets)]
        return np.array([(ids.min(), ids.max()) for ids in layers], np.int64)

    @cached_property
    def ids_in_order(self) -> bool:
        """Whether ids count up by position, as a builder's do. Then none needs looking up."""
        ids = self.node_ids
        return int(ids[-1]) - self.root == len(ids) - 1 and bool((ids[1:] > ids[:-1]).all())

    @cached_property
    def fan_out_bits(self) -> Indices:
        """[layers] `b` if every node above the layer has `2**b` children, else -1.

        A parent then follows from its child's position, and needs no looking up.
        """
        bits = np.full(len(self.layer_sizes), -1)
        above = pairwise([0, *self.layer_offsets.tolist()])
        for layer, (size, (start, end)) in enumerate(zip(self.layer_sizes, above)):
            fewest = int(self.child_ranges[start:end, 1].min())
            if fewest.bit_count() == 1 and fewest * (end - start) == size:
                bits[layer] = fewest.bit_length() - 1
        return bits

    @cached_property
    def first_leaf(self) -> int:
        """The lowest position that holds an item."""
        return int(self.item_leaves.min())

    @cached_property
    def leaf_layers(self) -> tuple[int, ...]:
        has_leaf = np.maximum.reduceat(self.node_items, self.layer_offsets[:-1]) >= 0
        return tuple(np.flatnonzero(has_leaf).tolist())

    def layer(self, index: int) -> NDArray:
        """The node ids of one layer."""
        index = range(len(self.layer_sizes))[index]
        return self.node_ids[self.layer_offsets[index] : self.layer_offsets[index + 1]]

    def info(self) -> TreeInfo:
        """Layer sizes, version and embedding-table size."""
        return self._info

    @cached_property
    def _info(self) -> TreeInfo:
        return TreeInfo(
            version=self.version,
            layer_sizes=self.layer_sizes,
            items=len(self.item_ids),
            table_size=self.next_id,
            root=self.root,
            string_items=isinstance(self.item_ids, Strings),
            weighted=self.weights is not None,
            attributes=tuple(self.attributes),
            leaf_layers=self.leaf_layers,
        )

    def __repr__(self) -> str:
        return f"Tree(items={len(self.item_ids)}, layer_sizes={self.layer_sizes})"

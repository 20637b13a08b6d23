"""Paddle's and XDL's `tree.pb`: key-value records, each node keyed by its index in a heap."""

from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from jagtree.core.arrays import Indices, NDArray, first_true
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.tree import Tree
from jagtree.core.tree.columns import Column
from jagtree.trees.columns import find, to_arrow, unreferenced
from jagtree.trees.io.checks import Locator, find_parents, require_distinct
from jagtree.trees.io.formats.protobuf import FIXED32, Spans
from jagtree.trees.io.tables.cells import Cells

_META, _PART = b".tree_meta", b"Part_"


def read(path: Path) -> Tree:
    records = Spans.records(np.fromfile(path, np.uint8))
    keys, values = records.field(1), records.field(2)
    key_text = to_arrow(keys.strings())
    is_meta = np.asarray(pc.equal(key_text, _META))
    is_part = np.asarray(pc.starts_with(key_text, _PART))
    if is_meta.sum() != 1:
        raise InvalidArgumentError(
            f"its {len(is_meta):,} records, up to byte {len(records.data):,}, have "
            f"{is_meta.sum()} with the key .tree_meta; expected one. Is it cut short?"
        )
    numbers = np.flatnonzero(~is_meta & ~is_part)
    if not len(numbers):
        raise InvalidArgumentError(
            f"no record up to byte {len(records.data):,} is a node. Is it cut short?"
        )

    def where(at: int) -> str:
        return f"record {numbers[at] + 1}, at byte {records.starts[numbers[at]] - 4:,}"

    meta, nodes, keys = values.at(is_meta), values.at(numbers), keys.at(numbers)
    if keys.data[keys.starts[0]] in b"0123456789":
        return _paddle(meta, keys, nodes, where)
    tree = _xdl(keys, nodes, where)
    _check_parts(tree, meta, key_text.filter(is_part).to_pylist(), values.at(is_part))
    return tree


def _paddle(meta: Spans, keys: Spans, nodes: Spans, where: Locator) -> Tree:
    if (branching := int(meta.integers(2)[0])) < 2:
        raise InvalidArgumentError(f".tree_meta has the branch {branching}; expected 2 or more")
    codes = Cells("key", to_arrow(keys.strings()), where).integers()
    ids, leaves = nodes.integers(1), np.flatnonzero(nodes.integers(2))
    if (at := first_true(ids < 0)) is not None:
        raise InvalidArgumentError(f"{where(at)}: the id {int(ids[at]) % 2**64} does not fit int64")
    items: Column = ids[leaves]
    if (names := nodes.at(leaves).field(4)).lengths.any():
        cells = Cells(
            "item_name", to_arrow(names.strings()), lambda at: where(leaves[at]), typed=True
        )
        cells.require(names.lengths > 0, "a name, as other leaves have")
        items = cells.ids("int" if cells.are_integers() else "string")
    weights = _weights(nodes, 3)
    parents = _heap_parents(codes, branching, ids, items, leaves, where)
    return Tree.from_parents(ids, parents, items, leaves, weights=weights)


def _xdl(keys: Spans, nodes: Spans, where: Locator) -> Tree:
    if (at := first_true(keys.lengths != 8)) is not None:
        raise InvalidArgumentError(f"{where(at)}: the key has {keys.lengths[at]} bytes; expected 8")
    codes = keys.strings().data.view(">i8").astype(np.int64)
    ids, leaves = nodes.integers(1), np.flatnonzero(nodes.integers(4))
    attributes: dict[str, Column] = {"category": nodes.integers(3)}
    if (embeddings := nodes.floats(5)) is not None:
        attributes["embedding"] = embeddings
    if (data := nodes.field(6)).lengths.any():
        attributes["data"] = data.strings()
    items, weights = ids[leaves], _weights(nodes, 2)
    parents = _heap_parents(codes, 2, ids, items, leaves, where)
    return Tree.from_parents(ids, parents, items, leaves, weights=weights, attributes=attributes)


def _weights(nodes: Spans, number: int) -> NDArray | None:
    """A missing weight is 0, since protobuf omits defaults. None if no node has one."""
    spans = nodes.field(number, FIXED32)
    if not (given := spans.lengths > 0).any():
        return None
    weights = np.zeros(len(given))
    weights[given] = spans.strings().data.view("<f4")
    return weights


def _heap_parents(
    codes: Indices, branching: int, ids: Indices, items: Column, leaves: Indices, where: Locator
) -> Indices:
    require_distinct("node id", ids, where)
    require_distinct("item", items, lambda at: where(leaves[at]))
    parents = find_parents(codes, (codes - 1) // branching, codes == 0, where, "code")
    inconsistent = unreferenced(parents, len(parents))
    inconsistent[leaves] = ~inconsistent[leaves]
    if (at := first_true(inconsistent)) is not None:
        fault = "a leaf, but has children" if at in leaves else "no leaf, but has no children"
        raise InvalidArgumentError(
            f"{where(at)}: node {ids[at]} is {fault}. Is the file cut short?"
        )
    return parents


def _check_parts(tree: Tree, meta: Spans, keys: list[bytes], parts: Spans) -> None:
    """XDL lists its leaves a second time, which reveals any that the file has lost."""
    if missing := set(meta.repeated(2)[0].strings().to_bytes()) - set(keys):
        raise InvalidArgumentError(f"the record {min(missing)!r} is missing. Is it cut short?")
    pairs = parts.repeated(2)[0]
    listed = pairs.integers(1)
    if (at := first_true(find(listed, tree.item_ids) < 0)) is not None:
        raise InvalidArgumentError(
            f"byte {pairs.starts[at]:,} lists the item {listed[at]}, which has no leaf. "
            "Is the file cut short?"
        )

"""TorchEasyRec's tables: `node_table.txt` and `predict_edge_table.txt`."""

import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from jagtree.core.arrays import Indices, first_true
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.strings import Strings
from jagtree.core.tree import Tree
from jagtree.core.tree.columns import Column, show, take
from jagtree.core.tree.order import stable_order
from jagtree.trees.columns import SOURCE_ID, find, unreferenced
from jagtree.trees.io.checks import Locator, find_parents, reading, require_distinct
from jagtree.trees.io.formats.companions import require_companion
from jagtree.trees.io.tables.cells import Cells
from jagtree.trees.io.tables.header import Dialect
from jagtree.trees.io.tables.table import Table

EDGES = "predict_edge_table.txt"  # edge_table.txt loses items when nodes have over two children
_NODES = "node_table.txt"
_NODE_COLUMNS = ("id:*", "weight:*", "feature:*")
_DUMMY = "-1"
_FEATURE_FORM = "the level, the node's id and then its attributes, with one delimiter between them"


def read(given: Path) -> Tree:
    name = given.name.lower()
    node_file = given if "node" in name else require_companion(given, _NODES)
    edge_file = given if "predict" in name else require_companion(given, EDGES)
    with reading(node_file):
        nodes = Table(node_file, _NODE_COLUMNS, Dialect())
        _require_last_line_whole(node_file)
        real = np.flatnonzero(pc.not_equal(nodes.column("id:*").text(), _DUMMY))
        if not len(real):
            raise InvalidArgumentError("no row is a node. Is the file cut short?")
        names, weight_cells, features = (nodes.column(column).at(real) for column in _NODE_COLUMNS)
        kind = "string" if "string" in names.name.lower() else "int"
        keys = names.ids(kind)
        by_key = require_distinct("node", keys, names.where)
        weights, attributes = weight_cells.weights(), _attributes(features, names)
    with reading(edge_file):
        edges = Table(edge_file, ["src_id:*", "dst_id:*"], Dialect())
        parents = _parents(edges, keys, kind, names.where)
        leaves = np.flatnonzero(unreferenced(parents, len(parents)))
        ids = np.argsort(by_key) if isinstance(keys, Strings) else keys
        if isinstance(keys, Strings):
            attributes[SOURCE_ID] = keys
        tree = Tree.from_parents(
            ids, parents, take(keys, leaves), leaves, weights=weights, attributes=attributes
        )
    if not isinstance(keys, Strings):
        return tree
    positions = np.arange(len(ids), dtype=np.int32)
    return replace(tree, node_ids=positions, id_order=positions)


def _require_last_line_whole(path: Path) -> None:
    with path.open("rb") as file:
        size = file.seek(-1, os.SEEK_END) + 1
        if file.read() not in b"\r\n":
            raise InvalidArgumentError(
                f"the last line, at byte {size:,}, has no line break, so the file may be cut "
                "short. If it is whole, add one"
            )


def _parents(edges: Table, keys: Column, kind: str, node_where: Locator) -> Indices:
    """For each row of the node table, its parent's row."""
    sources, targets = edges.column("src_id:*"), edges.column("dst_id:*")
    children, is_top = targets.ids(kind), np.asarray(pc.equal(sources.text(), _DUMMY))
    rows = find(children, keys)
    targets.require(rows >= 0, f"a node of {_NODES}. Is one of the files cut short?")
    sources.require(~is_top | (np.cumsum(is_top) == 1), "a node, not a second root")
    above = find_parents(children, sources.ids(kind), is_top, edges.where)
    if (at := first_true(unreferenced(rows, len(keys)))) is not None:
        raise InvalidArgumentError(
            f"node {show(keys, at)}, on {node_where(at)} of {_NODES}, is an orphan: no edge leads "
            "to it. Is this file cut short?"
        )
    parents: Indices = np.where(is_top, -1, rows[above])[stable_order(rows)]
    return parents


def _attributes(features: Cells, names: Cells) -> dict[str, Column]:
    """A feature is the level, the id and the attributes, joined by a delimiter of any length."""
    text, ids = features.text(), names.text()
    first, own_id = text[0].as_py(), re.escape(ids[0].as_py())
    if not (found := re.match(rf"\d+(\D.*?){own_id}(\1|$)", first)):
        features.require(pc.match_substring_regex(text, r"^\d*$"), _FEATURE_FORM)
        return {}
    parts = pc.split_pattern(text, delimiter := found[1])
    lengths = pc.list_value_length(parts)
    count = max(pc.mode(lengths)[0]["mode"].as_py(), 2)
    features.require(
        pc.equal(lengths, count), f"{count} parts joined by {delimiter!r}, like others"
    )
    # An id that holds the delimiter would shift the attributes.
    features.require(pc.equal(pc.list_element(parts, 1), ids), _FEATURE_FORM)
    cells = [replace(features, array=pc.list_element(parts, at)) for at in range(2, count)]
    return {f"attribute_{at}": each.values(strict=False) for at, each in enumerate(cells)}

"""A tree as one Parquet table, a row per node. It imports again to the same version."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from jagtree.core.errors import InvalidArgumentError
from jagtree.core.ragged.arrow import write_strings
from jagtree.core.strings import Strings
from jagtree.core.tree import Tree
from jagtree.core.tree.arrange import MAX_LAYERS, arrange
from jagtree.core.tree.columns import Column
from jagtree.trees.columns import from_arrow, is_text
from jagtree.trees.io.atomic import atomic_write
from jagtree.trees.io.checks import find_parents, require_distinct
from jagtree.trees.io.tables.cells import Cells
from jagtree.trees.io.tables.header import require_columns
from jagtree.trees.io.tables.table import open_parquet, row_location

_REQUIRED = ("node_id", "parent_id", "item_id")
_NEXT_ID = b"jagtree.next_id"


def write(tree: Tree, path: Path) -> None:
    ids = tree.node_ids.astype(np.int64)
    layers = np.repeat(np.arange(-1, len(tree.layer_sizes), dtype=np.int16), (1, *tree.layer_sizes))
    columns = {
        "node_id": ids,
        "parent_id": pa.array(ids[tree.parents], mask=tree.parents < 0),
        "layer": layers,
        "item_id": _to_arrow(tree.item_ids).take(
            pa.array(tree.node_items, mask=tree.node_items < 0)
        ),
    }
    if tree.weights is not None:
        columns["weight"] = tree.weights
    if tree.attributes:
        arrays = [_to_arrow(column) for column in tree.attributes.values()]
        columns["attributes"] = pa.StructArray.from_arrays(arrays, list(tree.attributes))
    _write(path, pa.table(columns, metadata={_NEXT_ID: str(tree.next_id)}))


def write_columns(path: Path, columns: Mapping[str, Column]) -> None:
    _write(path, pa.table({name: _to_arrow(column) for name, column in columns.items()}))


def _write(path: Path, table: pa.Table) -> None:
    with atomic_write(path) as draft:
        pq.write_table(table, draft, compression="zstd", write_page_checksum=True)


def read(path: Path) -> Tree:
    with open_parquet(path) as file:
        table = file.read()
    next_id = (table.schema.metadata or {}).get(_NEXT_ID, b"")
    table = table.rename_columns([name.lower() for name in table.column_names])
    require_columns(table.column_names, _REQUIRED, ". A list of items is for `jagtree tree build`")
    cells = {
        name: Cells(name, array, row_location, typed=True)
        for name, array in zip(table.column_names, table.columns)
    }
    ids = cells["node_id"].integers()
    is_top = np.asarray(table["parent_id"].is_null())
    parent_ids = ids.copy()
    parent_ids[~is_top] = cells["parent_id"].at(np.flatnonzero(~is_top)).integers()
    parents = find_parents(ids, parent_ids, is_top, row_location)

    leaves = np.flatnonzero(table["item_id"].is_valid())
    held = cells["item_id"].at(leaves)
    items = from_arrow(held.array) if is_text(held.array) else held.integers()
    require_distinct("item", items, held.where)

    # A tree made from tables can have nodes that are on no path. They are placed by layer alone.
    loose = np.flatnonzero(is_top)
    layers = cells["layer"].at(loose).integers() if "layer" in cells else np.full(len(loose), -1)
    detached = [loose[layers == layer] for layer in range(min(layers.max() + 1, MAX_LAYERS))]
    weights = cells["weight"].weights() if "weight" in cells else None
    floor = max(int(next_id) if next_id.isdigit() else 0, int(ids.max()) + 1)
    attributes = _attributes(table["attributes"]) if "attributes" in cells else {}
    return Tree(**arrange(ids, parents, items, leaves, weights, attributes, floor, detached))


def _to_arrow(column: Column) -> pa.Array:
    if isinstance(column, Strings):
        return write_strings(column, narrow=False)
    flat = pa.array(column.reshape(-1))
    return flat if column.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, column.shape[1])


def _attributes(struct: pa.ChunkedArray) -> dict[str, Column]:
    if not pa.types.is_struct(struct.type):
        raise InvalidArgumentError(f"attributes is {struct.type}; expected a struct of columns")
    return {
        field.name: from_arrow(array)
        if is_text(array)
        else Cells(field.name, array, row_location, typed=True).values()
        for field, array in zip(struct.type, struct.flatten())
    }

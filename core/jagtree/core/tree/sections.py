"""A tree as named plain arrays, and the range checks that make such arrays safe for kernels."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from jagtree.core.arrays import NDArray, require_within
from jagtree.core.dtypes import INT64_MAX
from jagtree.core.errors import CorruptTreeError, InvalidArgumentError
from jagtree.core.offsets import check_level
from jagtree.core.strings import Strings
from jagtree.core.tree.arrange import MAX_LAYERS

_STRING_ENDS = "string_offsets/"
_ATTRIBUTE = "attributes/"
_INT32, _INT64 = np.dtype(np.int32), np.dtype(np.int64)


def flatten(fields: Mapping[str, Any]) -> dict[str, NDArray]:
    """Attributes become `attributes/<number>/<name>`; strings add `string_offsets/<section>`."""
    columns = {name: column for name, column in fields.items() if column is not None}
    columns["next_id"] = np.array([columns["next_id"]], np.uint64)
    for number, (name, column) in enumerate(columns.pop("attributes").items()):
        columns[f"{_ATTRIBUTE}{number:06}/{name}"] = column
    sections = {}
    for name, column in columns.items():
        if isinstance(column, Strings):
            sections[name], sections[_STRING_ENDS + name] = column.data, column.offsets
        else:
            sections[name] = column
    return sections


def unflatten(sections: Mapping[str, NDArray]) -> dict[str, Any]:
    try:
        fields: dict[str, Any] = {"attributes": {}}
        for name in sorted(name for name in sections if not name.startswith(_STRING_ENDS)):
            column = _column(name, sections)
            if name.startswith(_ATTRIBUTE):
                fields["attributes"][name.split("/", 2)[-1]] = column
            else:
                fields[name] = column
        _check_shapes(fields)
        _check_positions(fields)
    except KeyError as error:
        raise CorruptTreeError(f"the tree has no section {error}") from None
    except InvalidArgumentError as error:
        raise CorruptTreeError(f"the tree is damaged: {error}") from None
    return fields | {"next_id": int(fields["next_id"][0])}


def _column(name: str, sections: Mapping[str, NDArray]) -> NDArray | Strings:
    array = np.asarray(sections[name], order="C")
    if _STRING_ENDS + name not in sections:
        return array
    offsets = np.asarray(sections[_STRING_ENDS + name], order="C")
    Strings(array, offsets)  # checks a private copy; the mapped offsets are what is kept
    return Strings.unchecked(array, offsets.astype(np.int64, copy=False))


def _check_shapes(fields: dict[str, Any]) -> None:
    nodes, items = fields["parents"].shape[:1], fields["item_leaves"].shape[:1]
    expected: dict[str, tuple[tuple[int, ...], tuple[Any, ...]]] = {
        "node_ids": (nodes, (_INT32, _INT64)),
        "layer_offsets": (fields["layer_offsets"].shape[:1], (_INT64,)),
        "parents": (nodes, (_INT32,)),
        "child_ranges": ((*nodes, 2), (_INT32,)),
        "id_order": (nodes, (_INT32,)),
        "node_items": (nodes, (_INT32,)),
        "item_ids": (items, (_INT64, "string")),
        "item_leaves": (items, (_INT32,)),
        "next_id": ((1,), (np.dtype(np.uint64),)),
    }
    if "weights" in fields:
        expected["weights"] = (nodes, (np.dtype(np.float64),))
    if unknown := fields.keys() - expected.keys() - {"attributes"}:
        raise InvalidArgumentError(f"unknown sections {sorted(unknown)}")
    for name, (shape, dtypes) in expected.items():
        column = fields[name]
        has_dtype = str(column.dtype) in map(str, dtypes)
        if column.shape != shape or not all(shape or (0,)) or not has_dtype:
            raise InvalidArgumentError(f"{name} is {column.dtype} of shape {column.shape}")
    for name, column in fields["attributes"].items():
        if column.shape[:1] != nodes:
            raise InvalidArgumentError(f"attribute {name!r} has shape {column.shape}")


def _check_positions(fields: dict[str, Any]) -> None:
    nodes, offsets = len(fields["parents"]), fields["layer_offsets"]
    check_level("layer_offsets - 1", offsets - 1, nodes - 1, "nodes below the root")
    if not 1 <= len(offsets) - 1 <= MAX_LAYERS:
        raise InvalidArgumentError(f"it has {len(offsets) - 1} layers")
    require_within("layer sizes", np.diff(offsets), 1, INT64_MAX)
    for start, end in pairwise([0, *offsets.tolist()]):
        require_within(f"parents[{start}:]", fields["parents"][start:end], -1, start - 1)
    ranges = fields["child_ranges"]
    require_within("child_ranges", ranges, 0, nodes)
    for start in range(0, nodes, step := 1 << 20):  # in steps, so that loading needs no memory
        part = ranges[start : start + step]
        require_within("child range ends", np.add(part[:, 0], part[:, 1], dtype=np.int64), 0, nodes)
    require_within("id_order", fields["id_order"], 0, nodes - 1)
    require_within("node_items", fields["node_items"], -1, len(fields["item_ids"]) - 1)
    require_within("item_leaves", fields["item_leaves"], 1, nodes - 1)

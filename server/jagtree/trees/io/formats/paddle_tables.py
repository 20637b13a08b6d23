"""Paddle's tables: `layer_list.txt`, `travel_list.npy` or `.txt`, and maybe `tree_info.npy`."""

from itertools import pairwise
from pathlib import Path
from tokenize import TokenError

import numpy as np

from jagtree.core.arrays import NDArray, first_true
from jagtree.core.coerce import as_indices
from jagtree.core.errors import InvalidArgumentError, TooLargeError
from jagtree.core.strings import Strings
from jagtree.core.tree import Tree
from jagtree.core.tree.arrange import MAX_LAYERS
from jagtree.trees.io.atomic import atomic_write
from jagtree.trees.io.checks import damaged_file_error, find_parents, reading, require_distinct
from jagtree.trees.io.formats.companions import find_companion, require_companion
from jagtree.trees.io.formats.integer_lines import Lines, read_lines

NPY_MAGIC = b"\x93NUMPY"
LAYERS = "layer_list.txt"
_TRAVEL = ("travel_list.npy", "travel_list.txt")
_INFO = "tree_info.npy"
_ITEM_IDS = "item_ids.npy"

_ITEM, _LAYER, _PARENT, _CHILDREN = range(4)  # the columns of tree_info
_ROWS_AT_ONCE = 1 << 18


def read(given: Path) -> Tree:
    """`given` is any of the files. A custom name with "layer" means layers; others mean travel."""
    name = given.name.lower()
    layer_file = given if "layer" in name else require_companion(given, LAYERS)
    is_travel = given != layer_file and not name.startswith(("tree_", _ITEM_IDS))
    travel_file = given if is_travel else require_companion(given, *_TRAVEL)
    with reading(layer_file):
        layers = read_lines(layer_file)
        if len(layers.numbers) > MAX_LAYERS:
            raise TooLargeError(f"it has {len(layers.numbers):,} layers; the limit is {MAX_LAYERS}")
        require_distinct("node", layers.values, lambda at: _where(layers, at))
    with reading(travel_file):
        travel = _read_travel(travel_file, len(layers.numbers))
        tree = Tree.from_tables(travel, layers.values, layers.offsets)
    if info_file := find_companion(given, _INFO):
        with reading(info_file):
            tree = _with_info(tree, as_indices("tree_info", _read_npy(info_file)))
    if (at := first_true(tree.parents[1:] < 0)) is not None:
        node = tree.node_ids[at + 1]
        raise InvalidArgumentError(
            f"{layer_file}: {_where(layers, int((layers.values == node).argmax()))}: node {node} "
            f"is an orphan: no row of {travel_file.name} leads to it. Is that file cut short?"
        )
    if ids_file := find_companion(given, _ITEM_IDS):
        with reading(ids_file):
            ids = _read_npy(ids_file)
            if ids.shape != (len(travel),):
                raise InvalidArgumentError(f"it has shape {ids.shape}; expected [{len(travel)}]")
            items = ids[np.asarray(tree.item_ids)]
            tree = Tree.from_parents(tree.node_ids, tree.parents, items, tree.item_leaves)
    return tree


def write(tree: Tree, folder: Path) -> None:
    """Paddle indexes its tables by item and by node id, and takes id 0 for the root and padding."""
    ids = tree.node_ids.astype(np.int64)
    ids[0] = 0
    if (at := first_true(ids[1:] <= 0)) is not None:
        raise InvalidArgumentError(
            f"the tree has a node {ids[at + 1]}, and Paddle's tables need ids from 1; "
            "export it to Parquet"
        )
    folder.mkdir(parents=True, exist_ok=True)
    for name in (LAYERS, *_TRAVEL, _INFO, _ITEM_IDS):
        if (folder / name).exists():
            raise InvalidArgumentError(f"{folder / name} exists; export to a new folder")
    items = tree.item_ids
    if not isinstance(items, Strings) and _can_index(items):
        rows = items
    else:
        rows = np.arange(len(items))
        _save(folder / _ITEM_IDS, _as_npy_text(items) if isinstance(items, Strings) else items)
    if _can_index(ids):
        _save(folder / _INFO, _info_table(tree, ids, rows))
    with atomic_write(folder / _TRAVEL[0]) as draft:
        shape = (int(rows[-1]) + 1, len(tree.layer_sizes))
        _fill_travel(np.lib.format.open_memmap(draft, "w+", np.int64, shape), tree, rows)
    # Written last, since import takes a folder with this file for a whole tree.
    with atomic_write(folder / LAYERS) as draft, draft.open("w") as file:
        for start, end in pairwise(tree.layer_offsets):
            for first in range(start, end, _ROWS_AT_ONCE):
                last = min(first + _ROWS_AT_ONCE, end)
                file.write(",".join(map(str, ids[first:last].tolist())) + ",\n"[int(last == end)])


def _where(lines: Lines, at: int) -> str:
    row = np.searchsorted(lines.offsets, at, "right") - 1
    return f"line {lines.numbers[row]}, entry {at - lines.offsets[row] + 1}"


def _read_npy(path: Path) -> NDArray:
    try:
        return np.asarray(np.lib.format.open_memmap(path, "r"))
    except (ValueError, OverflowError, SyntaxError, TokenError, TypeError) as error:
        raise damaged_file_error(path, error) from None


def _read_travel(path: Path, layers: int) -> NDArray:
    with path.open("rb") as file:
        if file.read(len(NPY_MAGIC)) == NPY_MAGIC:
            return _read_npy(path)
    lines = read_lines(path)
    lengths = np.diff(lines.offsets)
    if (at := first_true(lengths > layers)) is not None:
        raise InvalidArgumentError(
            f"line {lines.numbers[at]} has {lengths[at]} entries, but {LAYERS} has {layers} layers"
        )
    travel = np.zeros((len(lengths), layers), np.int64)
    travel[np.arange(layers) < lengths[:, None]] = lines.values
    return travel


def _with_info(tree: Tree, info: NDArray) -> Tree:
    """Checks that tree_info agrees with the tree, and attaches the nodes that are on no path."""
    ids = tree.node_ids
    if info.ndim != 2 or info.shape[1] <= _PARENT or ids.min() < 0 or ids.max() >= len(info):
        raise InvalidArgumentError(
            f"it has shape {info.shape}; expected a row of item, layer, parent and children for "
            f"each node id, {ids.min()} to {ids.max()}"
        )
    parent_ids = info[ids, _PARENT]
    attached = tree.parents >= 0
    if (at := first_true(attached & (parent_ids != ids[tree.parents]))) is not None:
        raise InvalidArgumentError(
            f"row {ids[at]} has the parent {parent_ids[at]}, but the travel table has "
            f"{ids[tree.parents[at]]}"
        )
    items = np.where(tree.node_items < 0, 0, np.asarray(tree.item_ids)[tree.node_items])
    if (at := first_true(info[ids, _ITEM] != items)) is not None:
        raise InvalidArgumentError(
            f"row {ids[at]} has the item {info[ids[at], _ITEM]}, but that row of the travel table "
            "does not end at this node. Is the travel table cut short, or of another tree?"
        )
    if attached[1:].all():
        return tree
    parents = find_parents(ids, parent_ids, ids == 0, lambda at: f"row {ids[at]}")
    layers = np.searchsorted(tree.layer_offsets, [np.arange(len(ids)), parents], "right")
    if (at := first_true(layers[0, 1:] != layers[1, 1:] + 1)) is not None:
        raise InvalidArgumentError(
            f"row {ids[at + 1]} has the parent {parent_ids[at + 1]}, which is not one layer above"
        )
    return Tree.from_parents(ids, parents, tree.item_ids, tree.item_leaves)


def _can_index(ids: NDArray) -> bool:
    """Whether a table with a row per id is mostly used, or small."""
    return bool(ids.min() >= 0 and ids.max() < max(4 * len(ids), 1 << 18))


def _as_npy_text(items: Strings) -> NDArray:
    if not items.data.all():
        raise InvalidArgumentError("an item id holds a NUL, which .npy drops; export to Parquet")
    return np.array(items.tolist())


def _save(path: Path, array: NDArray) -> None:
    with atomic_write(path) as draft, draft.open("wb") as file:
        np.save(file, array)


def _info_table(tree: Tree, ids: NDArray, rows: NDArray) -> NDArray:
    info = np.zeros((ids.max() + 1, _CHILDREN + tree.child_ranges[:, 1].max()), np.int64)
    info[ids[tree.item_leaves], _ITEM] = rows
    info[ids, _LAYER] = np.searchsorted(tree.layer_offsets, np.arange(len(ids)), "right")
    children = np.flatnonzero(tree.parents >= 0)
    parents = tree.parents[children]
    info[ids[children], _PARENT] = ids[parents]
    info[ids[parents], _CHILDREN + children - tree.child_ranges[parents, 0]] = ids[children]
    return info


def _fill_travel(travel: NDArray, tree: Tree, rows: NDArray) -> None:
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        nodes = tree.item_leaves[first : first + _ROWS_AT_ONCE]
        paths = np.zeros((travel.shape[1], len(nodes)), np.int64)
        for layer in reversed(range(len(paths))):
            reached = nodes >= tree.layer_offsets[layer]
            paths[layer] = np.where(reached, tree.node_ids[nodes], 0)
            nodes = np.where(reached, tree.parents[nodes], nodes)
        travel[rows[first : first + _ROWS_AT_ONCE]] = paths.T

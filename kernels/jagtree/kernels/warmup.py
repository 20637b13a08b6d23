"""Runs every kernel once in every specialisation, so that no later call waits for a compiler."""

import numpy as np

from jagtree.core import ops
from jagtree.core.arrays import cast
from jagtree.core.dtypes import FLOATS
from jagtree.core.ops import Op
from jagtree.core.ragged import Ragged
from jagtree.core.tdm.sampling import Draw, Sample, as_items, columns_for
from jagtree.core.tree import Tree
from jagtree.kernels.context import Context
from jagtree.kernels.executor import execute
from jagtree.kernels.tdm.sampler import draw

_OFFSETS = np.array([0, 1, 3])


def warm_up(context: Context) -> None:
    for op in _example_ops():
        execute(op, context)
    for tree in _example_trees():
        warm_tree(context, tree)


def warm_tree(context: Context, tree: Tree) -> None:
    """Also puts the tree on the context's device."""
    item = as_items(tree.item_ids[np.array([0])])
    call = Sample(item, columns_for(tree.layer_sizes, 1), Draw(0, 0, (0,)))
    draw(context, tree, call, "int64")
    draw(context, tree, call, "int32")


def _ragged(dtype: str, *item: int) -> Ragged:
    return Ragged(cast(np.ones((3, *item)), dtype), _OFFSETS)


def _example_ops() -> list[Op[object]]:
    ids = _ragged("int64")
    examples: list[Op[object]] = [
        ops.Cutoff(Ragged.from_lists([[["a"]]]), 1),
        ops.ToSparse(ids),
        ops.TopkIndex(ids, [0, 0], [0, 0], [[0], [0]]),
        ops.Modulo(ids, 2),
        ops.HashStrings(["a"], "murmur"),
        ops.HashStrings(["a"], "farm"),
    ]
    for width in (1, 2, 4, 8, 16):  # copies go by the bytes in an item
        x = _ragged("int8", width)
        examples += [ops.Cutoff(x, 1), ops.ToDense(x), ops.Concat(x, x), ops.Tile(ids, x.values, 1)]
    for dtype in ("int8", "int16", "int32", "int64"):
        examples.append(ops.FromDense(np.ones((2, 2), dtype)))
    for dtype in ("int64", "float32", "float64"):
        examples.append(ops.Bucketize(_ragged(dtype), [0]))
    for dtype in ("float32", "float64"):
        examples.append(ops.Cross(ids.with_values(ids.values, np.ones(3, dtype)), ids))
    for dtype in FLOATS:
        for size in (1, 8):  # unaligned and aligned
            examples.append(ops.BmmAdd(_ragged(dtype, size), cast(np.ones((2, size, size)), dtype)))
    return examples


def _example_trees() -> list[Tree]:
    return [
        Tree.from_parents([0, 1, highest], [-1, 0, 0], items, [1, 2])
        for highest, items in ((2, [0, 1]), (2**40, ["a", "b"]))
    ]

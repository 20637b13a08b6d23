"""A tree's size and balance, layer by layer."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from jagtree.core.arrays import NDArray
from jagtree.core.tree import Tree
from jagtree.trees.build.subtrees import Subtrees


class Extremes(NamedTuple):
    least: int
    most: int


class LayerSummary(NamedTuple):
    nodes: int
    leaves: int
    items: Extremes
    """Under one node. The closer they are, the better the balance."""
    children: Extremes
    """Of one node."""


def describe_layers(tree: Tree) -> list[LayerSummary]:
    sizes = Subtrees(tree).sizes
    return [
        LayerSummary(
            nodes=end - start,
            leaves=int(np.count_nonzero(tree.node_items[start:end] >= 0)),
            items=_extremes(sizes[start:end]),
            children=_extremes(tree.child_ranges[start:end, 1]),
        )
        for start, end in pairwise(tree.layer_offsets.tolist())
    ]


def _extremes(counts: NDArray) -> Extremes:
    return Extremes(int(counts.min()), int(counts.max()))

"""The workloads. Lengths and values are drawn afresh on each run."""

import numpy as np

from jagtree.core.offsets import offsets_of
from jagtree.core.pipeline import Pipeline
from jagtree.core.ragged import Ragged
from jagtree.core.tree import Tree

LAYERS = 22
NEGATIVES = {
    "deep": [0, 0, 0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 17, 19, 22, 30, 200],
    "light": [1, 3, *[6] * 20],
}

random = np.random.default_rng()


def even(rows, mean):
    return random.poisson(mean, rows)


def heavy_tailed(rows, longest):
    """Log-normal, with a mean of about a quarter of `longest`."""
    lengths = random.lognormal(np.log(longest / 5.6), 0.9, rows).astype(np.int64)
    return np.minimum(lengths, longest)


def one_giant(rows, mean):
    """Half of all the items are in one row."""
    lengths = even(rows, mean / 2)
    lengths[random.integers(rows)] = lengths.sum()
    return lengths


def ids(lengths, high=2**62):
    return Ragged(random.integers(1, high, lengths.sum()), offsets_of(lengths))


def vectors(lengths, width):
    return Ragged(random.random((lengths.sum(), width), np.float32), offsets_of(lengths))


def features(rows, high=2**62, count=100, mean=60):
    return {f"f{n}": ids(even(rows, mean), high) for n in range(count)}


def history_pipeline(count=100, keep=50):
    """Cuts and pads each of `features`."""
    p = Pipeline()
    for n in range(count):
        p.output(f"f{n}", p.to_dense(p.cutoff(p.input(f"f{n}"), keep).kept))
    return p


def heap_ids(shuffled=False):
    """Node ids of the full binary tree in heap order: 0 up, or shuffled within each layer."""
    order = random.permutation if shuffled else np.arange
    return np.concatenate([2**depth - 1 + order(2**depth) for depth in range(LAYERS + 1)])


def binary_tree(node_ids, item_ids=None, **columns):
    leaves, heap = 2**LAYERS, np.arange(len(node_ids))
    item_ids = heap[:leaves] if item_ids is None else item_ids
    return Tree.from_parents(node_ids, (heap - 1) // 2, item_ids, heap[-leaves:], **columns)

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
    "three-way": [0, 0, 0, 1, 3, 5, 7, 9, 11, 17, 22, 30, 56, 200],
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


def heap_ids(shuffled=False, branching=2, layers=LAYERS):
    """Node ids of a full tree in heap order: 0 up, or shuffled within each layer."""
    order, sizes = random.permutation if shuffled else np.arange, branching ** np.arange(layers + 1)
    return np.concatenate([first + order(size) for first, size in zip(offsets_of(sizes), sizes)])


def full_tree(node_ids, item_ids=None, branching=2, **columns):
    heap = np.arange(len(node_ids))
    leaves = heap[len(heap) // branching :]
    item_ids = heap[: len(leaves)] if item_ids is None else item_ids
    return Tree.from_parents(node_ids, (heap - 1) // branching, item_ids, leaves, **columns)

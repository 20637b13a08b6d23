"""Trees as plain lists, and what a sample of them must look like."""

import random
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np

from jagtree.core.tree import Tree
from tests.shared import shared_data


class Tables(NamedTuple):
    layers: list
    """Each layer's node ids."""
    paths: dict
    """Each item's ancestors, top first. A shallow leaf's list is short."""
    padding: int = 0

    @property
    def travel(self):
        depth = len(self.layers)
        return [path + [self.padding] * (depth - len(path)) for path in self.paths.values()]

    @property
    def offsets(self):
        return list(accumulate(map(len, self.layers), initial=0))

    def tree(self):
        nodes = list(chain(*self.layers))
        return Tree.from_tables(self.travel, nodes, self.offsets, list(self.paths), self.padding)


NODE_IDS = {
    "from one": lambda dice, count: list(range(1, count + 1)),
    "from zero": lambda dice, count: list(range(count)),
    "around zero": lambda dice, count: list(range(-count // 2, count // 2)),
    "shuffled": lambda dice, count: dice.sample(range(count), count),
    "sparse": lambda dice, count: dice.sample(range(-(2**31), 2**31), count),
    "sparse 64-bit": lambda dice, count: dice.sample(range(-(2**61), 2**61), count),
    "up to the limit": lambda dice, count: list(range(2**63 - 1 - count, 2**63 - 1)),
}
ITEM_IDS = {
    "rows": lambda dice, count: list(range(count)),
    "64-bit": lambda dice, count: [-(2**63), 2**63 - 1, *dice.sample(range(2**62), count)][:count],
    "strings": lambda dice, count: ["é" * (n % 3) + str(n) * (n > 0) for n in range(count)],
}


def random_tables(seed, node_ids="shuffled", item_ids="rows", widest=12):
    """Layers of any size, leaves on any layer, and nodes that are on no path."""
    dice = random.Random(seed)
    sizes = [dice.randint(1, widest) for _ in range(dice.randint(1, 5))]
    ids = iter(NODE_IDS[node_ids](dice, sum(sizes)))
    layers = [[next(ids) for _ in range(size)] for size in sizes]
    paths, growing = [], [[]]
    for layer in layers:
        dice.shuffle(layer)
        attached = layer[: dice.randint((len(layer) + 1) // 2, len(layer))]
        longer = [[*dice.choice(growing), node] for node in attached]
        paths += [path for path in growing if path and all(path != p[:-1] for p in longer)]
        growing = longer
    paths += growing
    return Tables(layers, dict(zip(ITEM_IDS[item_ids](dice, len(paths)), paths)), -(2**62))


def layered_tree(*sizes):
    """Ids count from 1, layer by layer. Item `i` is the last layer's node `i`."""
    starts = np.cumsum([0, 1, *sizes])
    above = [1, *sizes]
    parents = [starts[at] + np.arange(size) * above[at] // size for at, size in enumerate(sizes)]
    leaves = np.arange(starts[-2], starts[-1])
    links = np.concatenate([[-1], *parents])
    return Tree.from_parents(np.arange(starts[-1]), links, np.arange(len(leaves)), leaves)


def paddle_demo():
    folder = shared_data("trees/paddle_tables")
    lines = (folder / "layer_list.txt").read_text().split()
    layers = [[int(node) for node in line.split(",") if node] for line in lines]
    travel = np.load(folder / "travel_list.npy").tolist()
    return Tables(layers, {item: list(filter(None, row)) for item, row in enumerate(travel)})


def assert_layout(batch, tables, items, counts, positive=True, layers=None):
    """Everything about a sample but which of the allowed negatives were drawn."""
    layers = range(len(counts)) if layers is None else sorted(layers)
    column_layers = [layer for layer in layers for _ in range(counts[layer] + positive)]
    assert batch.column_layers.tolist() == column_layers
    arrays = batch.nodes, batch.labels, batch.mask
    assert [tuple(array.shape) for array in arrays] == [(len(items), len(column_layers))] * 3
    for item, *row in zip(items, *(array.tolist() for array in arrays)):
        path, at = tables.paths.get(item, []), 0
        for layer in layers:
            width = counts[layer] + positive
            nodes, labels, mask = (each[at : at + width] for each in row)
            at += width
            if layer >= len(path):
                assert nodes == labels == mask == [0] * width
                continue
            assert nodes[:positive] == [path[layer]] * positive
            assert labels == [1] * positive + [0] * counts[layer]
            assert mask == [True] * width
            allowed = set(tables.layers[layer]) - {path[layer]}
            assert len(set(nodes[positive:]) & allowed) == counts[layer]

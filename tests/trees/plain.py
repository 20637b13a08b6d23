"""Trees as plain Python: what the tests compare with, and a source of random ones."""

from collections import Counter, defaultdict
from itertools import pairwise
from math import isnan

import numpy as np
import pytest

from jagtree.core.tree import Tree


def paths(tree):
    """{item: its node ids, from the root to its leaf}."""
    ids, parents = tree.node_ids.tolist(), tree.parents.tolist()
    found = {}
    for item, node in zip(tree.item_ids.tolist(), tree.item_leaves.tolist()):
        found[item] = []
        while node >= 0:
            found[item].insert(0, ids[node])
            node = parents[node]
    return found


def by_node(tree, column):
    return dict(zip(tree.node_ids.tolist(), column.tolist()))


def items_under(tree):
    under = defaultdict(list)
    for item, path in paths(tree).items():
        for node in path:
            under[node].append(item)
    return under


def children(tree):
    below = defaultdict(set)
    for path in paths(tree).values():
        for parent, child in pairwise(path):
            below[parent].add(child)
    return below


def summary(values):
    if isinstance(values[0], float):
        known = [value for value in values if not isnan(value)]
        return pytest.approx(sum(known) / len(known) if known else np.nan, nan_ok=True)
    return min(Counter(values).items(), key=lambda pair: (-pair[1], pair[0]))[0]


def assert_summarised(tree, weights, attributes):
    """`weights` and each attribute map items to values."""
    under = items_under(tree)
    assert by_node(tree, tree.weights) == pytest.approx(
        {node: sum(weights[item] for item in items) for node, items in under.items()}
    )
    assert list(tree.attributes) == list(attributes)
    for name, values in attributes.items():
        assert by_node(tree, tree.attributes[name]) == {
            node: summary([values[item] for item in items]) for node, items in under.items()
        }


def assert_balanced(tree, branching):
    under, below = items_under(tree), children(tree)
    depth = len(tree.layer_sizes)
    assert {len(path) for path in paths(tree).values()} == {depth + 1}
    assert depth == 1 or branching ** (depth - 1) < len(tree.item_ids) <= branching**depth
    for parent, nodes in below.items():
        sizes = [len(under[node]) for node in nodes]
        assert len(nodes) == min(branching, len(under[parent]))
        assert max(sizes) - min(sizes) <= 1


def assert_well_formed(tree):
    """Checking and sorting the tree afresh changes no byte of it."""
    again = Tree.from_parents(
        tree.node_ids,
        tree.parents,
        tree.item_ids,
        tree.item_leaves,
        weights=tree.weights,
        attributes=tree.attributes,
        next_id=tree.next_id,
    )
    assert again.checksum == tree.checksum


def uneven_tree(seed, nodes=30, strings=False, **columns):
    """Any fan-out, leaves at any depth, ids in no order."""
    random = np.random.default_rng(seed)
    parents = [-1] + [int(random.integers(node)) for node in range(1, nodes)]
    leaves = sorted(set(range(nodes)) - set(parents))
    items = random.permutation(10 * nodes)[: len(leaves)].tolist()
    items = [f"é {item}" for item in items] if strings else items
    return Tree.from_parents(
        random.permutation(5 * nodes)[:nodes] + 1, parents, items, leaves, **columns
    )

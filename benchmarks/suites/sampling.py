"""sample and children beside Paddle, on full trees of over 4 million items."""

import tempfile
from functools import partial

import numpy as np
import paddle

from benchmarks import inputs
from benchmarks.inputs import LAYERS, NEGATIVES, random
from benchmarks.measure import Fresh, compare, require_same
from jagtree import kernels
from jagtree.client import TDMClient
from jagtree.server.local import LocalServer
from jagtree.trees import Store

ITEMS = 2**LAYERS
PADDLE_INT32 = 2
TARGETS = [
    ("deep", 1024, 30, 10),
    ("deep", 8192, 30, 10),
    ("light", 1024, 10, 4),
    ("deep", 32, 20, 2),
]
THREE_WAY = ("three-way", 1024, 30, 10)


class Paddle:
    """Called below its public wrappers, which fail in dynamic mode."""

    def __init__(self, node_ids, branching=2):
        path = [np.arange(len(node_ids) // branching, len(node_ids), dtype=np.int32)]
        while path[0][0] > 1:
            path.insert(0, (path[0] - 1) // branching)
        self.travel = paddle.to_tensor(node_ids.astype(np.int32)[np.stack(path, 1)])
        self.layer = paddle.to_tensor(node_ids[1:, None].astype(np.int32))
        self.offsets = [*(int(layer[0]) - 1 for layer in path), len(node_ids) - 1]

    def sample(self, negatives, items):
        tables = self.travel, self.layer, True, negatives, self.offsets
        return paddle._C_ops.tdm_sampler(items, *tables, 0, PADDLE_INT32)


def rows():
    ordered, shuffled = inputs.heap_ids(), inputs.heap_ids(shuffled=True)
    sparse_items = np.unique(random.integers(-(2**63), 2**63, ITEMS + 100))[:ITEMS]
    variants = [
        ("", ordered, 2, 1, None, TARGETS),
        (", shuffled node ids", shuffled, 2, 1, None, TARGETS[:1]),
        (", shuffled node ids", inputs.heap_ids(True, 3, 14), 3, 1, None, [THREE_WAY]),
        (", node ids with gaps", shuffled, 2, 3, None, TARGETS[:1]),
        (", sparse 64-bit item ids", ordered, 2, 1, random.permutation(sparse_items), TARGETS[:1]),
    ]
    for label, node_ids, branching, stride, item_ids, targets in variants:
        peer = Paddle(node_ids, branching)  # it refuses gaps and sparse items, so gets neither
        weights = random.pareto(1.5, len(node_ids))
        with tempfile.TemporaryDirectory() as folder:
            tree = inputs.full_tree(node_ids * stride, item_ids, branching, weights=weights)
            Store(folder).publish("tree", tree)
            tree = Store(folder).load("tree")
            with LocalServer("--trees", folder, "--device", "cpu") as server:
                callers = partial(kernels.sample, tree), TDMClient(server.address).sample
                for target in targets:
                    yield from _sample_rows(label, peer, callers, stride, item_ids, *target)
            if not label or stride > 1:
                yield _weighted_row(tree, label)
            if not label:
                yield _children_row(tree)


def _sample_rows(label, peer, callers, stride, item_ids, name, count, *targets):
    negatives = NEGATIVES[name]

    def ours_for(rows):
        return rows if item_ids is None else item_ids[rows]

    def draw():
        return random.integers(0, len(peer.travel), count)

    def as_tensor(rows):
        return paddle.to_tensor(rows[:, None].astype(np.int32))

    theirs = Fresh(partial(peer.sample, negatives), lambda: as_tensor(draw()))
    for call, where, target in zip(callers, ("", ", through gRPC"), targets):
        sample = partial(call, negatives=negatives, dtype="int32")
        rows = draw()
        drawn = peer.sample(negatives, as_tensor(rows))
        _require_same_sample(sample(ours_for(rows)), drawn, stride, peer.offsets)
        ours = Fresh(sample, lambda: ours_for(draw()))
        work = f"sample, {name}, {count:,} items{label}{where}"
        target = target if stride == 1 else None  # gaps are no part of the targets
        yield compare(work, ours, {"Paddle, in process": theirs}, at_least=target)


def _require_same_sample(batch, theirs, stride, offsets):
    """The same labels, mask and positives; on both sides, distinct nodes of the right layers."""
    nodes, labels, mask = (tensor.numpy() for tensor in theirs)
    require_same(batch.labels, labels)
    require_same(batch.mask, mask)
    require_same(batch.nodes[labels == 1], stride * nodes[labels == 1])
    for side in (batch.nodes // stride, nodes):
        assert (np.searchsorted(offsets, side) - 1 == batch.column_layers).all()
        assert (np.diff(np.sort(side)) > 0).all()


def _weighted_row(tree, label):
    sample = partial(kernels.sample, tree, negatives=NEGATIVES["deep"], dtype="int32")
    draw = partial(random.integers, 0, ITEMS, 1024)
    weighted = Fresh(partial(sample, distribution="weight", alpha=0.75), draw)
    peers = {"our uniform sample": Fresh(sample, draw)}
    return compare(f"sample by weight, deep, 1,024 items{label}", weighted, peers, at_most=4)


def _children_row(tree):
    heap = np.arange(2 * ITEMS - 1, dtype=np.int32)
    is_leaf = heap >= ITEMS - 1
    left = np.where(is_leaf, 0, 2 * heap + 1)
    item = np.where(is_leaf, heap - ITEMS + 2, 0)  # from 1: Paddle takes item 0 for no item
    table = paddle.to_tensor(np.stack([item, 0 * heap, (heap - 1) // 2, left, left + ~is_leaf], 1))

    def draw():
        return random.integers(1, ITEMS - 1, (1024, 200))

    def theirs(nodes):
        return paddle._C_ops.tdm_child(nodes, table, 2, paddle.int32)

    nodes = draw()
    found, (children, leaves) = kernels.children(tree, nodes), theirs(paddle.to_tensor(nodes))
    require_same(found.nodes, children)
    require_same(found.is_leaf, leaves)
    peers = {"Paddle": Fresh(theirs, lambda: paddle.to_tensor(draw()))}
    ours = Fresh(partial(kernels.children, tree), draw)
    return compare("children, 1,024 x 200 nodes", ours, peers, at_least=3)

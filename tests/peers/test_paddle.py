"""`sample` beside Paddle's own `tdm_sampler`, wherever chance leaves the output determined."""

from itertools import pairwise

import numpy as np
import pytest

from jagtree.core.tree import Tree
from jagtree.kernels import sample
from tests.kernels.sample_tables import paddle_demo

paddle = pytest.importorskip("paddle", reason="needs paddlepaddle, which only the peers have")

PADDLE_DTYPES = {"int32": 2, "int64": 3}


def both(counts, positive, dtype):
    """Nodes, labels and mask for every item of the demo tree: Paddle's, then ours."""
    tables = paddle_demo()
    items = np.array(list(tables.paths), dtype)[:, None]
    travel, layer = np.array(tables.travel, dtype), np.concatenate(tables.layers).astype(dtype)
    tensors = [paddle.to_tensor(array) for array in (items, travel, layer[:, None])]
    # Paddle's public wrapper does not work in dynamic mode.
    theirs = paddle._C_ops.tdm_sampler(
        *tensors, positive, counts, tables.offsets, 7, PADDLE_DTYPES[dtype]
    )
    ours = sample(Tree.from_tables(travel, layer, tables.offsets), items, counts, positive, dtype)
    return [tensor.numpy() for tensor in theirs], ours


@pytest.mark.parametrize("dtype", PADDLE_DTYPES)
def test_no_negatives(dtype):
    (nodes, labels, mask), ours = both([0, 0, 0, 0], True, dtype)
    np.testing.assert_array_equal(ours.nodes, nodes, strict=True)
    np.testing.assert_array_equal(ours.labels, labels, strict=True)
    np.testing.assert_array_equal(ours.mask, mask)


@pytest.mark.parametrize("positive", [True, False])
def test_all_negatives_as_sets(positive):
    counts = [1, 3, 6, 11]
    (nodes, labels, mask), ours = both(counts, positive, "int64")
    np.testing.assert_array_equal(ours.labels, labels)
    np.testing.assert_array_equal(ours.mask, mask)
    np.testing.assert_array_equal(ours.nodes * ours.labels, nodes * labels)
    for start, stop in pairwise(np.cumsum([0, *np.add(counts, positive)])):
        np.testing.assert_array_equal(*(np.sort(a[:, start:stop]) for a in (ours.nodes, nodes)))


def test_labels_and_mask_of_any_counts():
    (_, labels, mask), ours = both([1, 0, 2, 5], True, "int64")
    np.testing.assert_array_equal(ours.labels, labels)
    np.testing.assert_array_equal(ours.mask, mask)

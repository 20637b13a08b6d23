"""Tree calls on ids that are on the back end's device, where a GPU looks them up itself."""

import re

import numpy as np
import pytest
import torch

from jagtree import kernels
from jagtree.core.dtypes import INTEGERS
from jagtree.core.errors import InvalidArgumentError, UnknownIdError
from jagtree.kernels import Ragged
from jagtree.kernels.devices import triton_device
from jagtree.trees import Tree
from tests.kernels.sample_tables import assert_layout, layered_tree, random_tables
from tests.kernels.test_tree_calls import NUMBERINGS, Plain, padded


@pytest.fixture
def tensor(backend):
    device = triton_device() if backend == "triton" else "cpu"
    return lambda ids, dtype="int64": torch.from_numpy(np.array(ids, dtype)).to(device)


def with_strangers(ids):
    """The ids, their neighbours, those that equal them in 32 bits, and the extremes."""
    near = {each + step for each in ids for step in (-1, 0, 1, 2**32)} | {-(2**63), 2**63 - 1}
    return sorted(each for each in near if -(2**63) <= each < 2**63)


@pytest.mark.parametrize("item_ids", ["rows", "64-bit"])
@pytest.mark.parametrize("step", [None, 3])
@pytest.mark.parametrize(("seed", "positive"), [(0, True), (5, False)])
def test_a_sample_is_that_of_host_items(tensor, item_ids, step, seed, positive):
    tables = random_tables(seed, "shuffled", item_ids)
    tree, items = tables.tree(), with_strangers(tables.paths)
    counts, options = [len(layer) - 1 for layer in tables.layers], {"seed": 1, "step": step}
    batch = kernels.sample(tree, tensor(items), counts, positive, unknown="mask", **options)
    assert_layout(batch, tables, items, counts, positive)
    with kernels.backend("auto"):
        expected = kernels.sample(tree, items, counts, positive, unknown="mask", **options)
    assert batch.nodes.tolist() == expected.nodes.tolist()


def test_labels_and_mask_of_many_negatives_on_one_layer(tensor):
    tree, items = layered_tree(3, 700), tensor([5, -1])
    batch = kernels.sample(tree, items, 600, dtype="int32", step=0, layers=[1], unknown="mask")
    assert (batch.labels.dtype, batch.mask.dtype) == (torch.int32, torch.bool)
    assert batch.labels.tolist() == [[1] + [0] * 600, [0] * 601]
    assert batch.mask.tolist() == [[True] * 601, [False] * 601]


@pytest.mark.parametrize("numbering", NUMBERINGS)
def test_ancestors_are_the_paths(tensor, numbering):
    plain = Plain(numbering)
    items = with_strangers(plain.leaf)
    found = kernels.ancestors(plain.tree, Ragged(tensor(items), [0, 0, len(items)]), unknown="mask")
    paths = [plain.path(plain.leaf.get(item, plain.root)) for item in items]
    assert found.nodes.to_lists() == [[], [padded(path, 4, 0) for path in paths]]
    assert found.mask.to_lists() == [[], [padded([True] * len(path), 4, False) for path in paths]]


@pytest.mark.parametrize("numbering", NUMBERINGS)
@pytest.mark.parametrize("strings", [False, True])
def test_children_of_nodes_and_strangers(tensor, numbering, strings):
    plain = Plain(numbering, strings)
    nodes = with_strangers(plain.ids)
    found = kernels.children(plain.tree, tensor(nodes), unknown="mask")
    rows = [plain.children(node) for node in nodes]

    def table(entry, fill):
        return [padded(list(map(entry, row)), 7, fill) for row in rows]

    assert found.nodes.tolist() == table(int, 0)
    assert found.mask.tolist() == table(lambda _: True, False)
    assert found.is_leaf.tolist() == table(plain.item.__contains__, False)
    assert found.items.tolist() == table(lambda n: plain.item.get(n, plain.blank), plain.blank)


def test_children_keep_the_shape_of_the_nodes(tensor):
    tree = layered_tree(300)
    found = kernels.children(tree, tensor(0), dtype="int32")
    assert (found.nodes.dtype, found.nodes.tolist()) == (torch.int32, list(range(1, 301)))
    assert kernels.children(tree, tensor([[0, 1]] * 3).T).mask.sum(2).tolist() == [
        [300] * 3,
        [0] * 3,
    ]
    assert kernels.children(tree, tensor([7])).items.shape == (1, 0)
    assert kernels.children(tree, tensor([-7]), unknown="mask").items.shape == (1, 0)
    assert kernels.children(tree, tensor([[], []])).items.shape == (2, 0, 0)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_ids_of_any_integer_type_in_a_strided_column(tensor, dtype):
    tree, highest = layered_tree(2, 300), min(np.iinfo(dtype).max, 299)
    ids = tensor([[highest, 0], [1, 0]], dtype)[:, :1]
    assert kernels.ancestors(tree, ids, layers=[1]).nodes.tolist() == [[highest + 3], [4]]
    assert kernels.children(tree, ids).mask.sum(2).tolist() == [[0], [150]]


def test_no_items_and_no_columns(tensor):
    tree = layered_tree(2, 4)
    assert kernels.sample(tree, tensor([]), 1, step=0).labels.shape == (0, 4)
    assert kernels.ancestors(tree, tensor([])).mask.shape == (0, 2)
    assert kernels.sample(tree, tensor([1]), 0, False, step=0).mask.shape == (1, 0)
    with pytest.raises(UnknownIdError):
        kernels.sample(tree, tensor([4]), 0, False, step=0)


@pytest.mark.parametrize(
    "call",
    [lambda tree, ids: kernels.sample(tree, ids, 1, step=0), kernels.ancestors, kernels.children],
    ids=["sample", "ancestors", "children"],
)
@pytest.mark.parametrize(
    ("ids", "dtype", "items"),
    [
        ([[0], [9], [8]], "int64", [-1, 0]),
        ([0, 2**64 - 1], "uint64", [-1, 0]),
        ([[0, 9]], "int32", [-1, 0]),
        ([0.0], "float32", [-1, 0]),
        ([True], "bool", [-1, 0]),
        ([9], "int64", ["a", "b"]),
    ],
)
def test_errors_are_those_of_host_ids(tensor, call, ids, dtype, items):
    tree = Tree.from_parents([-1, 0, 1], [-1, 0, 0], items, [1, 2])
    with pytest.raises((InvalidArgumentError, UnknownIdError)) as expected:
        call(tree, np.array(ids, dtype))
    with pytest.raises(expected.type, match=re.escape(str(expected.value))):
        call(tree, tensor(ids, dtype))

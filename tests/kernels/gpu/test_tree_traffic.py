"""What tree calls ask of a GPU: launches, uploads and waits, streams, and CUDA graphs."""

import gc
import weakref
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import torch

from jagtree import kernels
from jagtree.core.errors import DeviceError
from jagtree.core.tdm.sampling import Draw, Sample, columns_for
from jagtree.core.tree import Tree
from jagtree.kernels.context import Context
from jagtree.kernels.gpu import resident
from jagtree.kernels.tdm.sampler import draw
from jagtree.kernels.warmup import warm_tree
from tests import emulator
from tests.kernels.sample_tables import layered_tree
from tests.kernels.test_tree_calls import Plain

pytestmark = pytest.mark.emulated

GPU = torch.device("cuda", 0)
sample = partial(kernels.sample, negatives=2, seed=1)
masked_ancestors = partial(kernels.ancestors, unknown="mask")
on_either_default_device = pytest.mark.parametrize(
    "default_device", [nullcontext(), GPU], ids=["cpu", "cuda"]
)

# Each with its launches, uploads and waits, once warm.
CALLS = {
    "sample, masked": (partial(sample, step=0, unknown="mask"), (2, 0, 0)),
    "sample, checked": (partial(sample, step=0), (2, 0, 1)),
    "sample, default step": (sample, (2, 1, 1)),
    "sample, siblings": (partial(sample, step=0, distribution="siblings"), (0, 3, 1)),
    "sample, weight": (partial(sample, step=0, distribution="weight"), (0, 5, 1)),
    "ancestors, masked": (masked_ancestors, (2, 0, 0)),
    "ancestors, checked": (kernels.ancestors, (2, 0, 1)),
    "children, masked": (partial(kernels.children, unknown="mask"), (2, 0, 1)),
    "children, checked": (kernels.children, (2, 0, 1)),
}
IDS = [0, 3, 6, 9]  # both items and nodes of `Plain()`


def counts(traffic):
    return len(traffic.launches), len(traffic.uploads), len(traffic.waits)


def tensors(result):
    return {name: each for name, each in vars(result).items() if isinstance(each, torch.Tensor)}


def lists(result):
    return {name: each.tolist() for name, each in tensors(result).items()}


@pytest.mark.parametrize("name", CALLS)
@on_either_default_device
def test_a_warm_call(name, default_device):
    (call, expected), tree, ids = CALLS[name], Plain().tree, torch.tensor(IDS)
    on_gpu = ids.to("cuda:1")
    with default_device:
        call(tree, on_gpu)
        with emulator.traffic() as traffic:
            found = call(tree, on_gpu)
        assert lists(found) == lists(call(tree, ids))
    assert counts(traffic) == expected
    assert {each.device for each in tensors(found).values()} == {on_gpu.device}


@pytest.mark.parametrize(("spacing", "searched"), [(1, []), (2, [8 * 50])])
def test_only_the_tables_that_a_call_reads_go_up(spacing, searched):
    tree = Tree.from_parents(range(51), [-1] + [0] * 50, np.arange(50) * spacing, range(1, 51))
    ids = torch.tensor([0], device=GPU)
    with emulator.traffic() as served:
        warm_tree(Context(GPU, triton=GPU), tree)
    assert len(served.waits) == 3  # node ids, parents and layer offsets
    with emulator.traffic() as sampled:
        sample(tree, ids, negatives=1, step=0)
    assert sampled.uploads == [*searched, 4 * 50]
    with emulator.traffic() as expanded:
        kernels.children(tree, ids)
    assert sum(expanded.uploads) + sum(searched) == (8 + 4) * 51 + 8 * 50


def test_host_items_go_up_without_a_wait():
    tree, context = layered_tree(4, 50), Context(GPU, triton=GPU)
    call = Sample(np.arange(9), columns_for(tree.layer_sizes, 3), Draw(0, 0, (0,)))
    warm_tree(context, tree)
    for uploads in (2, 1):  # the first time, also the table of these columns
        with emulator.traffic() as traffic:
            draw(context, tree, call, "int32")
        assert counts(traffic) == (2, uploads, 0)


def test_new_layers_and_new_streams_never_wait():
    tree, ids = Plain().tree, torch.tensor(IDS, device=GPU)
    masked_ancestors(tree, ids)
    for stream in (torch.cuda.Stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream), emulator.traffic() as traffic:
            masked_ancestors(tree, ids, layers=[0, 2])
        assert counts(traffic) == (2, 1, 0)
    kept = weakref.ref(resident.resident(tree, "parents", GPU))
    del tree  # while both streams may still read it, which the emulator would report
    gc.collect()
    assert kept() is None
    torch.cuda.synchronize()  # before `ids` is freed


def test_captured_ancestors_follow_their_items():
    tree, ids, graph = Plain().tree, torch.tensor(IDS, device=GPU), torch.cuda.CUDAGraph()
    masked_ancestors(tree, ids)
    with torch.cuda.graph(graph):
        found = masked_ancestors(tree, ids)
    ids.copy_(others := torch.tensor([12, 1, -6, 0]))
    graph.replay()
    assert lists(found) == lists(masked_ancestors(tree, others))


def test_only_a_captured_block_table_lives_as_long_as_the_tree(monkeypatch):
    monkeypatch.setattr(resident, "_MOST_BLOCK_TABLES", 2)
    tree = Plain().tree

    def table(layer):
        columns = columns_for(tree.layer_sizes, 0, True, layer)
        return weakref.ref(resident.resident_blocks(tree, columns, GPU))

    captured, other = table(0), table(1)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        assert table(0)() is captured()
    table(2)
    assert (captured() is None, other() is None) == (False, True)
    tree = None
    gc.collect()
    assert captured() is None


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (partial(sample, step=0, unknown="mask"), "same negatives"),
        (partial(sample, distribution="siblings"), "same negatives"),
        (kernels.ancestors, "waits to check the items"),
        (partial(masked_ancestors, layers=[1]), "first call with these layers"),
        (lambda _, ids: masked_ancestors(Plain().tree, ids), "first such call on a tree"),
        (partial(kernels.children, unknown="mask"), "waits for the width"),
    ],
)
def test_what_cannot_be_captured_says_why(call, cause):
    tree, ids = Plain().tree, torch.tensor(IDS, device=GPU)
    masked_ancestors(tree, ids)
    refused = pytest.raises(DeviceError, match=f"{cause}.* cannot be captured in a CUDA graph")
    with torch.cuda.graph(torch.cuda.CUDAGraph()), refused:
        call(tree, ids)


@pytest.mark.parametrize(
    "call",
    [
        sample,
        kernels.ancestors,
        kernels.children,
        lambda tree, ids: kernels.attributes(tree, ids, ["count", "colour"]),
        lambda tree, ids: kernels.search(tree, lambda _, nodes: nodes / 2, ids, 2, 3),
    ],
    ids=["sample", "ancestors", "children", "attributes", "search"],
)
@on_either_default_device
def test_a_pinned_result_goes_up_without_a_wait(call, default_device):
    tree, ids = Plain().tree, torch.tensor(IDS)
    with default_device:
        pinned = call(tree, ids).pin_memory()
        with emulator.traffic() as traffic:
            moved = pinned.to(GPU, non_blocking=True)
    before, after = (each if isinstance(each, dict) else tensors(each) for each in (pinned, moved))
    assert counts(traffic) == (0, len(before), 0)
    assert (type(moved), moved.version) == (type(pinned), tree.version)
    for name, tensor in before.items():
        assert tensor.is_pinned()
        assert (after[name].device, after[name].tolist()) == (GPU, tensor.tolist())

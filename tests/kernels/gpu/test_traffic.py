"""What ops ask of a GPU: launches, uploads and waits; and CUDA graphs, which allow neither."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from jagtree import kernels
from jagtree.core.errors import DeviceError
from jagtree.kernels import Pipeline, Ragged, RaggedBatch
from tests import emulator
from tests.kernels import hstu
from tests.plain import plain

pytestmark = pytest.mark.emulated

NAMES = [str(number) for number in range(100)]
KEEPS = {name: 1 + int(name) % 3 for name in NAMES}


def data(device, lengths=(3, 0, 4, 1)):
    """The same inputs on any device. They have 8 items, whatever the lengths."""
    offsets, dice = torch.tensor([0, *lengths]).cumsum(0), torch.Generator().manual_seed(0)
    tensors = {
        "ids": torch.tensor([1, 0, 1, 2, 2, 3, 0, 4]),
        "floats": torch.randint(9, (8, 4), generator=dice).float(),
        "dense": torch.randint(9, (4, 5, 4), generator=dice).float(),
        "offsets": offsets,
        "lengths": offsets.diff(),
        "wide": torch.tensor([0, *lengths * 100]).cumsum(0),
        "sides": torch.tensor([True, False, False, True]),
    }
    d = SimpleNamespace(**{name: each.to(device) for name, each in tensors.items()})
    d.x, d.v = Ragged(d.ids, d.offsets), Ragged(d.floats, d.offsets)
    d.batch = RaggedBatch(NAMES, d.ids.repeat(100), d.wide)
    d.many = {name: Ragged(d.ids + int(name), d.offsets) for name in NAMES}
    d.mixed = {"ids": d.x, "floats": d.v}
    d.lists = Ragged(d.ids, [torch.arange(3, device=device) * 2, d.offsets])
    return d


def cut_parts(cut):
    return cut.kept.offsets, cut.kept.lengths, cut.dropped, cut.padded


def pipeline():
    p = Pipeline()
    x = p.input("x")
    p.output("dense", p.cutoff(p.modulo(p.concat(x, x), 3), 2, "left").to_dense())
    return p


# The call, then its Triton launches.
NEVER_WAIT = {
    "Ragged": (lambda d: Ragged(d.ids, d.offsets, max_len=4).offsets, 1),
    "from_lengths": (lambda d: Ragged.from_lengths(d.ids, d.lengths).offsets, 1),
    "offsets and lengths": (lambda d: (d.x.offsets, d.x.lengths), 0),
    "with_values": (lambda d: d.x.with_values(d.floats).offsets, 0),
    "to_dense": (lambda d: kernels.to_dense(d.v, 3, fill=-1, drop="left"), 1),
    "to_dense, sides by row": (lambda d: kernels.to_dense(d.v, 3, 0, d.sides, d.sides), 1),
    "to_dense of lists": (lambda d: kernels.to_dense(d.lists, [2, 3]), 3),
    "to_dense of a batch": (lambda d: kernels.to_dense(d.batch, 3), 1),
    "to_dense of a batch, widths by name": (lambda d: kernels.to_dense(d.batch, KEEPS), 1),
    "to_dense of a mapping": (lambda d: kernels.to_dense(d.many, 3), 1),
    "unpad": (lambda d: kernels.unpad(d.dense, d.v, "left"), 2),
    "concat": (lambda d: kernels.concat(d.v, d.v), 1),
    "concat with a prefix": (lambda d: kernels.concat(d.v, d.dense, 2), 2),
    "concat of lists": (lambda d: kernels.concat(d.lists, d.lists), 3),
    "split": (lambda d: kernels.split(kernels.concat(d.v, d.v), d.v), 3),
    "split by a length": (lambda d: kernels.split(kernels.concat(d.v, d.dense), right=5), 3),
    "bmm_add": (lambda d: kernels.bmm_add(d.v, d.dense[:, :4], d.dense[:, 4]), 1),
    "tile": (lambda d: kernels.tile(d.x, d.floats, 3), 2),
    "tile of a batch": (lambda d: kernels.tile(d.batch, d.floats, KEEPS), 3),
    "modulo": (lambda d: kernels.modulo(d.x, 2), 1),
    "cutoff into to_dense": (lambda d: kernels.cutoff(d.v, 2, "left").to_dense(), 3),
    "to_dense of kept": (lambda d: kernels.to_dense(kernels.cutoff(d.v, 2).kept), 3),
    "tile of kept": (lambda d: kernels.tile(kernels.cutoff(d.x, 2).kept, d.floats, 2), 5),
    "the parts of a cut": (lambda d: cut_parts(kernels.cutoff(d.x, 2)), 2),
    "the parts of 100 cuts": (lambda d: [*map(cut_parts, kernels.cutoff(d.many, 2).values())], 2),
    "100 cuts into to_dense": (lambda d: kernels.cutoff(d.batch, KEEPS).to_dense(), 3),
    "a pipeline": (lambda d: kernels.run(pipeline(), {"x": d.x}), 4),
}
WAIT_ONCE = {
    "kept values": lambda d: kernels.cutoff(d.x, 2).kept,
    "100 features' kept values": lambda d: dict(kernels.cutoff(d.many, KEEPS).kept),
    "keep by row": lambda d: kernels.cutoff(d.x, d.lengths // 2).to_dense(),
    "to_dense to the longest": lambda d: kernels.to_dense(d.lists),
    "100 features to the longest": lambda d: kernels.to_dense(d.batch),
    "unpad by bare offsets": lambda d: kernels.unpad(d.dense, d.offsets),
    "from_dense": lambda d: kernels.from_dense(d.dense),
    "to_sparse": lambda d: kernels.to_sparse(d.lists),
    "cross": lambda d: kernels.cross(d.x, d.x),
    "cross by rows": lambda d: kernels.cross(d.x, d.x, rows=d.lengths % 4),
    "topk_index": lambda d: kernels.topk_index(
        d.offsets, d.lengths // 2, d.lengths * 0, d.ids.view(4, 2), drop="left"
    ),
}


def finished(result):
    """Reads every `values`, which is where a size that is not known yet is waited for."""
    for each in torch.utils._pytree.tree_leaves(result):
        assert not isinstance(each, np.ndarray)
    return result


def as_plain(result):
    return [*map(plain, result)] if isinstance(result, list) else plain(result)


@pytest.mark.parametrize("default", [nullcontext(), torch.device("cuda")], ids=["cpu", "cuda"])
@pytest.mark.parametrize("name", NEVER_WAIT)
def test_it_neither_waits_nor_uploads(name, default):
    (call, launches), on_cpu, on_gpu = NEVER_WAIT[name], data("cpu"), data("cuda:1")
    with default:
        with emulator.traffic() as traffic:
            found = finished(call(on_gpu))
        assert as_plain(found) == as_plain(call(on_cpu))
    assert (traffic.waits, traffic.uploads, len(traffic.launches)) == ([], [], launches)


@pytest.mark.parametrize("name", WAIT_ONCE)
def test_it_waits_once(name):
    on_gpu = data("cuda")
    with emulator.traffic() as traffic:
        found = finished(WAIT_ONCE[name](on_gpu))
    assert (len(traffic.waits), traffic.uploads) == (1, []), traffic.waits
    assert plain(found) == plain(WAIT_ONCE[name](data("cpu")))


def test_a_cutoff_does_no_work_on_the_host_for_each_row():
    def traffic_of(rows):
        batch = RaggedBatch(NAMES, torch.arange(100 * rows), torch.arange(100 * rows + 1)).to(
            "cuda"
        )
        with emulator.traffic() as traffic:
            finished(kernels.cutoff(batch, KEEPS).kept)
        return traffic.launches, traffic.torch_ops, traffic.uploads, traffic.downloads

    assert traffic_of(2) == traffic_of(50)


def test_host_offsets_go_up_once_and_without_a_wait():
    values = torch.arange(4, device="cuda")
    with emulator.traffic() as traffic:
        x = Ragged(values, [0, 3, 4])
        dense = kernels.to_dense(x), kernels.to_dense(x, pad="left")
    assert (traffic.waits, traffic.uploads) == ([], [3 * 8])
    assert dense[1].tolist() == [[0, 1, 2], [0, 0, 3]]


@pytest.mark.parametrize("deterministic", [False, True])
def test_gradients_neither_wait_nor_upload(deterministic):
    def gradients(d):
        floats, dense = d.floats.requires_grad_(), d.dense.requires_grad_()
        cut = kernels.cutoff(d.x.with_values(floats), 2)
        outputs = cut.to_dense(), kernels.tile(d.x, floats, 3), kernels.unpad(dense, d.x).values
        return torch.autograd.grad(sum(each.square().sum() for each in outputs), (floats, dense))

    on_gpu = data("cuda")
    torch.use_deterministic_algorithms(deterministic)
    try:
        with emulator.traffic() as traffic:
            found = gradients(on_gpu)
    finally:
        torch.use_deterministic_algorithms(False)
    assert (traffic.waits, traffic.uploads) == ([], [])
    assert ("_scatter_add_rows" in traffic.launches) != deterministic  # its atomics have no order
    assert plain(found) == plain(gradients(data("cpu")))


def test_the_gradient_of_cross_stays_on_the_device():
    def gradient(d):
        weights = d.floats[:, 0].clone().requires_grad_()
        x = d.x.with_values(d.ids, weights)
        return torch.autograd.grad(kernels.cross(x, x).weights.square().sum(), weights)

    on_gpu = data("cuda")
    with emulator.traffic() as traffic:
        found = gradient(on_gpu)
    assert (len(traffic.waits), traffic.uploads, traffic.downloads) == (1, [], [16])
    assert plain(found) == plain(gradient(data("cpu")))


def on_the_host(tensors):
    return [each.cpu() for each in tensors]


def test_a_training_step():
    block, given = hstu.Block().cuda(), hstu.inputs(*hstu.BATCHES[0], "cuda")
    with emulator.traffic() as traffic:
        found = hstu.step(block, given, block.parameters())
    assert (traffic.waits, traffic.uploads) == ([], [])
    forward = ["_check_offsets"] * 3 + ["_move_halves", "_row_products"]
    forward += ["_check_offsets", "_move_halves", "_copy_rows"]
    backward = ["_copy_rows", "_move_halves", "_row_products", "_outer_sums", "_move_halves"]
    assert traffic.launches == forward + backward
    torch.testing.assert_close(on_the_host(found), hstu.expected(*hstu.BATCHES[0]))


def test_an_exported_block_never_waits():
    given = hstu.inputs(*hstu.BATCHES[0], "cuda")
    shapes = [{0: torch.export.Dim.DYNAMIC}] * len(given)
    module = torch.export.export(hstu.Block().cuda(), given, dynamic_shapes=shapes).module()
    given = hstu.inputs(*hstu.BATCHES[1], "cuda")
    with emulator.traffic() as traffic:
        found = hstu.step(module, given, module.parameters())
    assert (traffic.waits, traffic.uploads) == ([], [])
    torch.testing.assert_close(on_the_host(found), hstu.expected(*hstu.BATCHES[1]))


def test_a_compiled_block_never_waits():
    torch.compiler.reset()
    compiled = torch.compile(hstu.Block().cuda(), fullgraph=True, backend="aot_eager")
    given = hstu.inputs(*hstu.BATCHES[0], "cuda")
    with torch.no_grad():
        compiled(*given)
        with emulator.traffic() as traffic:
            found = compiled(*given)
    torch.compiler.reset()
    assert (traffic.waits, traffic.uploads) == ([], [])
    torch.testing.assert_close(on_the_host(found), hstu.expected(*hstu.BATCHES[0])[:2])


def test_a_captured_training_step_follows_new_offsets():
    before, after = ([3, 0, 5], [2, 1, 3]), ([1, 6, 1], [4, 1, 1])
    block, given = hstu.Block().cuda(), hstu.inputs(*before, "cuda")
    found = hstu.replayed_step(block, given, hstu.inputs(*after))
    torch.testing.assert_close(on_the_host(found), hstu.expected(*after))


def test_captured_cutoffs_follow_new_offsets():
    def call(d):
        cuts = kernels.cutoff(RaggedBatch(NAMES, d.ids.repeat(100), d.wide), KEEPS, "left")
        return cuts.to_dense(-1), cuts.dropped

    static, new = data("cuda"), data("cpu", (0, 6, 1, 1))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found = call(static)
    static.wide.copy_(new.wide)
    graph.replay()
    assert plain(found) == plain(call(new))


UNCAPTURABLE = WAIT_ONCE | {
    "host offsets": lambda d: Ragged(d.ids, [0, 8]),
    "a host table": lambda d: kernels.tile(d.x, np.ones(5), 2),
    "keep as a list": lambda d: kernels.cutoff(d.x, [1, 2, 3, 4]),
    "bounds": lambda d: kernels.bucketize(d.x, [1, 2]),
    "to_lists": lambda d: d.x.to_lists(),
}


@pytest.mark.parametrize("name", UNCAPTURABLE)
def test_what_cannot_be_captured_refuses(name):
    on_gpu, refused = data("cuda"), pytest.raises(DeviceError, match="captured in a CUDA graph")
    with torch.cuda.graph(torch.cuda.CUDAGraph()), refused:
        finished(UNCAPTURABLE[name](on_gpu))


RESULTS = {
    "Ragged": lambda d: d.x.with_values(d.ids, d.floats[:, 0].clone()),
    "RaggedBatch": lambda d: d.batch,
    "Cut": lambda d: kernels.cutoff(d.x, d.lengths // 2),
    "CutBatch": lambda d: kernels.cutoff(d.mixed, 2),
    "dense features": lambda d: kernels.to_dense(d.batch, 2),
    "Halves": lambda d: kernels.split(d.x, left=0),
    "Sparse": lambda d: kernels.to_sparse(d.x),
}


@pytest.mark.parametrize("name", RESULTS)
def test_a_pinned_result_goes_up_without_a_wait(name):
    result = RESULTS[name](data("cpu"))
    pinned = result.pin_memory()
    with emulator.traffic() as traffic:
        moved = pinned.to("cuda:1", non_blocking=True)
    assert (traffic.waits, type(moved)) == ([], type(result))
    leaves = [each for each in torch.utils._pytree.tree_leaves(moved) if torch.is_tensor(each)]
    assert {str(each.device) for each in leaves} == {"cuda:1"}
    assert plain(moved) == plain(result) == plain(moved.to("cpu"))


def test_a_batch_made_on_a_side_stream_can_be_handed_over():
    batch, main, side = data("cpu").batch, torch.cuda.current_stream(), torch.cuda.Stream()
    with torch.cuda.stream(side):
        moved = batch.pin_memory().to("cuda", non_blocking=True)
    main.wait_stream(side)
    moved.record_stream(main)  # without which freeing it is a hazard
    dense = kernels.to_dense(moved, 2)
    del moved
    assert plain(dense) == plain(kernels.to_dense(batch, 2))

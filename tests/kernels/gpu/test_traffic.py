"""How often each op launches, uploads, and makes the host wait.

CPU tensors stand in for CUDA tensors, so every crossing between NumPy and torch is one that would
cross the bus. Kernels are counted, and not run.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
import torch
import triton
from torch.overrides import TorchFunctionMode

from jagtree.core import ops
from jagtree.core.arrays import Chunks, to_host
from jagtree.core.pipeline import Pipeline
from jagtree.core.ragged import Ragged
from jagtree.core.tdm.sampling import Draw, Sample, columns_for
from jagtree.core.wire import graphs
from jagtree.core.wire.incoming import receive
from jagtree.core.wire.reader import Reader
from jagtree.core.wire.writer import Writer
from jagtree.kernels.compiler.plan import Plan
from jagtree.kernels.context import Context
from jagtree.kernels.executor import execute
from jagtree.kernels.gpu.outbox import Outbox
from jagtree.kernels.gpu.sample import resident
from jagtree.kernels.gpu.transfer import download_together, upload
from jagtree.kernels.tdm.sampler import Sampler
from jagtree.kernels.warmup import warm_tree
from jagtree.v1.service_pb2 import RunRequest, RunResponse
from tests.kernels.gpu.calls import as_served
from tests.kernels.sample_tables import layered_tree
from tests.plain import plain

CPU = torch.device("cpu")
CONTEXT = Context(CPU, triton=CPU)
WAITING = {
    "item",
    "tolist",
    "nonzero",
    "masked_select",
    "unique",
    "__bool__",
    "__int__",
    "__index__",
}


class Traffic(NamedTuple):
    launches: int
    uploads: int
    waits: int


class Spy(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.launches = self.uploads = self.waits = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        self.waits += name == "numpy" or name in WAITING
        if name in ("to", "copy_") and kwargs.get("non_blocking"):
            self.uploads += 1
            self.waits -= 1  # the last `numpy` only filled the staging buffer
        return function(*args, **kwargs)


@pytest.fixture
def traffic(monkeypatch):
    def measure(call):
        spy, from_numpy = Spy(), torch.from_numpy

        def run(kernel, out, *args, **constants):
            spy.launches += 1
            out.fill_(1)

        def blocking_upload(array):
            spy.waits += 1
            return from_numpy(array)

        with monkeypatch.context() as patch, spy:
            patch.setattr(triton.JITFunction, "run", run)
            patch.setattr(torch, "from_numpy", blocking_upload)
            call()
        return Traffic(spy.launches, spy.uploads, spy.waits)

    return measure


def rows(*item, length=3, **options):
    values = torch.ones(4 * length, *item, **options) if item else torch.arange(4 * length) % 2
    return Ragged(values, np.arange(5) * length)


OPS = {
    "cutoff": (ops.Cutoff(rows(), 2), Traffic(1, 1, 0)),
    "100 features": (ops.Cutoff({str(n): rows() for n in range(100)}, 2), Traffic(1, 1, 0)),
    "to_dense": (ops.ToDense(rows(8), 5), Traffic(1, 1, 0)),
    "unpad": (ops.Unpad(torch.ones(4, 3), rows()), Traffic(1, 1, 0)),
    "concat": (ops.Concat(rows(8), rows(8)), Traffic(1, 1, 0)),
    "split": (ops.Split(rows(8), left=1), Traffic(2, 2, 0)),
    "bmm_add": (ops.BmmAdd(rows(8), torch.ones(4, 8, 2), torch.ones(4, 2)), Traffic(1, 1, 0)),
    "modulo": (ops.Modulo(rows(), 7), Traffic(1, 0, 0)),
    "bucketize": (ops.Bucketize(rows(), [0, 1]), Traffic(1, 1, 0)),
    # These must count first, or check their indices.
    "from_dense": (ops.FromDense(torch.ones(4, 3)), Traffic(2, 1, 1)),
    "tile": (ops.Tile(rows(), torch.ones(2, 8), 2), Traffic(2, 1, 1)),
    "cross": (ops.Cross(rows(), rows()), Traffic(3, 2, 1)),
    "cross of long rows": (ops.Cross(rows(length=500), rows()), Traffic(1, 2, 1)),
}


@pytest.mark.parametrize("name", OPS)
def test_ops(traffic, name):
    op, expected = OPS[name]
    assert traffic(lambda: execute(op, CONTEXT)) == expected


def test_many_host_features_are_one_upload_beside_the_plan(traffic):
    op = ops.Cutoff({str(n): rows().numpy() for n in range(100)}, 2)
    assert traffic(lambda: execute(op, CONTEXT)) == Traffic(1, 2, 0)


def weighted(dtype="int64"):
    return Ragged(np.arange(12).astype(dtype) % 2, np.arange(5) * 3, np.ones(12, np.float16))


SERVED = {
    "cutoff with weights": ops.Cutoff(weighted(), 2),
    "features of two types": ops.ToDense({"a": weighted(), "b": weighted("int8")}, 2),
    "concat that widens": ops.Concat(weighted(), rows()),
    "split": ops.Split(weighted(), left=1),
    "tile": ops.Tile(weighted("int32"), torch.ones(2, 8), 2),
    "bmm_add that widens": ops.BmmAdd(rows(8, dtype=torch.half), torch.ones(4, 8, 2)),
    "modulo": ops.Modulo(weighted("int32"), 7),
    "bucketize": ops.Bucketize(weighted("uint64"), [0, 1]),
    "to_sparse": ops.ToSparse(weighted()),
    **{name: OPS[name][0] for name in ("100 features", "to_dense", "unpad")},
}
COUNTING = {
    "from_dense": ops.FromDense(torch.ones(4, 3)),
    "cross": ops.Cross(weighted("int32"), rows()),
    "cross of long rows": ops.Cross(rows(length=500), weighted("int32")),
}


@pytest.mark.parametrize("name", SERVED | COUNTING)
def test_a_server_makes_one_transfer_each_way_and_one_more_to_count(traffic, name):
    op, writer, request = (SERVED | COUNTING)[name], Writer(), RunRequest()
    graphs.write_node(writer, request.node, op)
    request, payload = receive(RunRequest, writer.payload.whole(request))
    op = graphs.read_node(reader := Reader(payload, borrows=True), request.node)

    def work(context):
        result = execute(op, context)
        return result.kept if isinstance(op, ops.Cutoff) else result

    measured = traffic(lambda: as_served(CPU, reader.arrays, work))
    assert (measured.uploads, measured.waits) == ((2, 2) if name in COUNTING else (1, 1))


def test_a_served_pipeline_makes_one_transfer_each_way(traffic):
    p, features = Pipeline(), {name: weighted("int32") for name in "abc"}
    table = p.input("table", dense=True)
    for name in features:
        cut = p.cutoff(x := p.input(name), 2)
        ids = p.modulo(cut.kept, 5)
        p.output(f"{name} dropped", cut.dropped)
        p.output(name, p.to_dense(p.bucketize(p.concat(ids, ids), [1, 2]), 3))
        p.output(f"{name} tiled", p.tile(x, table, 2))
    inputs = features | {"table": np.ones((2, 4))}
    measured = traffic(lambda: as_served(CPU, [], lambda context: Plan(p).run(context, inputs)))
    assert measured.launches > 5
    assert (measured.uploads, measured.waits) == (1, 1)


def test_what_outgrows_its_room_goes_up_next_and_in_order(traffic):
    outbox, order = Outbox(CPU, room=32), []
    arrays, sent = [np.arange(size, dtype=np.int16) + size for size in (3, 9, 40, 1, 0)], []

    def send():
        for array in arrays:
            sent.append(outbox.send([array], array.shape))
            outbox.later(partial(order.append, len(array)))
        outbox.flush()

    assert traffic(send) == Traffic(0, 2, 0)
    assert [each.tolist() for each in sent] == [each.tolist() for each in arrays]
    assert order == [3, 9, 40, 1, 0]


def test_runs_of_a_requests_arrays_are_found_on_the_device():
    values, context = np.arange(12, dtype=np.int32), Context(CPU, triton=CPU)
    with context.one_upload([values], 0):
        whole, run, others = map(context.take, (values, values[3:5], values[::5]))
        assert run.data_ptr() == whole[3:].data_ptr()
        assert [to_host(each).tolist() for each in (run, others)] == [[3, 4], [0, 5, 10]]


def test_every_array_of_a_reply_comes_down_in_one_transfer(traffic):
    results = {
        "flags": torch.tensor([True, False, True]),
        "halves": torch.arange(3).bfloat16(),
        "nothing": torch.empty(0, 4),
        "transposed": torch.arange(6.0).reshape(2, 3).T,
        "rows": Ragged(torch.arange(5000), [0, 5000], torch.ones(5000).double()),
    }
    writer, response = Writer(), RunResponse()
    writer.fetch = download_together

    def write():
        writer.value(response.result, results)
        writer.finish()

    assert traffic(write) == Traffic(0, 0, 1)
    header, payload = receive(RunResponse, writer.payload.whole(response))
    assert plain(Reader(payload, device=CPU).value(header.result)) == plain(results)


def test_nodes_that_come_down_narrow_are_read_wide():
    writer, response = Writer(), RunResponse()
    writer.fetch = download_together
    writer.tensor(response.result.tensor, torch.arange(3, dtype=torch.int32), widened=True)
    writer.finish()
    header, payload = receive(RunResponse, writer.payload.whole(response))
    nodes = Reader(payload).value(header.result)
    assert (payload.size, nodes.dtype, nodes.tolist()) == (12, np.int64, [0, 1, 2])


def test_gradients_never_wait(traffic):
    x, dense = rows(8, requires_grad=True), torch.ones(4, 8, 2, requires_grad=True)

    def step():
        product = execute(ops.BmmAdd(x, dense), CONTEXT)
        execute(ops.ToDense(product, 5), CONTEXT).sum().backward()

    measured = traffic(step)
    assert (measured.launches, measured.waits) == (5, 0)


def test_a_tree_is_sent_once_and_a_sample_never_waits(traffic):
    tree = layered_tree(4, 50)
    call = Sample(np.arange(9), columns_for(tree.layer_sizes, 3), Draw(0, 0, (0,)))
    assert traffic(lambda: warm_tree(CONTEXT, tree)).waits == 3  # its three columns
    assert traffic(lambda: Sampler(CONTEXT, tree, call).nodes(0, 9, "int32")) == Traffic(2, 1, 0)


def test_a_tree_outlasts_a_call_that_was_given_up(traffic):
    tree, context = layered_tree(4, 50), Context(CPU, triton=CPU)
    with context.one_upload([], 0):
        traffic(lambda: warm_tree(context, tree))
    assert resident(tree, CPU).parents.tolist() == tree.parents.tolist()


def test_host_chunks_are_one_upload_of_a_private_copy(traffic):
    parts = [np.arange(6).reshape(3, 2)[::-1], np.broadcast_to(9, (1, 2))]
    sent = []
    assert traffic(lambda: sent.append(upload(Chunks(parts), CPU))) == Traffic(0, 1, 0)
    parts[0][:] = 0
    assert sent[0].tolist() == [[4, 5], [2, 3], [0, 1], [9, 9]]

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
from jagtree.core.arrays import Chunks
from jagtree.core.pipeline import Pipeline
from jagtree.core.ragged import Features, Ragged
from jagtree.core.wire import graphs
from jagtree.core.wire.incoming import receive
from jagtree.core.wire.reader import Reader
from jagtree.core.wire.writer import Writer
from jagtree.kernels.compiler.plan import Plan
from jagtree.kernels.context import Context
from jagtree.kernels.executor import execute
from jagtree.kernels.gpu.transfer import download, upload
from jagtree.v1.service_pb2 import RunRequest, RunResponse
from tests.kernels.gpu.calls import as_served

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


# The op, then the waits: one for each array of the reply that was made on the device.
SERVED = {
    "cutoff with weights": (ops.Cutoff(weighted(), 2), 2),
    "100 features": (ops.ToDense({str(n): rows() for n in range(100)}, 2), 1),
    "features of two types": (ops.ToDense({"a": weighted(), "b": weighted("int8")}, 2), 2),
    "tile": (ops.Tile(weighted("int32"), torch.ones(2, 8), 2), 1),
    "bmm_add that widens": (ops.BmmAdd(rows(8, dtype=torch.half), torch.ones(4, 8, 2)), 1),
    "from_dense, which also counts": (ops.FromDense(torch.ones(4, 3)), 2),
}


@pytest.mark.parametrize("name", SERVED)
def test_a_server_waits_only_to_count_and_to_download(traffic, name):
    (op, waits), writer, request = SERVED[name], Writer(), RunRequest()
    graphs.write_node(writer, request.node, op)
    request, payload = receive(RunRequest, writer.payload.whole(request))
    op = graphs.read_node(Reader(payload, borrows=True), request.node)

    def work(context):
        result = execute(op, context)
        return result.kept if isinstance(op, ops.Cutoff) else result

    assert traffic(lambda: as_served(CPU, work)).waits == waits


def test_a_served_pipeline_keeps_its_values_on_the_device(traffic):
    p, features = Pipeline(), {name: weighted("int32") for name in "abc"}
    for name in features:
        ids = p.modulo(p.cutoff(p.input(name), 2).kept, 5)
        p.output(name, p.to_dense(p.bucketize(p.concat(ids, ids), [1, 2]), 3))
    measured = traffic(lambda: as_served(CPU, partial(Plan(p).run, inputs=Features.of(features))))
    assert measured.launches > 5
    assert measured.waits == 1


def test_nodes_that_come_down_narrow_are_read_wide():
    writer, response = Writer(), RunResponse()
    writer.download = download
    writer.tensor(response.result.tensor, torch.arange(3, dtype=torch.int32), widened=True)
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


def test_host_chunks_are_one_upload_of_a_private_copy(traffic):
    parts = [np.arange(6).reshape(3, 2)[::-1], np.broadcast_to(9, (1, 2))]
    sent = []
    assert traffic(lambda: sent.append(upload(Chunks(parts), CPU))) == Traffic(0, 1, 0)
    parts[0][:] = 0
    assert sent[0].tolist() == [[4, 5], [2, 3], [0, 1], [9, 9]]

"""How often each op launches, uploads, and makes the host wait.

CPU tensors stand in for CUDA tensors, so every crossing between NumPy and torch is one that would
cross the bus. Kernels are counted, and not run.
"""

from typing import NamedTuple

import numpy as np
import pytest
import torch
import triton
from torch.overrides import TorchFunctionMode

from jagtree.core import ops
from jagtree.core.arrays import Chunks
from jagtree.core.ragged import Ragged
from jagtree.core.sampling import Draw, Sample, columns_for
from jagtree.core.wire.incoming import receive
from jagtree.core.wire.reader import Reader
from jagtree.core.wire.writer import Writer
from jagtree.kernels.context import Context
from jagtree.kernels.executor import execute
from jagtree.kernels.gpu.transfer import download_together, upload
from jagtree.kernels.sampling import Sampler
from jagtree.kernels.warmup import warm_tree
from jagtree.v1.service_pb2 import RunResponse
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
        if name == "to" and kwargs.get("non_blocking"):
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


def test_staged_arrays_go_up_once_however_often_they_are_read(traffic):
    x = Ragged(np.arange(12, dtype=np.int32), np.arange(5) * 3, np.ones(12, np.float32))
    context = Context(CPU, triton=CPU)
    assert traffic(lambda: context.stage([x.values, x.weights])) == Traffic(0, 1, 0)
    assert traffic(lambda: execute(ops.Modulo(x[1:3], 5), context)) == Traffic(1, 0, 0)
    assert traffic(lambda: execute(ops.Cutoff(x, 2), context)) == Traffic(2, 2, 0)  # the plans
    assert context.take(x.values[3:5]).tolist() == [3, 4]
    assert context.take(x.values[::5]).tolist() == [0, 5, 10]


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


def test_host_chunks_are_one_upload_of_a_private_copy(traffic):
    parts = [np.arange(6).reshape(3, 2)[::-1], np.broadcast_to(9, (1, 2))]
    sent = []
    assert traffic(lambda: sent.append(upload(Chunks(parts), CPU))) == Traffic(0, 1, 0)
    parts[0][:] = 0
    assert sent[0].tolist() == [[4, 5], [2, 3], [0, 1], [9, 9]]

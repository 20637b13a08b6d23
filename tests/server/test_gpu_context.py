"""What a server's call asks of its GPU, and of pinned memory."""

import numpy as np
import pytest
import torch

from jagtree import kernels
from jagtree.core import ops
from jagtree.core.pipeline import Pipeline
from jagtree.core.ragged import Features, Ragged, RaggedBatch
from jagtree.core.wire.writer import Writer
from jagtree.kernels.budget import Budget
from jagtree.kernels.compiler.plan import Plan
from jagtree.kernels.executor import execute
from jagtree.server.gpu_context import GpuContext
from jagtree.v1.service_pb2 import RunResponse
from tests import emulator
from tests.plain import plain

pytestmark = pytest.mark.emulated

IDS = Ragged(np.arange(12, dtype=np.int32) % 2, np.arange(5) * 3, np.ones(12, np.float16))
VECTORS = IDS.with_values(np.ones((12, 8), np.float32), None)
BATCH = RaggedBatch([*"abcd"], IDS.values, IDS.offsets)


class Counted(Budget):
    pinned = 0

    def reserve_scratch(self, count):
        self.pinned += count


def served(arguments, work):
    """The result and the traffic of one call, up to its written reply."""
    before, budget = torch.cuda.current_stream(), Counted()
    with torch.cuda.stream(before), emulator.traffic() as traffic:
        context, writer = GpuContext(torch.device("cuda", 0), budget), Writer()
        writer.download = context.download
        context.stage(arguments)
        result = work(context)
        writer.value(RunResponse().result, getattr(result, "kept", result))
    torch.cuda.synchronize()
    return result, traffic, budget.pinned


# The op, then its waits: one for each array of the reply that only the GPU has, and for counts.
CALLS = {
    "cutoff, with weights and keep by row": (ops.Cutoff(IDS, [1, 2, 0, 5]), 3),
    "to_dense of a batch": (ops.ToDense(BATCH, 2), 1),
    "to_dense of two types": (ops.ToDense({"a": IDS, "b": VECTORS}, 2), 2),
    "concat": (ops.Concat(VECTORS, VECTORS, 1), 2),
    "tile": (ops.Tile(IDS, np.ones((2, 8)), 2), 1),
    "bmm_add that widens": (ops.BmmAdd(VECTORS, np.ones((4, 8, 2)), np.ones((4, 2))), 1),
    "cross": (ops.Cross(IDS, IDS), 4),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_request_goes_up_in_one_transfer(name):
    op, waits = CALLS[name]
    _, traffic, pinned = served(list(vars(op).values()), lambda context: execute(op, context))
    assert (len(traffic.uploads), len(traffic.waits)) == (1, waits), traffic.waits
    assert pinned >= traffic.uploads[0] + max(traffic.downloads)


def test_a_pipeline_keeps_its_values_and_offsets_on_the_gpu():
    p = Pipeline()
    for name in BATCH:
        p.output(name, p.to_dense(p.modulo(p.cutoff(p.input(name), 2).kept, 5), 3))
    inputs = Features.of(BATCH)
    result, traffic, _ = served(inputs, lambda context: Plan(p).run(context, inputs))
    assert (len(traffic.uploads), len(traffic.waits)) == (1, 2)  # the size of kept, and the reply
    assert plain(result.to_mapping().to("cpu")) == plain(kernels.run(p, BATCH.to("cpu")))

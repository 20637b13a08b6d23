"""Which device runs a call. Results are the same on both, so the faster one does."""

import logging
import math
import time
from collections.abc import Callable
from enum import Enum
from functools import partial

import numpy as np

from jagtree.core import ops
from jagtree.core.arrays import Array, Device
from jagtree.core.errors import DeviceError, InvalidArgumentError, short_repr
from jagtree.core.limits import PIECE_BYTES, format_bytes
from jagtree.core.ragged import Ragged
from jagtree.core.tdm.sampling import Draw, Sample, columns_for
from jagtree.core.tree import Tree
from jagtree.kernels.context import Budget, Context, triton_device
from jagtree.kernels.executor import execute
from jagtree.kernels.tdm.sampler import Sampler
from jagtree.kernels.warmup import warm_tree, warm_up
from jagtree.server.handlers.request import RequestContext

log = logging.getLogger(__name__)

_PROBE_BYTES = [4**power for power in range(7, 14)]  # 16 KiB to 64 MiB


class Work(Enum):
    """Kinds of call, each sized by the bytes that it reads or writes."""

    SAMPLE = "sample"
    CROSS = "cross"
    COPY = "copy"
    PRODUCT = "product"


class Placement:
    def __init__(self, device: str, gpu_threshold: int | None = None) -> None:
        self.gpu = _find_gpu(device)
        self._measure = gpu_threshold is None
        self.thresholds: dict[Work, float] = dict.fromkeys(Work, gpu_threshold or 0)

    @property
    def name(self) -> str:
        if self.gpu is None:
            return "cpu"
        return str(self.gpu) if self.gpu.type == "cuda" else "triton-interpreter"

    def context(
        self, work: Work, size: float, call: RequestContext, budget: Budget | None = None
    ) -> Context:
        """For a call that has been read. On a GPU, it makes one transfer each way."""
        budget = budget or call
        if work is Work.PRODUCT:
            call.permit.expect_slow_work()
        if self.gpu is None or size < self.thresholds[work]:
            return Context(None, budget)
        from jagtree.kernels.gpu import transfer

        transfer.use_own_stream(self.gpu)
        context = Context(self.gpu, budget, self.gpu)
        call.enter(context.one_upload(call.reader.arrays, call.rows))
        call.writer.fetch = transfer.download_together
        return context

    def warm_up(self) -> None:
        for context in self._contexts():
            warm_up(context)
        if self.gpu is not None and self._measure:
            for work in Work:
                threshold = self.thresholds[work] = self._crossover(_PROBES[work])
                where = "never" if threshold == math.inf else f"from {format_bytes(threshold)}"
                log.info("%s calls run on the GPU %s", work.value, where)

    def warm_tree(self, tree: Tree) -> None:
        for context in self._contexts():
            warm_tree(context, tree)

    def _contexts(self) -> list[Context]:
        return [Context()] + ([] if self.gpu is None else [Context(self.gpu, triton=self.gpu)])

    def _crossover(self, probe: "Probe") -> float:
        """The size from which the GPU is faster, its transfers included."""
        cpu, gpu = self._contexts()
        crossover = math.inf
        for size in reversed(_PROBE_BYTES):
            run = probe(size)
            if _best_time(partial(run, gpu)) >= _best_time(partial(run, cpu)):
                break
            crossover = size
        return crossover


def is_one_step(context: Context, reply_bytes: int) -> bool:
    """Else the CPU makes the reply as it is sent, each piece while it is still in the cache."""
    return reply_bytes <= PIECE_BYTES or context.triton is not None


def _find_gpu(device: str) -> Device:
    kind, _, index = device.partition(":")
    if device not in ("auto", "cpu", "cuda") and not (kind == "cuda" and index.isdecimal()):
        raise InvalidArgumentError(
            f"device is {short_repr(device)}; expected auto, cpu, cuda or cuda:N"
        )
    if device == "cpu":
        return None
    try:
        return triton_device("cuda" if device == "auto" else device)
    except DeviceError as error:
        if device != "auto":
            raise
        log.info("device auto chose the CPU: %s", error)
        return None


def _best_time(run: Callable[[], Array]) -> float:
    from jagtree.kernels.gpu.transfer import download

    times = []
    for _ in range(4):
        start = time.perf_counter()
        download(run())
        times.append(time.perf_counter() - start)
    return min(times)


Probe = Callable[[int], Callable[[Context], Array]]


def _rows(rows: int, length: int, *item: int) -> Ragged:
    values = np.ones((rows * length, *item), np.float32) if item else np.arange(rows * length)
    return Ragged(values, np.arange(rows + 1) * length)


def _probe_sample(size: int) -> Callable[[Context], Array]:
    leaves = 4096
    nodes = np.arange(2 * leaves - 1)
    tree = Tree.from_parents(nodes, (nodes - 1) // 2, nodes[:leaves], nodes[-leaves:])
    columns = columns_for(tree.layer_sizes, 30)
    items = np.arange(size // (4 * columns.width)) % leaves
    call = Sample(items, columns, Draw(0, 0, (0,)))
    return lambda context: Sampler(context, tree, call).nodes(0, len(items), "int32")


def _probe_cross(size: int) -> Callable[[Context], Array]:
    op = ops.Cross(_rows(size // 2048, 8), _rows(size // 2048, 32))
    return lambda context: execute(op, context).values


def _probe_copy(size: int) -> Callable[[Context], Array]:
    op = ops.Cutoff(_rows(size // 512, 64), 50)
    return lambda context: execute(op, context).kept.values


def _probe_product(size: int) -> Callable[[Context], Array]:
    rows = max(size // 32768, 1)
    op = ops.BmmAdd(_rows(rows, 64, 64), np.ones((rows, 64, 64), np.float32))
    return lambda context: execute(op, context).values


_PROBES: dict[Work, Probe] = {
    Work.SAMPLE: _probe_sample,
    Work.CROSS: _probe_cross,
    Work.COPY: _probe_copy,
    Work.PRODUCT: _probe_product,
}

"""Which device runs a call. Results are the same on both, so the faster one does."""

import logging
import math
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from jagtree.core.arrays import Array, Device
from jagtree.core.errors import DeviceError, InvalidArgumentError, short_repr
from jagtree.core.limits import format_bytes
from jagtree.core.ops import BmmAdd, Cross, Cutoff, Work
from jagtree.core.ragged import Ragged
from jagtree.core.tdm.sampling import Draw, Sample, columns_for
from jagtree.core.tree import Tree
from jagtree.kernels.budget import UNLIMITED, Budget
from jagtree.kernels.context import Context
from jagtree.kernels.devices import triton_device
from jagtree.kernels.executor import execute
from jagtree.kernels.tdm.sampler import draw
from jagtree.kernels.warmup import warm_tree, warm_up

log = logging.getLogger(__name__)

_PROBE_BYTES = [4**power for power in range(7, 14)]  # 16 KiB to 64 MiB


class Placement:
    def __init__(self, device: str, gpu_threshold: int | None = None) -> None:
        self.gpu, self._needs_gpu = _find_gpu(device), device != "auto"
        self._measure = gpu_threshold is None
        self.thresholds: dict[Work, float] = dict.fromkeys(Work, gpu_threshold or 0)

    @property
    def name(self) -> str:
        if self.gpu is None:
            return "cpu"
        return str(self.gpu) if self.gpu.type == "cuda" else "triton-interpreter"

    def context(self, work: Work | None, size: float, budget: Budget) -> Context:
        """A `work` of None has no GPU kernel."""
        if self.gpu is None or work is None or size < self.thresholds[work]:
            return Context(None, budget)
        from jagtree.server.gpu_context import GpuContext

        return GpuContext(self.gpu, budget)

    def warm_up(self) -> None:
        warm_up(Context())
        try:
            if self.gpu is not None:
                self._warm_gpu()
        except Exception as error:  # Triton and torch raise many kinds
            cause = f"{self.name} failed its warm-up: {type(error).__name__}: {error}"
            if self._needs_gpu:
                raise DeviceError(cause) from error
            log.warning("device auto chose the CPU: %s", cause)
            self.gpu = None

    def _warm_gpu(self) -> None:
        warm_up(self._contexts()[1])
        for work in Work if self._measure else ():
            threshold = self.thresholds[work] = self._crossover(work)
            where = "never" if threshold == math.inf else f"from {format_bytes(threshold)}"
            log.info("%s calls run on the GPU %s", work.value, where)

    def warm_tree(self, tree: Tree) -> None:
        for context in self._contexts():
            warm_tree(context, tree)

    def _contexts(self) -> list[Context]:
        if self.gpu is None:
            return [Context()]
        from jagtree.server.gpu_context import GpuContext

        return [Context(), GpuContext(self.gpu, UNLIMITED)]

    def _crossover(self, work: Work) -> float:
        """The size from which the GPU is faster, its transfers included."""
        cpu, gpu = self._contexts()
        crossover = math.inf
        for size in reversed(_PROBE_BYTES):
            run = _probe(work, size)
            if _best_time(partial(run, gpu)) >= _best_time(partial(run, cpu)):
                break
            crossover = size
        return crossover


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


def _probe(work: Work, size: int) -> Callable[[Context], Array]:
    """A typical call of this kind and size, which gives its largest array."""
    if work is Work.COPY:
        cutoff = Cutoff(_rows(size // 512, 64), 50)
        return lambda context: Cutoff.part_of(execute(cutoff, context), "kept").values
    if work is Work.CROSS:
        cross = Cross(_rows(size // 2048, 8), _rows(size // 2048, 32))
        return lambda context: execute(cross, context).values
    if work is Work.PRODUCT:
        rows = max(size // 32768, 1)
        product = BmmAdd(_rows(rows, 64, 64), np.ones((rows, 64, 64), np.float32))
        return lambda context: execute(product, context).values
    nodes = np.arange(2 * (leaves := 4096) - 1)
    tree = Tree.from_parents(nodes, (nodes - 1) // 2, nodes[:leaves], nodes[-leaves:])
    columns = columns_for(tree.layer_sizes, 30)
    call = Sample(np.arange(size // (4 * columns.width)) % leaves, columns, Draw(0, 0, (0,)))
    return lambda context: draw(context, tree, call, "int32").nodes


def _rows(rows: int, length: int, *item: int) -> Ragged:
    values = np.ones((rows * length, *item), np.float32) if item else np.arange(rows * length)
    return Ragged(values, np.arange(rows + 1) * length)

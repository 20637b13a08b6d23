"""Compiled pipelines, by the hash of their bytes."""

import hashlib
import threading
from collections import OrderedDict
from contextlib import suppress
from typing import NamedTuple

from jagtree.core.errors import UnknownPlanError
from jagtree.core.limits import Limits
from jagtree.core.ops import Graph, Work
from jagtree.core.wire import graphs
from jagtree.kernels.compiler.plan import Plan
from jagtree.server.handlers.meter import Meter

_QUICK_BYTES = 4096  # about a hundred nodes, which compile in a few milliseconds
_BYTES_PER_NODE = 2048  # its Python objects, generously


class Compiled(NamedTuple):
    plan: Plan
    work: Work
    node_bytes: int
    """For the objects that compiling it makes, or running it."""
    size: int


class PlanCache:
    """An LRU cache, bounded in bytes."""

    def __init__(self, limits: Limits, capacity: int) -> None:
        self._limits, self._capacity, self._size = limits, capacity, 0
        self._plans: OrderedDict[bytes, Compiled] = OrderedDict()
        self._lock = threading.Lock()

    def find(self, digest: bytes) -> Compiled:
        with self._lock:
            if (compiled := self._plans.get(digest)) is None:
                raise UnknownPlanError("this server has no pipeline with that digest; send it")
            self._plans.move_to_end(digest)
            return compiled

    def compile(self, data: bytes, meter: Meter) -> Compiled:
        """The hash is taken here, so no caller can put a plan under another's name.

        It is not cancelled, or a caller with a short timeout would never get its plan.
        """
        digest = hashlib.sha256(data).digest()
        with suppress(UnknownPlanError):
            return self.find(digest)
        if len(data) > _QUICK_BYTES:
            meter.expect_slow_work()
        pipeline = Graph()
        try:
            graphs.from_bytes(pipeline, data, self._limits, meter)
            node_bytes = _BYTES_PER_NODE * (len(pipeline.nodes) + len(pipeline.outputs) + 1)
            work = next((op.work for op in pipeline.nodes if op.is_slow and op.work), Work.COPY)
            meter.reserve_scratch(node_bytes)
            compiled = Compiled(
                Plan(pipeline), work, node_bytes, size := 8 * len(data) + node_bytes
            )
        finally:
            pipeline.clear()
        with self._lock:
            if size <= self._capacity and self._plans.setdefault(digest, compiled) is compiled:
                self._size += size
                while self._size > self._capacity:
                    self._size -= self._plans.popitem(last=False)[1].size
        return compiled

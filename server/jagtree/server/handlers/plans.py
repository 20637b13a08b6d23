"""Compiled pipelines, by the hash of their bytes."""

import hashlib
import threading
from collections import OrderedDict
from typing import NamedTuple

from jagtree.core.errors import UnknownPlanError
from jagtree.core.limits import MIB, Limits
from jagtree.core.ops import Graph, Work
from jagtree.core.wire import graphs
from jagtree.kernels.compiler.plan import Plan

CACHE_BYTES = 256 * MIB
_BYTES_PER_NODE = 4096  # the graph's and the plan's Python objects, generously


class Compiled(NamedTuple):
    plan: Plan
    work: Work
    is_slow: bool
    size: int


class PlanCache:
    """An LRU cache, bounded in bytes."""

    def __init__(self, limits: Limits, capacity: int = CACHE_BYTES) -> None:
        self._limits, self._capacity, self._size = limits, capacity, 0
        self._plans: OrderedDict[bytes, Compiled] = OrderedDict()
        self._lock = threading.Lock()

    def find(self, digest: bytes) -> Compiled:
        with self._lock:
            if (compiled := self._plans.get(digest)) is None:
                raise UnknownPlanError("this server has no pipeline with that digest; send it")
            self._plans.move_to_end(digest)
            return compiled

    def compile(self, data: bytes) -> Compiled:
        """The hash is taken here, so no caller can put a plan under another's name."""
        digest = hashlib.sha256(data).digest()
        try:
            return self.find(digest)
        except UnknownPlanError:
            pipeline = graphs.from_bytes(Graph(), data, self._limits)
        slow = [op.work or Work.COPY for op in pipeline.nodes if op.is_slow]  # they set the pace
        size = 8 * len(data) + _BYTES_PER_NODE * (len(pipeline.nodes) + len(pipeline.outputs) + 1)
        compiled = Compiled(Plan(pipeline), slow[0] if slow else Work.COPY, bool(slow), size)
        with self._lock:
            if size <= self._capacity and self._plans.setdefault(digest, compiled) is compiled:
                self._size += size
                while self._size > self._capacity:
                    self._size -= self._plans.popitem(last=False)[1].size
        return compiled

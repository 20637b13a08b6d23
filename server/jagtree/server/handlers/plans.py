"""Compiled pipelines, by the hash of their bytes."""

import hashlib
import threading
from collections import OrderedDict
from typing import NamedTuple

from jagtree.core import ops
from jagtree.core.errors import UnknownPlanError
from jagtree.core.limits import MIB, Limits
from jagtree.core.wire import graphs
from jagtree.kernels.compiler.plan import Plan
from jagtree.server.placement import Work

CACHE_BYTES = 256 * MIB
_BYTES_PER_NODE = 4096  # the graph's and the plan's Python objects, generously


class Compiled(NamedTuple):
    plan: Plan
    work: Work
    size: int


class PlanCache:
    """Bounded by size; the plan that has waited longest for a call goes first."""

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
            pipeline = graphs.from_bytes(data, self._limits)
        multiplies = any(isinstance(op, ops.BmmAdd) for op in pipeline.nodes)
        size = 8 * len(data) + _BYTES_PER_NODE * (len(pipeline.nodes) + len(pipeline.outputs) + 1)
        compiled = Compiled(Plan(pipeline), Work.PRODUCT if multiplies else Work.COPY, size)
        with self._lock:
            if size <= self._capacity and self._plans.setdefault(digest, compiled) is compiled:
                self._size += size
                while self._size > self._capacity:
                    self._size -= self._plans.popitem(last=False)[1].size
        return compiled

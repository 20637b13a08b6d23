"""Keeps the weight tables that calls have asked for."""

import os
import threading
import weakref
from dataclasses import dataclass, field
from time import monotonic

from jagtree.core.arrays import NDArray
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.limits import GIB
from jagtree.core.tree import Tree
from jagtree.kernels.budget import Budget
from jagtree.kernels.tdm.weight_tables import WeightTable, build_table, building_bytes

_MOST_TABLES = 256  # `nbytes` leaves out a table's Python objects
_WAIT_SECONDS = 0.02
_UNFINISHED = 0


@dataclass
class _Kept:
    table: WeightTable
    owner: "weakref.ref[Tree]"
    used: float = field(default_factory=monotonic)


class TableCache:
    """An LRU cache of weight tables: within `capacity` bytes, or one alone if it is larger.

    Callers choose alpha, so tables are built one at a time. Finding one takes no lock.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._kept: dict[tuple[int, float], _Kept] = {}
        self._sizes: dict[int, int] = {}  # by a table's id, or `_UNFINISHED`
        self._building = threading.Lock()

    @property
    def nbytes(self) -> int:
        """Of every table in memory: kept, being built, or evicted while a call still reads it."""
        return sum(self._sizes.copy().values())

    def table(self, tree: Tree, alpha: float, budget: Budget) -> WeightTable:
        if tree.weights is None:
            raise InvalidArgumentError(
                'distribution is "weight", but the tree has no weights; build it with some'
            )
        key = id(tree), alpha
        if (kept := self._kept.get(key)) is None:
            budget.expect_slow_work()
            while not self._building.acquire(timeout=_WAIT_SECONDS):
                budget.check_cancelled()
            try:
                kept = self._kept.get(key) or self._build(key, tree, tree.weights, budget)
            finally:
                self._building.release()
        kept.used = monotonic()
        return kept.table

    def forget_builder(self) -> None:
        """In a forked child, which does not have the thread that may hold the lock."""
        self._building = threading.Lock()

    def _build(self, key: tuple[int, float], tree: Tree, weights: NDArray, budget: Budget) -> _Kept:
        """Once begun it is not cancelled, or callers with short timeouts would never get one."""
        budget.check_cancelled()
        size, temporaries = building_bytes(tree)
        self._make_room(size)
        self._sizes[_UNFINISHED] = size + temporaries
        try:
            budget.require_memory()
            table = build_table(tree, weights, key[1])
            self._sizes[id(table)] = table.nbytes
        finally:
            del self._sizes[_UNFINISHED]
        weakref.finalize(table, self._sizes.pop, id(table))
        kept = self._kept[key] = _Kept(
            table, weakref.ref(tree, lambda _: self._kept.pop(key, None))
        )
        return kept

    def _make_room(self, size: int) -> None:
        for _, key in sorted([(kept.used, key) for key, kept in self._kept.copy().items()]):
            if self.nbytes + size <= self.capacity and len(self._kept) < _MOST_TABLES:
                return
            self._kept.pop(key, None)


tables = TableCache(GIB)
os.register_at_fork(after_in_child=tables.forget_builder)

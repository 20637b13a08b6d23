"""Keeps the weight tables that calls have asked for."""

import os
import threading
import weakref
from dataclasses import dataclass, field
from time import monotonic

from jagtree.core.errors import InvalidArgumentError
from jagtree.core.limits import GIB
from jagtree.core.tree import Tree
from jagtree.kernels.budget import Budget
from jagtree.kernels.tdm.weight_tables import WeightTable, build_table

_MOST_TABLES = 256  # `nbytes` leaves out a table's Python objects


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
        self._building = threading.Lock()

    @property
    def nbytes(self) -> int:
        return sum(kept.table.nbytes for kept in self._kept.copy().values())

    def table(self, tree: Tree, alpha: float, budget: Budget) -> WeightTable:
        if tree.weights is None:
            raise InvalidArgumentError(
                'distribution is "weight", but the tree has no weights; build it with some'
            )
        key = id(tree), alpha
        if (kept := self._kept.get(key)) is None:
            with self._building:
                if (kept := self._kept.get(key)) is None:
                    budget.check_cancelled()
                    table = build_table(tree, tree.weights, alpha)
                    self._make_room(table.nbytes)
                    owner = weakref.ref(tree, lambda _: self._kept.pop(key, None))
                    kept = self._kept[key] = _Kept(table, owner)
        kept.used = monotonic()
        return kept.table

    def forget_builder(self) -> None:
        """In a forked child, which does not have the thread that may hold the lock."""
        self._building = threading.Lock()

    def _make_room(self, size: int) -> None:
        for key, _ in sorted(self._kept.copy().items(), key=lambda pair: pair[1].used):
            if self.nbytes + size <= self.capacity and len(self._kept) < _MOST_TABLES:
                return
            self._kept.pop(key, None)


tables = TableCache(GIB)
os.register_at_fork(after_in_child=tables.forget_builder)

"""Negatives by weight, and among siblings. Both are drawn on the host."""

import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic

import numpy as np

from jagtree.core import buffers
from jagtree.core.arrays import Indices, NDArray
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.limits import GIB
from jagtree.core.tdm.sampling import Sample
from jagtree.core.tree import Tree
from jagtree.kernels.context import Budget
from jagtree.kernels.tdm.siblings import sample_siblings
from jagtree.kernels.tdm.weight_tables import WeightTable, build_table
from jagtree.kernels.tdm.weighted import sample_weighted

_MOST_TABLES = 256  # a small one takes more than its arrays do


@dataclass
class _Kept:
    table: WeightTable
    owner: "weakref.ref[Tree]"
    used: float = field(default_factory=monotonic)


class TableCache:
    """Keeps the tables used last: within `capacity` bytes, or one alone if it is larger.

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
                    budget.checkpoint()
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


class Negatives(ABC):
    """One call's draw. What it will fill is known first, so that can be sent first."""

    log_q: NDArray | None = None
    """[rows, width], written as the rows are drawn."""

    def __init__(self, tree: Tree, call: Sample, path: NDArray, budget: Budget) -> None:
        self._tree, self._call, self._path = tree, call, path
        columns = call.columns
        firsts = columns.bounds[:-1] + columns.output_positive
        self._blocks: Indices = np.array(list(zip(columns.layers, firsts, columns.negatives)))
        self._budget = budget

    @abstractmethod
    def fills(self) -> NDArray | None:
        """[rows, sampled layers] int32: the negatives in each block, or None if all are full."""

    @abstractmethod
    def draw(self, out: NDArray, start: int) -> None:
        """Fills `out` with the rows from `start` on."""

    def _fills_from(self, available: Callable[[NDArray, NDArray], NDArray]) -> NDArray | None:
        """`available(layers, positions)` counts the candidates for each of these positives."""
        self._budget.reserve_bytes(4 * self._path.shape[1] * len(self._blocks))
        layers, counts = self._blocks[:, :1], self._blocks[:, 2:].astype(np.int32)
        positions = self._path[layers[:, 0]]
        fills = np.minimum(available(layers, positions).astype(np.int32), counts)
        fills[(positions < 0) | (fills < 0)] = 0
        return None if (fills == counts).all() else fills.T.copy()

    def _rows(self, start: int, count: int) -> tuple[NDArray, Indices, bool, int, int]:
        call, path = self._call, np.ascontiguousarray(self._path[:, start : start + count])
        positive = call.columns.output_positive
        return path, self._blocks, positive, call.draw.key, call.first_row + start


class Siblings(Negatives):
    def fills(self) -> NDArray | None:
        sizes, parents = self._tree.child_ranges[:, 1], self._tree.parents
        return self._fills_from(lambda _, positions: sizes[parents[positions]] - 1)

    def draw(self, out: NDArray, start: int) -> None:
        sample_siblings(out, self._tree, *self._rows(start, len(out)))


class Weighted(Negatives):
    log_q: NDArray

    def __init__(self, tree: Tree, call: Sample, path: NDArray, budget: Budget) -> None:
        super().__init__(tree, call, path, budget)
        budget.reserve_bytes(4 * len(call.items) * call.columns.width)
        self._table = tables.table(tree, call.alpha, budget)
        self.log_q = buffers.empty((len(call.items), call.columns.width), np.dtype(np.float32))

    def fills(self) -> NDArray | None:
        drawable, shares = np.diff(self._table.entry_offsets), self._table.log_share
        if (drawable[self._blocks[:, 0]] > self._blocks[:, 2]).all():
            return None
        return self._fills_from(lambda layer, at: drawable[layer] - np.isfinite(shares[at]))

    def draw(self, out: NDArray, start: int) -> None:
        log_q = self.log_q[start : start + len(out)]
        sample_weighted(out, log_q, self._tree, self._table, *self._rows(start, len(out)))


BY_DISTRIBUTION: dict[str, type[Negatives]] = {"weight": Weighted, "siblings": Siblings}

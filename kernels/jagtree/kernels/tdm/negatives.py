"""Negatives by weight, and among siblings. Both are drawn on the host."""

import os
import threading
import weakref
from dataclasses import dataclass, field
from time import monotonic

import numpy as np

from jagtree.core import buffers
from jagtree.core.arrays import NDArray
from jagtree.core.dtypes import HOST_DTYPES
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.limits import GIB
from jagtree.core.tdm.sampling import Sample
from jagtree.core.tree import Tree
from jagtree.kernels.budget import Budget
from jagtree.kernels.cpu.sample import paths
from jagtree.kernels.tdm.siblings import sample_siblings
from jagtree.kernels.tdm.weight_tables import WeightTable, build_table
from jagtree.kernels.tdm.weighted import sample_weighted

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


def draw_negatives(
    out: NDArray, tree: Tree, call: Sample, leaves: NDArray, budget: Budget
) -> tuple[NDArray | None, NDArray | None]:
    """Fills `out`, [rows, width], and gives the `fills` and the `log_q` of `Drawn`."""
    columns, rows = call.columns, len(leaves)
    firsts = columns.bounds[:-1] + columns.output_positive
    blocks = np.array(list(zip(columns.layers, firsts, columns.negatives)))
    layers, counts = blocks[:, :1], blocks[:, 2:].astype(np.int32)
    budget.reserve_bytes(4 * rows * (len(tree.layer_sizes) + len(blocks)))
    path = buffers.empty((len(tree.layer_sizes), rows), HOST_DTYPES["int32"])
    paths(path, tree, leaves)
    arguments = path, blocks, columns.output_positive, call.draw.key, call.first_row

    if call.distribution == "siblings":
        if out.size:
            sample_siblings(out, tree, *arguments)
        positives = path[layers[:, 0]]
        return _fills(tree.child_ranges[tree.parents[positives], 1] - 1, positives, counts), None

    budget.reserve_bytes(4 * out.size)
    table = tables.table(tree, call.alpha, budget)
    log_q = buffers.empty(out.shape, HOST_DTYPES["float32"])
    if out.size:
        sample_weighted(out, log_q, tree, table, *arguments)
    if ((drawable := np.diff(table.entry_offsets)[layers]) > counts).all():
        return None, log_q
    positives = path[layers[:, 0]]
    return _fills(drawable - np.isfinite(table.log_share[positives]), positives, counts), log_q


def _fills(candidates: NDArray, positives: NDArray, counts: NDArray) -> NDArray | None:
    """From the number of candidates for each of the positives, both [sampled layers, rows]."""
    fills = np.minimum(candidates.astype(np.int32), counts)
    fills[(positives < 0) | (fills < 0)] = 0
    return None if (fills == counts).all() else fills.T.copy()

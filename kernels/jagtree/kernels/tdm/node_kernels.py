"""Kernels that find nodes by id, and read what a tree holds about them."""

import numpy as np

from jagtree.core.arrays import Indices, NDArray
from jagtree.kernels.jit import inlined, kernel
from jagtree.kernels.jit.memory import prefetch

_BLOCK = 256
_AHEAD = np.uint64(64)


@kernel
def find_in_order(start: int, stop: int, out: NDArray, ids: Indices, root: int, count: int) -> None:
    """Positions, or -1, where ids count up from the root's. It reads nothing of the tree."""
    wanted, found = ids[start:stop], out[start:stop]
    for i in range(len(wanted)):
        position = np.uint64(wanted[i] - root)
        found[i] = np.int32(position) if position < np.uint64(count) else np.int32(-1)


@kernel
def find_by_search(
    start: int, stop: int, out: NDArray, ids: Indices, node_ids: NDArray, id_order: NDArray
) -> None:
    """Positions, or -1, by binary search. The number of unused ids bounds the range to search."""
    one, count, lowest = np.uint64(1), np.uint64(len(id_order)), np.int64(node_ids[id_order[0]])
    gaps = np.uint64(node_ids[id_order[-1]] - lowest) - (count - one)
    window = min(gaps, count - one) + one
    ranks = np.empty(_BLOCK, np.uint64)
    for first in range(start, stop, _BLOCK):
        # A block of ids is searched in lockstep, so that cache misses overlap.
        block = ids[first : min(first + _BLOCK, stop)]
        for i in range(len(block)):
            ranks[i] = min(max(np.uint64(block[i] - lowest), gaps) - gaps, count - window)
        span = window
        while span > 1:
            half = span >> one
            for i in range(len(block)):
                ranks[i] += half * np.uint64(node_ids[id_order[ranks[i] + half]] <= block[i])
            span -= half
        for i in range(len(block)):
            out[first + i] = id_order[ranks[i]]
        for i in range(len(block)):
            if node_ids[out[first + i]] != block[i]:
                out[first + i] = -1


@inlined
def _ahead(indices: NDArray, i: int) -> np.uint64:
    """The index to prefetch now, so that many cache misses overlap."""
    return np.uint64(np.uint32(max(indices[min(i + _AHEAD, np.uint64(len(indices) - 1))], 0)))


@kernel
def read_ranges(
    start: int,
    stop: int,
    firsts: NDArray,
    counts: NDArray,
    positions: NDArray,
    child_ranges: NDArray,
) -> None:
    for i in range(np.uint64(start), np.uint64(stop)):
        prefetch(child_ranges, np.uint64(2) * _ahead(positions, i))
        at = np.uint32(max(positions[i], 0))
        firsts[i] = child_ranges[at, 0]
        counts[i] = child_ranges[at, 1] if positions[i] >= 0 else 0


@kernel
def read_runs(
    start: int,
    stop: int,
    out: NDArray,
    firsts: NDArray,
    counts: NDArray,
    column: NDArray,
    padding: int,
) -> None:
    """Row `i` of `out` is `counts[i]` entries of `column` from `firsts[i]` on, then padding."""
    for i in range(np.uint64(start), np.uint64(stop)):
        prefetch(column, _ahead(firsts, i))
        for j in range(out.shape[1]):
            out[i, j] = column[np.uint64(firsts[i] + j)] if j < counts[i] else padding


@kernel
def count_runs(
    start: int, stop: int, out: NDArray, firsts: NDArray, counts: NDArray, root: int
) -> None:
    """As `read_runs` on ids that count up from the root's."""
    for i in range(np.uint64(start), np.uint64(stop)):
        for j in range(out.shape[1]):
            out[i, j] = (root + firsts[i] + j) * (j < counts[i])


@kernel
def read_items(start: int, stop: int, out: Indices, numbers: NDArray, item_ids: Indices) -> None:
    """0 for a number of -1."""
    for i in range(np.uint64(start), np.uint64(stop)):
        prefetch(item_ids, _ahead(numbers, i))
        out[i] = item_ids[np.uint32(max(numbers[i], 0))] * (numbers[i] >= 0)


@kernel
def read_strings(
    start: int, stop: int, out: NDArray, bounds: Indices, starts: Indices, data: NDArray
) -> None:
    for i in range(start, stop):
        target, source = out[bounds[i] : bounds[i + 1]], data[starts[i] :]
        for j in range(len(target)):
            target[j] = source[j]

"""The tables behind weighted negatives.

A layer's nodes are grouped into bands of nearly equal weight, heaviest first. A draw picks a band
from an alias table, which is small enough to stay in cache, and then one of its nodes uniformly.
It accepts the node with the ratio of its weight to the band's highest, which is nearly 1 (rejection
sampling). So a draw is exact, and reads one 8-byte entry, which lies near the other likely ones.
"""

import math
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from jagtree.core.arrays import Indices, NDArray
from jagtree.core.offsets import offsets_of
from jagtree.core.tree import Tree
from jagtree.kernels.budget import Budget
from jagtree.kernels.jit import kernel
from jagtree.kernels.tdm.inclusion import solve

BAND_WIDTH = 1 / 64
"""In log weight."""

_MOST_SOLVED = 1024  # the memo is bounded, since callers choose the counts
_QUICK_BANDS = 1000  # of a layer, which are solved in about a millisecond

ENTRY = np.dtype([("label", np.int32), ("log_share", np.float32)], align=True)
"""The label is the node's id or, in a tree of 64-bit ids, its position."""

BAND = np.dtype(
    [
        ("threshold", np.uint64),  # random bits from here up go to the alias
        ("alias", np.uint32),
        ("first", np.uint32),  # entry
        ("size", np.uint32),
        ("ceiling", np.float32),  # the highest log_share
        ("tail", np.float64),  # log of the sum of size * exp(ceiling), from this band on
    ],
    align=True,
)


@dataclass(frozen=True)
class WeightTable:
    log_share: NDArray
    """[nodes] float32, by position: the log of its share of its layer, or -inf for none."""
    entries: NDArray
    """The nodes that can be drawn, layer by layer and band by band."""
    entry_offsets: Indices
    bands: NDArray
    band_offsets: Indices
    band_means: NDArray
    """[bands] float64: the mean of each one's log shares."""
    _solved: dict[tuple[int, int], tuple[float, float, float]] = field(default_factory=dict)

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in vars(self).values() if isinstance(each, np.ndarray))

    def inclusion(self, layer: int, count: int, budget: Budget) -> tuple[float, float, float]:
        """`inclusion.solve` for `count` negatives of a layer, memoised."""
        if (solved := self._solved.get((layer, count))) is None:
            if len(self._solved) >= _MOST_SOLVED:
                self._solved.clear()
            span = slice(*self.band_offsets[layer : layer + 2])
            sizes = self.bands["size"][span].astype(np.int64)
            if len(sizes) > _QUICK_BANDS:
                budget.expect_slow_work()
            solved = self._solved[layer, count] = solve(sizes, self.band_means[span], count)
        return solved


def building_bytes(tree: Tree) -> tuple[int, int]:
    """The size of a table without its few bands, and that of the temporaries for one layer."""
    return (4 + ENTRY.itemsize) * len(tree.node_ids), 20 * max(tree.layer_sizes)


def build_table(tree: Tree, weights: NDArray, alpha: float) -> WeightTable:
    log_share = np.zeros(len(weights), np.float32)
    entries = np.empty(len(weights), ENTRY)
    ends, bands = [0], []
    for start, end in pairwise(tree.layer_offsets.tolist()):
        shares = log_share[start:end]
        shares[:] = _log_shares(weights[start:end], alpha)
        labels = tree.node_ids[start:end]
        if labels.itemsize == 8:
            labels = np.arange(start, end, dtype=np.int32)
            labels.flags.writeable = False  # as a tree's own are
        bands.append(_group(entries, ends[-1], labels, shares))
        ends.append(ends[-1] + int(bands[-1]["size"].sum()))
    band_offsets, all_bands = offsets_of([len(each) for each in bands]), np.concatenate(bands)
    means = _mean_shares(entries, all_bands)
    return WeightTable(log_share, entries, np.array(ends), all_bands, band_offsets, means)


def _log_shares(weights: NDArray, alpha: float) -> NDArray:
    """In logs throughout, where no power of a weight overflows or vanishes."""
    drawable = (weights > 0) & (weights < np.inf)
    logs = np.full(len(weights), -np.inf)
    if drawable.any():
        np.log(weights, out=logs, where=drawable)
        np.multiply(logs, alpha, out=logs, where=drawable)
        logs -= logs.max()
        with np.errstate(under="ignore"):
            logs -= np.log(np.exp(logs).sum())
    return logs


@kernel
def _group(entries: NDArray, first: int, labels: NDArray, log_share: NDArray) -> NDArray:
    """Counting-sorts one layer into `entries[first:]`, and gives its bands."""
    lowest = 0.0
    for share in log_share:
        if share > -np.inf:
            lowest = min(lowest, share)
    sizes = np.zeros(int(-lowest / BAND_WIDTH) + 1, np.int64)
    for share in log_share:
        if share > -np.inf:
            sizes[int(-share / BAND_WIDTH)] += 1
    bands = np.zeros(np.count_nonzero(sizes), BAND)
    band_at, used = np.empty(len(sizes), np.int64), 0
    for level in range(len(sizes)):
        band_at[level] = used
        if sizes[level]:
            bands[used]["first"], bands[used]["ceiling"] = first, -np.inf
            first, used = first + sizes[level], used + 1
    for node in range(len(log_share)):
        if log_share[node] > -np.inf:
            band = bands[band_at[int(-log_share[node] / BAND_WIDTH)]]
            entry = entries[band["first"] + band["size"]]
            entry["label"], entry["log_share"] = labels[node], log_share[node]
            band["size"] += 1
            band["ceiling"] = max(band["ceiling"], log_share[node])
    _link(bands)
    return bands


@kernel
def _mean_shares(entries: NDArray, bands: NDArray) -> NDArray:
    means = np.zeros(len(bands))
    for at, band in enumerate(bands):
        for entry in entries[band["first"] : band["first"] + band["size"]]:
            means[at] += entry["log_share"] / np.float64(band["size"])
    return means


@kernel
def _link(bands: NDArray) -> None:
    """Fills in the tails, and the alias table by Vose's method."""
    count, tail = len(bands), -np.inf
    loads = np.empty(count)
    for at in range(count - 1, -1, -1):
        loads[at] = math.log(float(bands[at]["size"])) + bands[at]["ceiling"]
        tail = bands[at]["tail"] = np.logaddexp(tail, loads[at])
    # Two stacks in one array: bands with room grow from the left, overfull ones from the right.
    stacks, light, heavy = np.empty(count, np.int64), 0, count
    for at in range(count):
        loads[at], bands[at]["alias"] = math.exp(loads[at] - tail) * count, at
        if loads[at] < 1:
            stacks[light], light = at, light + 1
        else:
            stacks[heavy - 1], heavy = at, heavy - 1
    while light and heavy < count:
        short, donor = stacks[light - 1], stacks[heavy]
        bands[short]["threshold"], bands[short]["alias"] = np.uint64(loads[short] * 2.0**64), donor
        loads[donor] = loads[donor] + loads[short] - 1
        if loads[donor] < 1:
            stacks[light - 1], heavy = donor, heavy + 1
        else:
            light -= 1

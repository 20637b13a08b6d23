"""The tables behind weighted negatives.

A layer's nodes are grouped into bands of nearly equal weight, heaviest first. A draw picks a band
from an alias table, which is small enough to stay in cache, and then one of its nodes uniformly.
It keeps the node with the ratio of its weight to the band's highest, which is nearly 1. So a draw
is exact, and reads 8 bytes from one place in memory, among the other likely nodes.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from jagtree.core.arrays import Host, Indices, offsets_of
from jagtree.core.tree import Tree
from jagtree.kernels.cpu.jit import kernel

BAND_WIDTH = 1 / 64
"""In log weight."""

ENTRY = np.dtype([("label", np.int32), ("log_q", np.float32)], align=True)
"""The label is the node's id or, in a tree of 64-bit ids, its position."""

BAND = np.dtype(
    [
        ("threshold", np.uint64),  # random bits from here up go to the alias
        ("alias", np.uint32),
        ("first", np.uint32),  # entry
        ("size", np.uint32),
        ("ceiling", np.float32),  # the highest log_q
        ("tail", np.float64),  # log of the sum of size * exp(ceiling), from this band on
    ],
    align=True,
)


class WeightTable(NamedTuple):
    log_q: Host
    """[nodes] float32, by position; -inf for a weight of 0."""
    entries: Host
    """The nodes that can be drawn, layer by layer and band by band."""
    entry_offsets: Indices
    bands: Host
    band_offsets: Indices

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self)


def build_table(tree: Tree, weights: Host, alpha: float) -> WeightTable:
    log_q = np.zeros(len(weights), np.float32)
    entries = np.empty(len(weights), ENTRY)
    ends, bands = [0], []
    for start, end in pairwise(tree.layer_offsets.tolist()):
        shares = log_q[start:end]
        shares[:] = _log_shares(weights[start:end], alpha)
        labels = tree.node_ids[start:end]
        if labels.itemsize == 8:
            labels = np.arange(start, end, dtype=np.int32)
            labels.flags.writeable = False  # as a tree's own are
        bands.append(_group(entries, ends[-1], labels, shares))
        ends.append(ends[-1] + int(bands[-1]["size"].sum()))
    band_offsets = offsets_of([len(each) for each in bands])
    return WeightTable(log_q, entries, np.array(ends), np.concatenate(bands), band_offsets)


def _log_shares(weights: Host, alpha: float) -> Host:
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
def _group(entries: Host, first: int, labels: Host, log_q: Host) -> Host:
    """Sorts one layer into `entries[first:]`, by counting, and gives its bands."""
    lowest = 0.0
    for share in log_q:
        if share > -np.inf:
            lowest = min(lowest, share)
    sizes = np.zeros(int(-lowest / BAND_WIDTH) + 1, np.int64)
    for share in log_q:
        if share > -np.inf:
            sizes[int(-share / BAND_WIDTH)] += 1
    bands = np.zeros(np.count_nonzero(sizes), BAND)
    band_at, used = np.empty(len(sizes), np.int64), 0
    for level in range(len(sizes)):
        band_at[level] = used
        if sizes[level]:
            bands[used]["first"], bands[used]["ceiling"] = first, -np.inf
            first, used = first + sizes[level], used + 1
    for node in range(len(log_q)):
        if log_q[node] > -np.inf:
            band = bands[band_at[int(-log_q[node] / BAND_WIDTH)]]
            entry = entries[band["first"] + band["size"]]
            entry["label"], entry["log_q"] = labels[node], log_q[node]
            band["size"] += 1
            band["ceiling"] = max(band["ceiling"], log_q[node])
    _link(bands)
    return bands


@kernel
def _link(bands: Host) -> None:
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

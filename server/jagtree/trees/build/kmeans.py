"""Balanced k-means, layer by layer, over a private copy of the points that is kept in leaf order.

A cluster is a fixed range of rows, so it is balanced at every step. A node is bisected along its
principal axis, which beats a random start on the small nodes that make up most of a tree. Lloyd's
iteration then refines each pair of clusters, by swapping points between them.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from jagtree.core.arrays import Indices, NDArray
from jagtree.kernels.jit import kernel, parallel_for
from jagtree.trees.build.shape import Shape
from jagtree.trees.build.swap import Ranges, add_rows, balanced_swap, centre_axis, dot

_SAMPLE = 4096
_AXIS_ROUNDS = 8
_STARTS = 10
_FEW_NODES = 64
_MAX_ROUNDS = 30
_CONVERGED = 2000  # once fewer than one point in this many moves
_ROWS_PER_STEP = 1 << 22


def cluster(
    embeddings: NDArray, order: Indices, shape: Shape, seed: int, advance: Callable[[], None]
) -> NDArray:
    """Clusters `embeddings[order]`. Returns indices into `order`, from the first leaf to the last.

    Nodes are split independently, so the number of threads cannot change the result.
    """
    points = _normalised(embeddings, order)
    items = np.arange(len(order), dtype=np.int32)
    for width, below in pairwise(shape.widths):
        cuts, k = shape.bounds(below), shape.branching
        # Random restarts only near the root, where one poor split affects many items.
        starts = _STARTS if below <= _FEW_NODES else 0
        draws = np.random.default_rng([seed, width]).random((below, 1 + starts))
        # In batches, since Ctrl-C cannot interrupt a kernel.
        step = max(width * _ROWS_PER_STEP // len(items), 64)
        for first in range(0, width, step):
            nodes = min(step, width - first)
            cost = 4 * k * points.size * nodes / width
            parallel_for(
                _split_nodes, nodes, cost, points, items, cuts[first * k :], draws[first * k :], k
            )
        advance()
    return items


def _normalised(embeddings: NDArray, order: Indices) -> NDArray:
    """Centred and scaled, which moves no cluster and keeps float32 products in range."""
    scale = max(float(embeddings.max()), -float(embeddings.min())) or 1.0
    # The median: an outlier would shift the mean, and cost the other points their precision.
    sample = embeddings[order[:: len(order) // _SAMPLE + 1]]
    centre = np.median(np.divide(sample, scale, dtype=float), 0)
    points = np.empty(embeddings.shape, np.float32)
    step = max((1 << 16) // embeddings.shape[1], 1)
    for start in range(0, len(order), step):
        rows = embeddings[order[start : start + step]]
        points[start : start + step] = np.divide(rows, scale, dtype=float) - centre
    points /= max(points.max(), -points.min()) or 1
    return points


@kernel
def _split_nodes(
    start: int, stop: int, points: NDArray, items: NDArray, cuts: Indices, draws: NDArray, k: int
) -> None:
    """Splits nodes `start` to `stop`. points: [items, n]; `cuts` bounds each child's rows."""
    keys = np.empty((2, cuts[k] - cuts[0] + 1), np.int64)  # nodes differ by one row at most
    axes = np.empty((3, points.shape[1]), np.float32)
    axis, mean, spare = axes[0], axes[1], axes[2]
    sums = np.empty((k, points.shape[1]), np.float64)
    ends = np.empty(k, np.int64)
    for node in range(start, stop):
        bounds = cuts[node * k : node * k + k + 1]
        # Bisect until there are k clusters. Those from a to ends[a] are not yet split.
        ends[0] = k
        for a in range(k):
            while ends[a] - a > 1:
                b = (a + ends[a]) // 2
                ends[b], ends[a] = ends[a], b
                low, cut, high = bounds[a], bounds[b], bounds[ends[b]]
                own, draw = points[low:high], draws[node * k + b]
                add_rows(points, low, cut, sums[a])
                add_rows(points, cut, high, sums[b])
                for i in range(len(axis)):
                    mean[i] = (sums[a, i] + sums[b, i]) / len(own)
                _principal_axis(own, draw[0], axis, mean, spare)
                if len(draw) > 1:
                    _best_axis(own, cut - low, draw[1:], np.empty_like(sums[:2]), axis, keys)
                _lloyd(points, items, (low, cut, cut, high), sums[a], sums[b], axis, keys)
        if k > 2:
            _refine_pairs(points, items, bounds, sums, axis, keys)


@kernel
def _best_axis(
    points: NDArray, on_left: int, draws: NDArray, sums: NDArray, axis: NDArray, keys: NDArray
) -> None:
    """Random restarts on a sample, each from two random points. Leaves the best in `axis`."""
    sample = points[:: len(points) // _SAMPLE + 1].copy()
    size, trial, best = len(sample), axis.copy(), -1.0
    cut = min(max(on_left * size // len(points), 1), size - 1)
    ranges, items = (0, cut, cut, size), np.empty(size, np.int32)
    add_rows(sample, 0, cut, sums[0])
    add_rows(sample, cut, size, sums[1])
    for draw in draws:
        _lloyd(sample, items, ranges, sums[0], sums[1], trial, keys)
        gap = 0.0  # squared distance between the centres: larger means tighter clusters
        for i in range(len(axis)):
            gap += np.float64(trial[i]) ** 2
        if gap > best:
            best = gap
            for i in range(len(axis)):
                axis[i] = trial[i]
        a, b = divmod(int(draw * size * size), size)
        for i in range(len(axis)):
            trial[i] = sample[a, i] - sample[b, i]


@kernel
def _lloyd(
    points: NDArray,
    items: NDArray,
    ranges: Ranges,
    left: NDArray,
    right: NDArray,
    axis: NDArray,
    keys: NDArray,
) -> None:
    """Lloyd's iteration on two adjacent clusters. `axis`, the first direction, is updated."""
    balanced_swap(points, items, ranges, left, right, axis, keys)
    for _ in range(_MAX_ROUNDS):
        centre_axis(ranges, left, right, axis)
        swaps = balanced_swap(points, items, ranges, left, right, axis, keys)
        if swaps * _CONVERGED < ranges[3] - ranges[0]:
            break


@kernel
def _refine_pairs(
    points: NDArray, items: NDArray, bounds: Indices, sums: NDArray, axis: NDArray, keys: NDArray
) -> None:
    """Sweeps Lloyd's steps over pairs of clusters, skipping pairs where neither has changed."""
    changed_in = np.zeros(len(sums), np.int64)
    for sweep in range(1, _MAX_ROUNDS):
        moved = 0
        for a in range(len(sums)):
            for b in range(a + 1, len(sums)):
                if max(changed_in[a], changed_in[b]) >= sweep - 1:
                    ranges = bounds[a], bounds[a + 1], bounds[b], bounds[b + 1]
                    centre_axis(ranges, sums[a], sums[b], axis)
                    swaps = balanced_swap(points, items, ranges, sums[a], sums[b], axis, keys)
                    if swaps:
                        changed_in[a] = changed_in[b] = sweep
                        moved += swaps
        if moved * _CONVERGED < bounds[-1] - bounds[0]:
            break


@kernel
def _principal_axis(
    points: NDArray, draw: float, axis: NDArray, mean: NDArray, product: NDArray
) -> None:
    """Power iteration over a sample, starting towards the point that `draw`, in [0, 1), picks."""
    first, stride = int(draw * len(points)), len(points) // _SAMPLE + 1
    for i in range(len(axis)):
        axis[i] = points[first, i] - mean[i]
    if not axis.any():
        axis[:] = np.sqrt(np.arange(2, len(axis) + 2))
    for _ in range(_AXIS_ROUNDS if len(points) > 4 else 3):
        longest = np.float32(0)
        for i in range(len(axis)):
            longest = max(longest, abs(axis[i]))
        if longest < 1e-30:
            return
        for i in range(len(axis)):
            axis[i] /= longest
            product[i] = 0
        offset = dot(mean.reshape(1, -1), 0, axis)
        for at in range(first % stride, len(points), stride):
            along, point = dot(points, at, axis) - offset, points[at]
            for i in range(len(point)):
                product[i] += along * (point[i] - mean[i])
        for i in range(len(axis)):
            axis[i] = product[i]

"""Balanced k-means, layer by layer, over a private copy of the points that is kept in leaf order.

A cluster is a span of rows of fixed size, so balance holds throughout and nothing is repaired
afterwards. Clusters start as halves along the principal axis, which beats a random start on the
small nodes that most of a tree consists of, and then trade points in pairs.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from jagtree.core.arrays import Indices, NDArray
from jagtree.kernels.jit import kernel, parallel_for
from jagtree.trees.build.shape import Shape
from jagtree.trees.build.swap import Spans, add_rows, dot, improve, trade

_SAMPLE = 4096
_AXIS_ROUNDS = 8
_STARTS = 10
_FEW_NODES = 64
_MAX_ROUNDS = 30
_SETTLED = 2000  # rounds end once fewer than one point in this many moves
_ROWS_PER_STEP = 1 << 22


def cluster(
    embeddings: NDArray, order: Indices, shape: Shape, seed: int, advance: Callable[[], None]
) -> NDArray:
    """Arranges `embeddings[order]` from the first leaf to the last. Returns indices into `order`.

    Nodes share nothing, so threads cannot change the result.
    """
    points = _normalised(embeddings, order)
    row = np.arange(len(order), dtype=np.int32)
    for width, below in pairwise(shape.widths):
        cuts, k = shape.bounds(below), shape.branching
        # Luck evens out over the many nodes of a low layer, but not over the few at the top.
        starts = _STARTS if below <= _FEW_NODES else 0
        draws = np.random.default_rng([seed, width]).random((below, 1 + starts))
        # In steps, so that Ctrl-C is heard.
        step = max(width * _ROWS_PER_STEP // len(row), 64)
        for first in range(0, width, step):
            nodes = min(step, width - first)
            cost = 4 * k * points.size * nodes / width
            parallel_for(
                _split_nodes, nodes, cost, points, row, cuts[first * k :], draws[first * k :], k
            )
        advance()
    return row


def _normalised(embeddings: NDArray, order: Indices) -> NDArray:
    """Centred and scaled, which moves no cluster and keeps float32 products in range."""
    scale = max(float(embeddings.max()), -float(embeddings.min())) or 1.0
    # The median, since an outlier would drag the mean away and take the others' digits with it.
    centre = np.median(
        np.divide(embeddings[order[:: len(order) // _SAMPLE + 1]], scale, dtype=float), 0
    )
    points = np.empty(embeddings.shape, np.float32)
    step = max((1 << 16) // embeddings.shape[1], 1)
    for start in range(0, len(order), step):
        rows = embeddings[order[start : start + step]]
        points[start : start + step] = np.divide(rows, scale, dtype=float) - centre
    points /= max(points.max(), -points.min()) or 1
    return points


@kernel
def _split_nodes(
    start: int, stop: int, points: NDArray, row: NDArray, cuts: Indices, draws: NDArray, k: int
) -> None:
    """points: [items, n]. One call owns the rows under some nodes; `cuts` bounds their children."""
    keys = np.empty((2, cuts[k] - cuts[0] + 1), np.int64)  # nodes differ by one row at most
    axes = np.empty((3, points.shape[1]), np.float32)
    axis, mean, spare = axes[0], axes[1], axes[2]
    sums = np.empty((k, points.shape[1]), np.float64)
    ends = np.empty(k, np.int64)
    for node in range(start, stop):
        bounds = cuts[node * k : node * k + k + 1]
        # Halve until there are k clusters. Clusters a to ends[a] are still one.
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
                _settle(points, row, (low, cut, cut, high), sums[a], sums[b], axis, keys)
        if k > 2:
            _refine_pairs(points, row, bounds, sums, axis, keys)


@kernel
def _best_axis(
    points: NDArray, on_left: int, draws: NDArray, sums: NDArray, axis: NDArray, keys: NDArray
) -> None:
    """Replaces `axis` if a start between two random points ends in a better split of a sample."""
    sample = points[:: len(points) // _SAMPLE + 1].copy()
    size, trial, best = len(sample), axis.copy(), -1.0
    cut = min(max(on_left * size // len(points), 1), size - 1)
    spans, row = (0, cut, cut, size), np.empty(size, np.int32)
    add_rows(sample, 0, cut, sums[0])
    add_rows(sample, cut, size, sums[1])
    for draw in draws:
        _settle(sample, row, spans, sums[0], sums[1], trial, keys)
        gap = 0.0  # the wider it is between the centres, the tighter the clusters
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
def _settle(
    points: NDArray,
    row: NDArray,
    spans: Spans,
    left: NDArray,
    right: NDArray,
    axis: NDArray,
    keys: NDArray,
) -> None:
    """Lloyd's algorithm for two neighbours, from `axis`, which ends up joining their centres."""
    trade(points, row, spans, left, right, axis, keys)
    for _ in range(_MAX_ROUNDS):
        if improve(points, row, spans, left, right, axis, keys) * _SETTLED < spans[3] - spans[0]:
            break


@kernel
def _refine_pairs(
    points: NDArray, row: NDArray, bounds: Indices, sums: NDArray, axis: NDArray, keys: NDArray
) -> None:
    changed_in = np.zeros(len(sums), np.int64)
    for sweep in range(1, _MAX_ROUNDS):
        moved = 0
        for a in range(len(sums)):
            for b in range(a + 1, len(sums)):
                if max(changed_in[a], changed_in[b]) >= sweep - 1:
                    spans = bounds[a], bounds[a + 1], bounds[b], bounds[b + 1]
                    traded = improve(points, row, spans, sums[a], sums[b], axis, keys)
                    if traded:
                        changed_in[a] = changed_in[b] = sweep
                        moved += traded
        if moved * _SETTLED < bounds[-1] - bounds[0]:
            break


@kernel
def _principal_axis(
    points: NDArray, draw: float, axis: NDArray, mean: NDArray, turned: NDArray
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
            turned[i] = 0
        offset = dot(mean.reshape(1, -1), 0, axis)
        for at in range(first % stride, len(points), stride):
            along, point = dot(points, at, axis) - offset, points[at]
            for i in range(len(point)):
                turned[i] += along * (point[i] - mean[i])
        for i in range(len(axis)):
            axis[i] = turned[i]

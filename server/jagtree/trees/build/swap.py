"""The one move of balanced k-means: two clusters trade points, and keep their sizes.

Given their centres, the best way to refill two clusters is to sort their points along the line
between the centres. Only the points on the wrong side move, so `left` and `right`, the clusters'
sums, are cheap to keep. `points` is [items, n], and `row` says which item each one is.
"""

import numba
import numpy as np

from jagtree.core.arrays import NDArray
from jagtree.kernels.jit import inlined, kernel

Spans = tuple[int, int, int, int]
"""The rows at which two clusters start and end."""


@inlined
def improve(
    points: NDArray,
    row: NDArray,
    spans: Spans,
    left: NDArray,
    right: NDArray,
    axis: NDArray,
    keys: NDArray,
) -> int:
    to_left, to_right = 1 / (spans[1] - spans[0]), 1 / (spans[3] - spans[2])
    for i in range(len(axis)):
        axis[i] = right[i] * to_right - left[i] * to_left
    return trade(points, row, spans, left, right, axis, keys)


@kernel
def trade(
    points: NDArray,
    row: NDArray,
    spans: Spans,
    left: NDArray,
    right: NDArray,
    axis: NDArray,
    scratch: NDArray,
) -> int:
    """Gives the left cluster the points that are lowest along `axis`. Keeps both sums right."""
    keys, on_left = scratch[0], spans[1] - spans[0]
    size = on_left + spans[3] - spans[2]
    for i in range(size):
        at = spans[0] + i if i < on_left else spans[2] + i - on_left
        bits = np.int64(np.float32(dot(points, at, axis)).view(np.int32))
        # Floats sort as these integers do. The row breaks ties, in favour of staying.
        keys[i] = (bits ^ (bits >> 31 & 0x7FFFFFFF)) << 32 | at
    highest, lowest = keys[:on_left].max(), keys[on_left:size].min()
    if highest < lowest:
        return 0

    # Only where the clusters overlap can a point be on the wrong side.
    staying = 0
    for i in range(on_left):
        keys[staying] = key = keys[i]
        staying += key > lowest
    contested = staying
    for i in range(on_left, size):
        keys[contested] = key = keys[i]
        contested += key < highest
    limit = _nth(keys, contested, staying - 1, scratch[1])
    traded, other = 0, staying
    for i in range(staying):
        if keys[i] > limit:
            while keys[other] > limit:
                other += 1
            a, b = keys[i] & 0xFFFFFFFF, keys[other] & 0xFFFFFFFF
            row[a], row[b] = row[b], row[a]
            _swap(points[a], points[b], left, right)
            traded, other = traded + 1, other + 1
    return traded


@inlined
def _nth(keys: NDArray, size: int, n: int, work: NDArray) -> int:
    """The nth lowest of `keys[:size]`, which are distinct. Quickselect, without branches."""
    for i in range(size):
        work[i] = keys[i]
    low, high, state = 0, size, 1
    while True:
        state = state * 48271 % 0x7FFFFFFF
        at = low + (state * (high - low) >> 31)
        pivot: int = work[at]
        work[at], high = work[high - 1], high - 1
        below = low
        for i in range(low, high):
            key = work[i]
            work[i], work[below] = work[below], key
            below += key < pivot
        if below == n:
            return pivot
        low, high, n = (low, below, n) if n < below else (below, high, n - 1)


@inlined
def add_rows(points: NDArray, start: int, stop: int, total: NDArray) -> None:
    total[:] = 0
    for at in range(start, stop):
        point = points[at]
        for i in range(len(point)):
            total[i] += point[i]


@inlined
def _swap(a: NDArray, b: NDArray, left: NDArray, right: NDArray) -> None:
    for i in range(len(a)):
        change = np.float64(b[i]) - a[i]
        left[i] += change
        right[i] -= change
        a[i], b[i] = b[i], a[i]


# The one place where sums may be reordered, so that they fill the vector unit.
@numba.njit(fastmath={"reassoc", "contract"}, forceinline=True)  # type: ignore[untyped-decorator]
def dot(points: NDArray, at: int, axis: NDArray) -> np.float32:
    total = np.float32(0)
    for i in range(len(axis)):
        total += points[at, i] * axis[i]
    return total

"""The assignment step of balanced k-means: two clusters swap points, and keep their sizes.

For fixed centres, the best assignment sorts the points along the line between the centres. Only
those on the wrong side move, so the clusters' sums, `left` and `right`, are updated incrementally.
`points` is [items, n], and `items` says which item each row is.
"""

import numba
import numpy as np

from jagtree.core.arrays import NDArray
from jagtree.kernels.jit import inlined, kernel

Ranges = tuple[int, int, int, int]
"""The start and end rows of the left cluster, then of the right one."""


@inlined
def centre_axis(ranges: Ranges, left: NDArray, right: NDArray, axis: NDArray) -> None:
    """Sets `axis` to the right cluster's centre minus the left one's."""
    to_left, to_right = 1 / (ranges[1] - ranges[0]), 1 / (ranges[3] - ranges[2])
    for i in range(len(axis)):
        axis[i] = right[i] * to_right - left[i] * to_left


@kernel
def balanced_swap(
    points: NDArray,
    items: NDArray,
    ranges: Ranges,
    left: NDArray,
    right: NDArray,
    axis: NDArray,
    scratch: NDArray,
) -> int:
    """Gives the left cluster the points lowest along `axis`. Returns the number of swaps."""
    keys, on_left = scratch[0], ranges[1] - ranges[0]
    size = on_left + ranges[3] - ranges[2]
    for i in range(size):
        at = ranges[0] + i if i < on_left else ranges[2] + i - on_left
        bits = np.int64(np.float32(dot(points, at, axis)).view(np.int32))
        # Order-preserving float-to-int key. The row in the low bits stops ties from moving.
        keys[i] = (bits ^ (bits >> 31 & 0x7FFFFFFF)) << 32 | at
    highest, lowest = keys[:on_left].max(), keys[on_left:size].min()
    if highest < lowest:
        return 0

    # Only where the clusters overlap can a point be on the wrong side.
    from_left = 0
    for i in range(on_left):
        keys[from_left] = key = keys[i]
        from_left += key > lowest
    contested = from_left
    for i in range(on_left, size):
        keys[contested] = key = keys[i]
        contested += key < highest
    limit = _quickselect(keys, contested, from_left - 1, scratch[1])
    swaps, other = 0, from_left
    for i in range(from_left):
        if keys[i] > limit:
            while keys[other] > limit:
                other += 1
            a, b = keys[i] & 0xFFFFFFFF, keys[other] & 0xFFFFFFFF
            items[a], items[b] = items[b], items[a]
            _swap(points[a], points[b], left, right)
            swaps, other = swaps + 1, other + 1
    return swaps


@inlined
def _quickselect(keys: NDArray, size: int, n: int, work: NDArray) -> int:
    """The nth lowest of `keys[:size]`, which are distinct. The partition is branchless."""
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


# Only this sum may be reassociated, which lets it use SIMD.
@numba.njit(fastmath={"reassoc", "contract"}, forceinline=True)  # type: ignore[untyped-decorator]
def dot(points: NDArray, at: int, axis: NDArray) -> np.float32:
    total = np.float32(0)
    for i in range(len(axis)):
        total += points[at, i] * axis[i]
    return total

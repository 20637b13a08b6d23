"""The plan of a copy: which runs of items go where. It is made on the host, for any back end."""

from typing import NamedTuple

import numpy as np

from jagtree.core.arrays import Array, Indices, NDArray
from jagtree.core.buffers import empty
from jagtree.core.ops.window import Window
from jagtree.kernels.jit import kernel

_INT64 = np.dtype(np.int64)


class Segments(NamedTuple):
    """Segment `i` takes `counts[i]` items from `starts[i]` to `targets[i]`. The rest is fill.

    Targets ascend, and have one more entry: the size of the output. No item is taken twice.
    """

    starts: Indices
    counts: Indices
    targets: Indices

    @property
    def size(self) -> int:
        return self.targets.item(-1)

    def inverse(self, source_size: int) -> "Segments":
        """The copy that puts every item back."""
        starts, counts, targets = self.starts, self.counts, self.targets[:-1]
        if (starts[1:] < (starts + counts)[:-1]).any():
            order = np.flatnonzero(counts)
            order = order[np.argsort(starts[order], kind="stable")]
            starts, counts, targets = starts[order], counts[order], targets[order]
        return Segments(targets, counts, np.append(starts, source_size))


class Selection:
    """A lazy copy with one segment per row, for fusing: a copy of its rows reads the source."""

    def __init__(self, source: Array, segments: Segments) -> None:
        self.source, self.segments = source, segments
        self.dtype, self.shape = source.dtype, (segments.size, *source.shape[1:])

    def through(self, rows: Segments) -> Segments:
        return rows._replace(starts=rows.starts - self.segments.targets[:-1] + self.segments.starts)


def cut_rows(starts: Indices, ends: Indices, window: Window, padded: bool) -> Segments:
    """Each row's kept items, laid end to end or, if `padded`, in `keep` slots a row."""
    scratch = empty((2, len(starts)), _INT64)  # the targets may outlive these, as offsets
    cut = Segments(scratch[0], scratch[1], empty((len(starts) + 1,), _INT64))
    _cut_rows(starts, ends, *window, padded, *cut)
    return cut


@kernel
def _cut_rows(
    starts: Indices,
    ends: Indices,
    keep: Indices,
    drop_left: NDArray,
    pad_left: NDArray,
    padded: bool,
    new_starts: Indices,
    counts: Indices,
    targets: Indices,
) -> None:
    position = 0
    for row in range(len(starts)):
        width = keep[row] if len(keep) > 1 else keep[0]
        count = min(ends[row] - starts[row], width)
        from_end = drop_left[row] if len(drop_left) > 1 else drop_left[0]
        to_end = padded and (pad_left[row] if len(pad_left) > 1 else pad_left[0])
        new_starts[row] = ends[row] - count if from_end else starts[row]
        counts[row] = count
        targets[row] = position + width - count if to_end else position
        position += width if padded else count
    targets[len(starts)] = position


def slots_needed(keep: Indices, rows: int) -> float:
    """The size of the padded rows, in a type that cannot overflow."""
    return keep.item(0) * rows if len(keep) == 1 else float(keep.sum(dtype=np.float64))

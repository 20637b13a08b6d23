"""Positions of items in their rows."""

import numpy as np

from jagtree.core.arrays import Indices
from jagtree.core.errors import InvalidArgumentError
from jagtree.kernels.budget import Budget
from jagtree.kernels.jit import kernel, parallel_for, read_only


def number_items(out: Indices, offsets: Indices, budget: Budget) -> None:
    parallel_for(
        _number_items, len(offsets) - 1, out.shape[1], offsets, out[0], out[1], budget=budget
    )


@kernel
def _number_items(start: int, stop: int, offsets: Indices, owner: Indices, place: Indices) -> None:
    for row in range(start, stop):
        owners, places = owner[offsets[row] : offsets[row + 1]], place[offsets[row] :]
        for i in range(len(owners)):
            owners[i], places[i] = row, i


def kept_positions(
    bounds: Indices,
    found: Indices,
    topk: Indices,
    rows: Indices,
    offsets: Indices,
    dropped: Indices,
    padded: Indices,
    drop_left: bool,
    pad_left: bool,
) -> None:
    topk, rows, dropped, padded = map(read_only, (topk, rows, dropped, padded))
    _kept_positions(bounds, found, topk, rows, offsets, dropped, padded, drop_left, pad_left)


@kernel
def _kept_positions(
    bounds: Indices,
    found: Indices,
    topk: Indices,
    rows: Indices,
    offsets: Indices,
    dropped: Indices,
    padded: Indices,
    drop_left: bool,
    pad_left: bool,
) -> None:
    size = bounds[0] = 0
    for i in range(len(rows)):
        row = rows[i]
        if not 0 <= row < len(dropped):
            raise InvalidArgumentError("topk_index: rows names no row of offsets")
        count = offsets[row + 1] - offsets[row] - dropped[row]
        if min(count, dropped[row], padded[row]) < 0:
            raise InvalidArgumentError("topk_index: dropped or padded does not fit its row")
        first, lead = offsets[row] + dropped[row] * drop_left, padded[row] * pad_left
        for k in range(topk.shape[1]):
            item = topk[i, k] - lead
            found[np.uint64(size)] = first + item
            size += int((topk[i, k] >= lead) & (item < count))
        bounds[i + 1] = size
    found[size:] = 0

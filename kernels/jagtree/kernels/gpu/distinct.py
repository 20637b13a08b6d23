"""Dropping each row's repeated ids: by comparing all pairs in short rows, else by sorting."""

import numpy as np
import torch
import triton.language as tl

from jagtree.core.arrays import Indices
from jagtree.kernels.gpu.launch import gpu_kernel, launch
from jagtree.kernels.gpu.tiling import tile_positions
from jagtree.kernels.gpu.transfer import download, upload, upload_tables
from jagtree.kernels.primitives.cross import Distinct, Side

SHORT_ROW = 128
"""Up to this length, one quadratic launch a side replaces the dozens that sorting takes."""
ROWS, LANES = 32, 32


def distinct(x: Side, y: Side, dtype: str, add: bool, with_slots: bool) -> Distinct:
    """The host waits once, for the counts."""
    if with_slots or any(np.diff(side.offsets).max(initial=0) > SHORT_ROW for side in (x, y)):
        return _by_sorting(x, y, dtype, add)
    return _by_comparing(x, y, dtype, add)


def _bounds(x: Side, y: Side) -> Indices:
    """The offsets of both sides, end to end."""
    return np.concatenate([x.offsets[:-1], y.offsets + len(x.ids)])


def _by_comparing(x: Side, y: Side, dtype: str, add: bool) -> Distinct:
    """Each row's distinct ids stay at the start of that row."""
    sizes, rows = [len(x.ids), len(y.ids)], [len(x.offsets) - 1, len(y.offsets) - 1]
    counts, kept = x.ids.new_empty(sum(rows)), x.ids.new_empty(sum(sizes))
    kept_weights = torch.empty_like(kept, dtype=getattr(torch, dtype))
    tables = upload_tables([x.offsets, y.offsets], kept.device)
    outputs = counts.split(rows), kept.split(sizes), kept_weights.split(sizes)
    for (ids, weights, _), offsets, own, *out in zip((x, y), tables, *outputs):
        given = ids, out[1] if weights is None else weights, offsets
        if len(own):
            arguments = *out, *given, len(own), int(weights is not None), int(add)
            programs = -(-len(own) // ROWS)
            launch(_distinct, programs, own, *arguments, ROWS=ROWS, LANES=LANES, num_warps=8)
    found = download(counts)
    spans = np.stack([_bounds(x, y)[:-1], found], 1)
    return Distinct(kept, kept_weights, spans, None, len(kept) - int(found.sum()))


@gpu_kernel
def _distinct(
    counts_ptr: tl.tensor,  # [rows]
    kept_ptr: tl.tensor,  # [total]
    kept_weights_ptr: tl.tensor,
    ids_ptr: tl.tensor,
    weights_ptr: tl.tensor,  # read only if `weighted`
    offsets_ptr: tl.tensor,  # [rows + 1]
    rows: tl.int64,
    weighted: tl.int32,
    add: tl.int32,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    # A program owns ROWS rows. LANES ids of each are compared with the whole row in order, so that
    # weights add up as they do on the CPU.
    row = tile_positions(ROWS)[:, None]
    start = tl.load(offsets_ptr + row, row < rows, 0)
    length = (tl.load(offsets_ptr + row + 1, row < rows, 0) - start).to(tl.int32)
    count, longest = tl.zeros_like(length), tl.max(length)
    for first in range(0, longest, LANES):
        i = first + tl.arange(0, LANES)[None, :]
        leads = i < length
        ids = tl.load(ids_ptr + start + i, leads, 0)
        sums = tl.zeros((ROWS, LANES), weights_ptr.dtype.element_ty)
        for j in range(longest):
            # Loaded by every lane, which is a broadcast, so that no warp waits for another.
            other, present = start + j + tl.zeros_like(i), leads & (j < length)
            same = present & (tl.load(ids_ptr + other, present, 0) == ids)
            weight = tl.load(weights_ptr + other, same & (weighted != 0), 1)
            sums = tl.where(j == i, weight, tl.where(same & (add != 0), sums + weight, sums))
            leads &= ~same | (j >= i)
        slot = start + count + tl.cumsum(leads.to(tl.int32), 1) - 1
        tl.store(kept_ptr + slot, ids, leads)
        tl.store(kept_weights_ptr + slot, sums, leads)
        count += tl.sum(leads.to(tl.int32), 1, keep_dims=True)
    tl.store(counts_ptr + row, count, row < rows)


def _by_sorting(x: Side, y: Side, dtype: str, add: bool) -> Distinct:
    """One stable sort of both sides' ids leaves a row's repeats next to each other."""
    bounds = upload(_bounds(x, y), x.ids.device)
    ids = torch.cat([x.ids, y.ids])
    ones = torch.ones(1, dtype=getattr(torch, dtype), device=ids.device)
    weights = torch.cat([ones.expand(len(own)) if w is None else w for own, w, _ in (x, y)])

    ascending, order = torch.sort(ids, stable=True)
    row = torch.searchsorted(bounds, order, right=True)
    leads = torch.ones_like(ids, dtype=torch.bool)
    leads[1:] = (ascending[1:] != ascending[:-1]) | (row[1:] != row[:-1])
    run = leads.cumsum(0) - 1
    first_of_run = torch.full_like(ids, len(ids)).scatter_reduce_(0, run, order, "amin")
    is_first = torch.empty_like(leads).scatter_(0, order, leads)
    firsts_before = torch.nn.functional.pad(is_first.cumsum(0), (1, 0))
    slots = torch.empty_like(ids).scatter_(0, order, firsts_before[first_of_run[run]])

    kept = torch.empty_like(ids).scatter_(0, slots, ids)
    counted = weights if add else torch.where(is_first, weights, 0)
    kept_weights = torch.zeros_like(weights).index_add_(0, slots, counted)
    starts = download(firsts_before[bounds])
    spans = np.stack([starts[:-1], np.diff(starts)], 1)
    return Distinct(kept, kept_weights, spans, slots, len(ids) - int(starts[-1]))

"""Weighted negatives: successive sampling, from the tables that `weight_tables` describes.

It is rejection sampling: nodes are proposed by weight, and the positive and those already taken are
rejected. A row with too many rejections goes on by inverse CDF over the bands that are not used up,
which takes about log(count) tries a negative whatever the weights are. Both are exact.
"""

import math
from typing import Any

import numpy as np

from jagtree.core.arrays import Indices, NDArray
from jagtree.core.tdm.sampling import Sample
from jagtree.core.tree import Tree
from jagtree.kernels.budget import Budget
from jagtree.kernels.cpu.sample import draw_key
from jagtree.kernels.jit import inlined, kernel, parallel_for, simd
from jagtree.kernels.jit.memory import prefetch
from jagtree.kernels.tdm.drawing import STEP, bits_at, slot_of, slots_for
from jagtree.kernels.tdm.inclusion import log_chance
from jagtree.kernels.tdm.weight_tables import BAND_WIDTH, WeightTable

_AHEAD = 512
"""Proposals that are made before the first is read, so that their entries can be prefetched."""
_LEAD = np.uint64(32)
"""The prefetch distance. Half are prefetched when proposed, to keep memory busy in both loops."""
_ROWS = 64
"""Rows that go down the layers together."""
_MAX_TRIES = 8
"""Proposals a negative, on average, before a row turns to the bands that are left."""
_SURE = np.uint64(math.exp(-BAND_WIDTH) * 2**64)
"""Random bits below this keep any node of a band."""


def sample_weighted(
    out: NDArray,
    log_q: NDArray,
    tree: Tree,
    table: WeightTable,
    path: NDArray,
    call: Sample,
    budget: Budget,
) -> None:
    """Fills `out` and `log_q`, both [rows, width]."""
    blocks = call.columns.blocks
    arrays = table.log_share, table.entries, table.entry_offsets, table.bands, table.band_offsets
    solved = [table.inclusion(layer, count, budget) for layer, _, count in blocks.tolist()]
    inclusion = np.array(solved, np.float32)
    draws = inclusion, path, blocks, *call.kernel_arguments()
    parallel_for(
        _sample, len(out), out.size * 4, out, log_q, tree.node_ids, *arrays, *draws, budget=budget
    )


@inlined
def _pick(band: Any, bits: Any) -> tuple[Any, float]:
    """An entry of the band, and the log share that it needs to be kept."""
    size = np.uint64(band["size"])
    spare, bar = bits * size, -np.inf
    if spare >= _SURE:
        bar = band["ceiling"] + math.log(spare * 2.0**-64)
    return band["first"] + simd.multiply_high(bits, size), bar


@inlined
def _propose(
    picks: NDArray, bars: NDArray, at: int, count: int, entries: NDArray, bands: NDArray, state: Any
) -> Any:
    """Fills `count` places from `at` on, and gives the stream's new state."""
    choices = np.uint64(len(bands))
    for place in range(np.uint64(at), np.uint64(at + count)):
        state += STEP
        bits = bits_at(state)
        own = simd.multiply_high(bits, choices)
        is_aliased = np.uint64(bits * choices >= bands[own]["threshold"])
        band = bands[own + is_aliased * (np.uint64(bands[own]["alias"]) - own)]
        # The bits that chose a band lie in one interval; Fibonacci hashing spreads them again.
        pick, bars[place] = _pick(band, bits * STEP)
        picks[place] = pick
        if place < _LEAD or place & np.uint64(1):
            prefetch(entries, pick)
    return state


@inlined
def _add_if_new(node: int, taken: NDArray, slots: int) -> bool:
    """Adds a node to the set if it is new. Keys are xored with the positive's, which so is 0."""
    key = np.uint32(node)
    at = slot_of(taken, slots, key)
    is_new: bool = taken[at] != key
    taken[at] = key
    return is_new


@kernel
def _from_the_rest(
    picks: NDArray,
    entries: NDArray,
    bands: NDArray,
    own: int,
    taken: NDArray,
    slots: int,
    state: Any,
) -> int:
    """Fills `picks` with more negatives, and gives their number: fewer only if ids repeat."""
    filled, head = 0, 0
    free = np.int64(bands[0]["first"])  # the first entry that is not taken
    while filled < len(picks) and head < len(bands):
        key = np.uint32(entries[free]["label"] ^ own)
        if taken[slot_of(taken, slots, key)] == key:
            free += 1
            head += free == bands[head]["first"] + np.int64(bands[head]["size"])
            continue
        target = bands[head]["tail"] + math.log(bits_at(state + STEP) * 2.0**-64 + 2.0**-65)
        state += STEP + STEP
        low, high = head, len(bands)
        while high - low > 1:
            middle = (low + high) >> 1
            low, high = (middle, high) if bands[middle]["tail"] > target else (low, middle)
        picks[filled], bar = _pick(bands[low], bits_at(state))
        entry = entries[picks[filled]]
        if entry["log_share"] >= bar:
            filled += _add_if_new(entry["label"] ^ own, taken, slots)
    return filled


@kernel
def _sample(
    start: int,
    stop: int,
    out: NDArray,
    out_log_q: NDArray,
    node_ids: NDArray,
    log_share: NDArray,
    entries: NDArray,
    entry_offsets: Indices,
    all_bands: NDArray,
    band_offsets: Indices,
    inclusion: NDArray,
    path: NDArray,
    blocks: Indices,
    positive: bool,
    key: int,
    first_row: int,
) -> None:
    # One function, since Numba counts references to every array that crosses a call.
    labels_are_ids = node_ids.itemsize == 4
    # The second half is for one row's further proposals.
    picks, bars = np.zeros(2 * _AHEAD + np.int64(_LEAD), np.uint32), np.empty(2 * _AHEAD)
    states = np.empty(_ROWS, np.uint64)
    taken = np.empty(slots_for(blocks[:, 2].max()), np.uint32)
    for top in range(start, stop, _ROWS):
        bottom = min(top + _ROWS, stop)
        for block in range(len(blocks)):
            layer, column, count = blocks[block]
            log_tau, log_scale, rarest = inclusion[block]
            bands = all_bands[band_offsets[layer] : band_offsets[layer + 1]]
            drawable = entry_offsets[layer + 1] - entry_offsets[layer]
            slots = slots_for(count)
            each = min(count + count // 16, _AHEAD) if drawable else 0
            together = _AHEAD // max(each, 1)
            for row in range(top, bottom):
                prefetch(node_ids, np.uint64(max(path[layer, row], 0)))
                prefetch(log_share, np.uint64(max(path[layer, row], 0)))
            for first in range(top, bottom, together):
                last = min(first + together, bottom)
                for row in range(first, last):
                    state = draw_key(key, first_row + row, layer)
                    at = (row - first) * each
                    states[row - first] = _propose(picks, bars, at, each, entries, bands, state)
                for row in range(first, last):
                    position, wanted, own = path[layer, row], 0, 0
                    if position >= 0:
                        wanted = min(count, drawable - (log_share[position] > -np.inf))
                        own = node_ids[position] if labels_are_ids else position
                    if positive:
                        out[row, column - 1] = node_ids[position] if position >= 0 else 0
                        out_log_q[row, column - 1] = 0
                    if positive and position >= 0:
                        # A weight of 0 counts as the rarest, so that the loss stays finite.
                        share = log_share[position] if log_share[position] > -np.inf else rarest
                        out_log_q[row, column - 1] = log_chance(share, log_tau, log_scale)
                    for slot in range(np.uint64(slots if wanted else 0)):
                        taken[slot] = 0

                    to, end = np.uint64(column), np.uint64(column + wanted)
                    at, ready, state = (row - first) * each, each, states[row - first]
                    tries_left = _MAX_TRIES * wanted
                    while to < end:
                        for place in range(np.uint64(at), np.uint64(at + ready)):
                            prefetch(entries, np.uint64(picks[place + _LEAD]))
                            entry = entries[picks[place]]
                            label, share = entry["label"], entry["log_share"]
                            if share >= bars[place] and _add_if_new(label ^ own, taken, slots):
                                out[row, to], out_log_q[row, to] = label, share
                                to += np.uint64(1)
                                if to == end:
                                    break
                        tries_left -= ready
                        if to == end or tries_left <= 0:
                            break
                        at, ready = _AHEAD, min(2 * int(np.int64(end - to)) + 2, _AHEAD)
                        state = _propose(picks, bars, at, ready, entries, bands, state)
                    if to < end:
                        rest = np.empty(np.int64(end - to), np.uint32)
                        found = _from_the_rest(rest, entries, bands, own, taken, slots, state)
                        for pick in rest[:found]:
                            entry = entries[pick]
                            out[row, to], out_log_q[row, to] = entry["label"], entry["log_share"]
                            to += np.uint64(1)

                    for slot in range(np.uint64(column), to):
                        out_log_q[row, slot] = log_chance(out_log_q[row, slot], log_tau, log_scale)
                    if not labels_are_ids:
                        for slot in range(np.uint64(column), to):
                            out[row, slot] = node_ids[out[row, slot]]
                    for slot in range(to, np.uint64(column + count)):
                        out[row, slot], out_log_q[row, slot] = 0, 0

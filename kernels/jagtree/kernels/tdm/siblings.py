"""Negatives under the positive's own parent."""

import numpy as np

from jagtree.core.arrays import Indices, NDArray
from jagtree.core.tdm.sampling import Sample
from jagtree.core.tree import Tree
from jagtree.kernels.budget import Budget
from jagtree.kernels.cpu.sample import draw_key
from jagtree.kernels.jit import kernel, parallel_for, simd
from jagtree.kernels.tdm.drawing import STEP, bits_at, slot_of, slots_for


def sample_siblings(out: NDArray, tree: Tree, path: NDArray, call: Sample, budget: Budget) -> None:
    """Fills `out`, [rows, width]."""
    columns = tree.node_ids, tree.parents, tree.child_ranges
    draws = path, call.columns.blocks, *call.kernel_arguments()
    parallel_for(_sample, len(out), out.size + path.size * 20, out, *columns, *draws, budget=budget)


@kernel
def _sample(
    start: int,
    stop: int,
    out: NDArray,
    node_ids: NDArray,
    parents: NDArray,
    child_ranges: NDArray,
    path: NDArray,
    blocks: Indices,
    positive: bool,
    key: int,
    first_row: int,
) -> None:
    out[start:stop] = 0
    for block in range(len(blocks)):
        layer, column, count = blocks[block]
        taken = np.empty(slots_for(count), np.uint32)
        for row in range(start, stop):
            position = path[layer, row]
            if position < 0:
                continue
            if positive:
                out[row, column - 1] = node_ids[position]
            first, size = child_ranges[parents[position]]
            wanted = min(count, size - 1)
            slots, state = slots_for(wanted), draw_key(key, first_row + row, layer)
            taken[:slots] = 0
            for filled in range(wanted):
                # Floyd's algorithm draws from 1 to size - 1, and inside-out Fisher-Yates shuffles.
                highest = size - wanted + filled
                state += STEP
                pick = np.int64(simd.multiply_high(bits_at(state), np.uint64(highest))) + 1
                if taken[slot_of(taken, slots, np.uint32(pick))]:
                    pick = highest
                taken[slot_of(taken, slots, np.uint32(pick))] = pick
                state += STEP
                place = column + np.int64(simd.multiply_high(bits_at(state), np.uint64(filled + 1)))
                out[row, column + filled] = out[row, place]
                out[row, place] = node_ids[first + pick - (first + pick <= position)]

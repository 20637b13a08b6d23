"""Paths up a tree, and uniform negatives as `primitives.permutation` describes them."""

from typing import Any

import numpy as np

from jagtree.core.arrays import Indices, NDArray
from jagtree.core.tdm.sampling import Sample
from jagtree.core.tree import Tree
from jagtree.kernels.budget import Budget
from jagtree.kernels.jit import inlined, kernel, parallel_for, simd
from jagtree.kernels.primitives import hashes
from jagtree.kernels.primitives.permutation import block_table

_LANES = simd.REGISTER_BYTES
"""Rows drawn at once: four registers' worth, to hide the latency of the multiplies."""
_CLIMBERS = 256
"""Rows whose paths are found at once: a multiple of `_LANES`."""
_STEP = np.uint64(hashes.SPLITMIX_STEP)
_FIRST, _SECOND = np.uint64(hashes.SPLITMIX_FIRST), np.uint64(hashes.SPLITMIX_SECOND)


def paths(out: NDArray, tree: Tree, leaves: NDArray, budget: Budget) -> None:
    """`out[layer, i]` is the position of `leaves[i]`'s ancestor there, or -1 below the leaf."""
    links = tree.parents, tree.layer_offsets, tree.fan_out_bits
    parallel_for(_paths, len(leaves), out.size * 2, out, leaves, *links, budget=budget)


@kernel
def _paths(
    start: int,
    stop: int,
    out: NDArray,
    leaves: NDArray,
    parents: NDArray,
    layer_offsets: Indices,
    fan_out_bits: Indices,
) -> None:
    _climb(out, start, leaves[start:stop].copy(), parents, layer_offsets, fan_out_bits)


@inlined
def _climb(
    out: NDArray,
    column: int,
    here: NDArray,
    parents: NDArray,
    layer_offsets: Indices,
    fan_out_bits: Indices,
) -> None:
    """All rows climb one layer at a time, so that their cache misses overlap."""
    for layer in range(len(out) - 1, -1, -1):
        found, first, bits = out[layer, column:], layer_offsets[layer], fan_out_bits[layer]
        for i in range(len(here)):
            found[i] = here[i] if here[i] >= first else -1
        if bits >= 0:
            above = layer_offsets[layer - 1] if layer else 0
            for i in range(len(here)):
                parent = above + (np.uint32(here[i] - first) >> bits)
                here[i] = parent if here[i] >= first else here[i]
        else:
            for i in range(len(here)):
                if here[i] >= first:
                    here[i] = parents[np.uint32(here[i])]


def sample(out: NDArray, tree: Tree, leaves: NDArray, call: Sample, budget: Budget) -> None:
    rows = len(leaves)
    cost = out.size + 8 * rows * len(tree.layer_sizes)
    nodes = tree.parents, tree.layer_offsets, tree.fan_out_bits, tree.node_ids, tree.ids_in_order
    draws = leaves, block_table(tree, call.columns), *call.kernel_arguments()
    parallel_for(_sample, -(-rows // _LANES), cost, out, *nodes, *draws, budget=budget)


@inlined
def draw_key(key: int, row: int, layer: int) -> Any:
    """SplitMix64 of the call's key, the row and the layer."""
    mixed = np.uint64(key) + np.uint64(row * 256 + layer) * _STEP
    mixed = (mixed ^ mixed >> np.uint64(30)) * _FIRST
    mixed = (mixed ^ mixed >> np.uint64(27)) * _SECOND
    return mixed ^ mixed >> np.uint64(31)


@inlined
def _round(half: Any, key: Any, key_step: Any) -> Any:
    mixed = (half ^ key_step) * key
    return (mixed ^ (mixed >> 15)) * hashes.ROUND_MULTIPLIER


@inlined
def _permute(x: Any, key: Any, key_step: Any, low_bits: int, high_range: int, pairs: int) -> Any:
    low_mask = (1 << low_bits) - 1
    low, high = x & low_mask, x >> low_bits
    for _ in range(pairs):
        high = high + simd.scale(_round(low, key, key_step), high_range)
        high = simd.minimum(high, high - high_range)  # which wraps if it is in range
        key = key + key_step
        low = (low + (_round(high, key, key_step) >> (32 - low_bits))) & low_mask
        key = key + key_step
    return (high << low_bits) + low


@kernel
def _sample(
    start: int,
    stop: int,
    out: NDArray,
    parents: NDArray,
    layer_offsets: Indices,
    fan_out_bits: Indices,
    node_ids: NDArray,
    in_order: bool,
    leaves: NDArray,
    blocks: Indices,
    positive: bool,
    key: int,
    first_row: int,
) -> None:
    scratch = np.zeros((3 + simd.SQUARE, _LANES), np.uint32)
    keys, key_steps, skipped, drawn = scratch[0], scratch[1], scratch[2], scratch[3:]
    path = np.empty((len(layer_offsets) - 1, _CLIMBERS), np.int32)
    zeros = simd.load(drawn, 0, 0, _LANES)
    for top in range(start * _LANES, stop * _LANES, _LANES):
        rows, climbed = out[top : top + _LANES], (top - start * _LANES) % _CLIMBERS
        if not climbed:
            climbers = leaves[top : top + _CLIMBERS].copy()
            _climb(path, 0, climbers, parents, layer_offsets, fan_out_bits)
        for block in range(len(blocks)):
            layer, column, count, first, others, is_range, lowest, bits, high, pairs = blocks[block]
            positions = path[layer, climbed:]
            # Two separate loops: the first overlaps its cache misses, and the second vectorises.
            for lane in range(len(rows)):
                position = max(positions[lane], first)
                node = lowest + position - first if in_order else node_ids[np.uint64(position)]
                if positive:
                    rows[lane, np.uint64(column - 1)] = node
                skipped[lane] = node - lowest if is_range else position - first
            for lane in range(len(rows) if count else 0):
                own = draw_key(key, first_row + top + lane, layer)
                # An odd key and an even step, so that every round's key is odd.
                keys[lane] = own | np.uint64(1)
                key_steps[lane] = (own >> np.uint64(33)) * np.uint64(2)
            own_keys = simd.load(keys, 0, _LANES, _LANES)
            own_steps = simd.load(key_steps, 0, _LANES, _LANES)
            positives = simd.load(skipped, 0, _LANES, _LANES)
            # In a small layer, most cycle walks pass through the last number: permute it once.
            last = (high << bits) - 1
            beyond = zeros + last
            if others <= last < count * _LANES:
                beyond = _permute(beyond, own_keys, own_steps, bits, high, pairs)
            for j in range(count):
                x = _permute(zeros + j, own_keys, own_steps, bits, high, pairs)
                x = simd.where_at_least(x, last, beyond)
                while simd.any_at_least(x, others):
                    again = _permute(x, own_keys, own_steps, bits, high, pairs)
                    x = simd.where_at_least(x, others, again)
                x = simd.where_at_least(x, positives, x + 1)
                line, base = j % simd.SQUARE, lowest if is_range else first
                simd.store(drawn, line * _LANES, _LANES, x)
                # A vector holds a column, so 8 x 8 squares are transposed into rows. A partial
                # square writes too far, and the next blocks overwrite that.
                if len(rows) < _LANES or column + j - line + simd.SQUARE > out.shape[1]:
                    for lane in range(len(rows)):
                        rows[lane, np.uint64(column + j)] = base + drawn[np.uint64(line), lane]
                elif line == simd.SQUARE - 1 or j == count - 1:
                    for lane in range(0, _LANES, simd.SQUARE):
                        simd.store_transposed(rows, lane, column + j - line, drawn, base)
            if not is_range:  # in a pass of their own, so that the cache misses overlap
                for lane in range(len(rows)):
                    for slot in range(np.uint64(column), np.uint64(column + count)):
                        rows[lane, slot] = node_ids[np.uint64(rows[lane, slot])]
            for lane in range(len(rows)):
                if positions[lane] < 0:
                    rows[lane, column - positive : column + count] = 0

"""Paths up a tree, and uniform negatives as `primitives.permutation` describes them."""

import torch
import triton.language as tl
from torch import Tensor

from jagtree.core.arrays import NDArray
from jagtree.core.tdm.sampling import Sample
from jagtree.core.tree import Tree
from jagtree.kernels.budget import Budget
from jagtree.kernels.gpu.launch import device_function, gpu_kernel, launch
from jagtree.kernels.gpu.lookup import IdIndex, find_positions, item_index
from jagtree.kernels.gpu.resident import resident, resident_blocks
from jagtree.kernels.gpu.tiling import tile_positions
from jagtree.kernels.gpu.transfer import upload
from jagtree.kernels.primitives import hashes
from jagtree.kernels.primitives.permutation import Block

PATH_TILE = 128
ROWS, COLUMNS = 32, 8
SPAN = 256
"""The most negatives of a row that one program draws."""

_FIELDS = tl.constexpr(len(Block._fields))
_STEP = tl.constexpr(hashes.SPLITMIX_STEP)
_FIRST, _SECOND = tl.constexpr(hashes.SPLITMIX_FIRST), tl.constexpr(hashes.SPLITMIX_SECOND)
_ROUND_MULTIPLIER = tl.constexpr(hashes.ROUND_MULTIPLIER)


def paths(out: Tensor, tree: Tree, ids: Tensor, are_items: bool) -> None:
    index = item_index(tree, out.device) if are_items else IdIndex(None, None, 0, len(tree.parents))
    links = (resident(tree, name, out.device) for name in ("parents", "layer_offsets"))
    launch(_paths, -(-len(ids) // PATH_TILE), out, *links, ids, *index, *out.shape, TILE=PATH_TILE)


@gpu_kernel
def _paths(
    out_ptr: tl.tensor,  # [layers, rows]
    parents_ptr: tl.tensor,
    layer_offsets_ptr: tl.tensor,
    ids_ptr: tl.tensor,  # [rows]
    known_ptr: tl.tensor,  # the four fields of IdIndex
    positions_ptr: tl.tensor,
    lowest: tl.int64,
    size: tl.int64,
    layers: tl.int64,
    rows: tl.int64,
    TILE: tl.constexpr,
) -> None:
    # A program finds TILE leaves, climbs, and writes their ancestors' positions: -1 below a leaf.
    row = tile_positions(TILE)
    ids = tl.load(ids_ptr + row, row < rows, 0)
    here = find_positions(ids, known_ptr, positions_ptr, lowest, size)
    layer = tl.cast(layers, tl.int64)
    while layer > 0:
        layer -= 1
        on_layer = here >= tl.load(layer_offsets_ptr + layer)
        tl.store(out_ptr + layer * rows + row, tl.where(on_layer, here, -1), row < rows)
        here = tl.where(on_layer, tl.load(parents_ptr + here, on_layer, 0), here)


def sample(out: Tensor, tree: Tree, leaves: NDArray, call: Sample, budget: Budget) -> None:
    path = torch.empty((len(tree.layer_sizes), len(out)), dtype=torch.int32, device=out.device)
    paths(path, tree, upload(leaves, out.device), are_items=False)
    sample_paths(out, None, None, tree, path, call)


def sample_paths(
    out: Tensor, labels: Tensor | None, mask: Tensor | None, tree: Tree, paths: Tensor, call: Sample
) -> None:
    node_ids = resident(tree, "node_ids", out.device)
    blocks = resident_blocks(tree, call.columns, out.device)
    spans = max(1, -(-max(call.columns.negatives) // SPAN))
    programs = -(-len(out) // ROWS) * len(blocks) * spans
    numbers = *out.shape, len(blocks), spans, *map(int, call.kernel_arguments())
    # With one warp, asking whether any lane is still cycle-walking takes no barrier.
    shape = {"ROWS": ROWS, "COLUMNS": COLUMNS, "SPAN": SPAN, "num_warps": 1}
    launch(_sample, programs, out, labels, mask, node_ids, paths, blocks, *numbers, **shape)


@device_function
def _draw_key(key: tl.tensor, row: tl.tensor, layer: tl.tensor) -> tl.tensor:
    mixed = key.to(tl.uint64) + (row * 256 + layer).to(tl.uint64) * _STEP
    mixed = (mixed ^ (mixed >> 30)) * _FIRST
    mixed = (mixed ^ (mixed >> 27)) * _SECOND
    return mixed ^ (mixed >> 31)


@device_function
def _round(half: tl.tensor, key: tl.tensor, key_step: tl.tensor) -> tl.tensor:
    mixed = (half ^ key_step) * key
    return (mixed ^ (mixed >> 15)) * _ROUND_MULTIPLIER


@device_function
def _permute(
    x: tl.tensor,
    key: tl.tensor,
    key_step: tl.tensor,
    low_bits: tl.tensor,
    high_range: tl.tensor,
    pairs: tl.tensor,
) -> tl.tensor:
    # All uint32.
    low_mask = (1 << low_bits) - 1
    low, high = x & low_mask, x >> low_bits
    for _ in tl.range(0, pairs, loop_unroll_factor=1):
        high += tl.umulhi(_round(low, key, key_step), high_range)
        high = tl.minimum(high, high - high_range)
        key += key_step
        low = (low + (_round(high, key, key_step) >> (32 - low_bits))) & low_mask
        key += key_step
    return (high << low_bits) + low


@device_function
def _store(
    out_ptr: tl.tensor,
    labels_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    slot: tl.tensor,
    node: tl.tensor,
    is_node: tl.tensor,
    label: tl.constexpr,
    inside: tl.tensor,
) -> None:
    tl.store(out_ptr + slot, node, inside)
    if labels_ptr is not None:
        tl.store(labels_ptr + slot, tl.where(is_node, label, 0), inside)
    if mask_ptr is not None:
        tl.store(mask_ptr + slot, is_node, inside)


@gpu_kernel
def _sample(
    out_ptr: tl.tensor,  # [rows, width]
    labels_ptr: tl.tensor,  # likewise, or None
    mask_ptr: tl.tensor,  # likewise, or None
    node_ids_ptr: tl.tensor,
    path_ptr: tl.tensor,  # [layers, rows]
    blocks_ptr: tl.tensor,  # [blocks, the fields of Block]
    rows: tl.int64,
    width: tl.int64,
    blocks: tl.int32,
    spans: tl.int32,
    positive: tl.int32,
    key: tl.int64,
    first_row: tl.int64,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    SPAN: tl.constexpr,
) -> None:
    # A program owns one span of one block for ROWS rows, and draws it COLUMNS at a time. Programs
    # that share rows are neighbours, so that their short stores merge in the cache.
    number: tl.constexpr = out_ptr.dtype.element_ty
    program = tl.program_id(0)
    row = (program // spans // blocks).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    block, begin = blocks_ptr + program // spans % blocks * _FIELDS, program % spans * SPAN
    layer, column = tl.load(block), tl.load(block + 1)
    end = tl.minimum(tl.load(block + 2), begin + SPAN).to(tl.int32)
    first, others = tl.load(block + 3), tl.load(block + 4).to(tl.uint32)
    is_range, lowest = tl.load(block + 5) != 0, tl.load(block + 6)
    low_bits, high_range = tl.load(block + 7).to(tl.uint32), tl.load(block + 8).to(tl.uint32)
    pairs = tl.load(block + 9).to(tl.int32)

    position = tl.load(path_ptr + layer * rows + row, row < rows, -1)
    node = tl.load(node_ids_ptr + position, position >= 0, 0)
    slot, has_positive = row * width + column, (row < rows) & (positive != 0) & (begin == 0)
    _store(out_ptr, labels_ptr, mask_ptr, slot - 1, node, position >= 0, 1, has_positive)

    skipped = tl.where(is_range, node - lowest, position - first).to(tl.uint32)[:, None]
    own = _draw_key(key, first_row + row, layer)[:, None]
    own_key, own_step = own.to(tl.uint32) | 1, (own >> 33).to(tl.uint32) * 2
    for start in range(begin, end, COLUMNS):
        negative = start + tl.arange(0, COLUMNS)[None, :]
        drawing = (position >= 0)[:, None] & (negative < end)
        x = tl.broadcast_to(tl.minimum(negative, end - 1), (ROWS, COLUMNS)).to(tl.uint32)
        x = _permute(x, own_key, own_step, low_bits, high_range, pairs)
        while tl.max(x) >= others:
            again = _permute(x, own_key, own_step, low_bits, high_range, pairs)
            x = tl.where(x >= others, again, x)
        x += (x >= skipped).to(tl.uint32)
        if is_range:
            drawn = tl.where(drawing, lowest.to(number) + x.to(number), 0)
        else:
            drawn = tl.load(node_ids_ptr + first + x, drawing, 0).to(number)
        inside = (row < rows)[:, None] & (negative < end)
        _store(out_ptr, labels_ptr, mask_ptr, slot[:, None] + negative, drawn, drawing, 0, inside)

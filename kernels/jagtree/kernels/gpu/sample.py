"""Paths up a tree, and uniform negatives as `primitives.permutation` describes them."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
import triton.language as tl
from torch import Tensor

from jagtree.core.arrays import Device, NDArray, to_device
from jagtree.core.tdm.sampling import Sample
from jagtree.core.tree import Tree
from jagtree.kernels.gpu.launch import device_function, gpu_kernel, launch
from jagtree.kernels.gpu.tiling import tile_positions
from jagtree.kernels.gpu.transfer import upload_tables
from jagtree.kernels.primitives import hashes
from jagtree.kernels.primitives.permutation import Block, block_table

PATH_TILE = 128
ROWS, COLUMNS = 32, 8
SPAN = 256
"""The most negatives of a row that one program draws."""

_FIELDS = tl.constexpr(len(Block._fields))
_STEP = tl.constexpr(hashes.SPLITMIX_STEP)
_FIRST, _SECOND = tl.constexpr(hashes.SPLITMIX_FIRST), tl.constexpr(hashes.SPLITMIX_SECOND)
_ROUND_MULTIPLIER = tl.constexpr(hashes.ROUND_MULTIPLIER)


class Resident(NamedTuple):
    node_ids: Tensor
    parents: Tensor
    layer_offsets: Tensor


_residents: WeakKeyDictionary[Tree, dict[Device, Resident]] = WeakKeyDictionary()


def resident(tree: Tree, device: Device) -> Resident:
    """What sampling reads of a tree: sent to the device once, and freed with the tree."""
    copies = _residents.setdefault(tree, {})
    if device not in copies:
        # A blocking copy: any stream may read it next, and no tree stays in pinned memory.
        columns = tree.node_ids, tree.parents, tree.layer_offsets
        copies[device] = Resident(*(to_device(column, device) for column in columns))
    if device.type == "cuda":  # if the tree is freed, its memory must outlast this stream's kernels
        stream = torch.cuda.current_stream(device)
        for column in copies[device]:
            column.record_stream(stream)
    return copies[device]


@gpu_kernel
def _paths(
    out_ptr: tl.tensor,  # [layers, rows]
    parents_ptr: tl.tensor,
    layer_offsets_ptr: tl.tensor,
    leaves_ptr: tl.tensor,  # [rows]
    layers: tl.int64,
    rows: tl.int64,
    TILE: tl.constexpr,
) -> None:
    # A program climbs from TILE leaves, and writes their ancestors' positions: -1 below a leaf.
    row = tile_positions(TILE)
    here = tl.load(leaves_ptr + row, row < rows, 0).to(tl.int32)
    layer = tl.cast(layers, tl.int64)
    while layer > 0:
        layer -= 1
        on_layer = here >= tl.load(layer_offsets_ptr + layer)
        tl.store(out_ptr + layer * rows + row, tl.where(on_layer, here, -1), row < rows)
        here = tl.where(on_layer, tl.load(parents_ptr + here, on_layer, 0), here)


def sample(out: Tensor, tree: Tree, leaves: NDArray, call: Sample) -> None:
    node_ids, *links = resident(tree, out.device)
    blocks = block_table(tree, call.columns)
    own_leaves, own_blocks = upload_tables([leaves.astype("int64"), blocks.ravel()], out.device)
    path = torch.empty((len(tree.layer_sizes), len(out)), dtype=torch.int32, device=out.device)
    launch(_paths, -(-len(out) // PATH_TILE), path, *links, own_leaves, *path.shape, TILE=PATH_TILE)
    spans = max(1, -(-max(call.columns.negatives) // SPAN))
    programs = -(-len(out) // ROWS) * len(blocks) * spans
    numbers = *out.shape, len(blocks), spans, *map(int, call.kernel_arguments())
    # With one warp, asking whether any lane is still cycle-walking takes no barrier.
    shape = {"ROWS": ROWS, "COLUMNS": COLUMNS, "SPAN": SPAN, "num_warps": 1}
    launch(_sample, programs, out, node_ids, path, own_blocks, *numbers, **shape)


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


@gpu_kernel
def _sample(
    out_ptr: tl.tensor,  # [rows, width]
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
    target = out_ptr + row * width + column
    tl.store(target - 1, node.to(number), (row < rows) & (positive != 0) & (begin == 0))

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
        tl.store(target[:, None] + negative, drawn, (row < rows)[:, None] & (negative < end))

"""Paths up a tree, and uniform negatives as `kernels.draws` describes them."""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import triton.language as tl
from torch import Tensor

from jagtree.core.arrays import Device, Host, Indices, to_device
from jagtree.core.tree import Tree
from jagtree.kernels import hashes
from jagtree.kernels.draws import Block
from jagtree.kernels.gpu.launch import device_function, gpu_kernel, launch
from jagtree.kernels.gpu.tiling import tile_positions
from jagtree.kernels.gpu.transfer import upload, upload_tables

PATH_TILE = 128
ROWS, COLUMNS = 16, 32

_FIELDS = tl.constexpr(len(Block._fields))
_STEP = tl.constexpr(hashes.SPLITMIX_STEP)
_FIRST, _SECOND = tl.constexpr(hashes.SPLITMIX_FIRST), tl.constexpr(hashes.SPLITMIX_SECOND)
_ROUND_FIRST, _ROUND_SECOND = tl.constexpr(hashes.ROUND_FIRST), tl.constexpr(hashes.ROUND_SECOND)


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
    return copies[device]


def paths(out: Tensor, tree: Tree, leaves: Host) -> None:
    """`out[layer, i]` is the position of `leaves[i]`'s ancestor there, or -1 below the leaf."""
    _, parents, layer_offsets = resident(tree, out.device)
    arguments = parents, layer_offsets, upload(leaves, out.device), *out.shape
    launch(_paths, -(-len(leaves) // PATH_TILE), out, *arguments, TILE=PATH_TILE)


@gpu_kernel("out_ptr")
def _paths(
    out_ptr: Any,  # [layers, rows]
    parents_ptr: Any,
    layer_offsets_ptr: Any,
    leaves_ptr: Any,  # [rows]
    layers: tl.int64,
    rows: tl.int64,
    TILE: tl.constexpr,
) -> None:
    # A program climbs from TILE leaves.
    row = tile_positions(TILE)
    here = tl.load(leaves_ptr + row, row < rows, 0)
    layer = tl.cast(layers, tl.int64)
    while layer > 0:
        layer -= 1
        on_layer = here >= tl.load(layer_offsets_ptr + layer)
        tl.store(out_ptr + layer * rows + row, tl.where(on_layer, here, -1), row < rows)
        here = tl.where(on_layer, tl.load(parents_ptr + here, on_layer, 0), here)


def sample(
    out: Tensor, tree: Tree, path: Tensor, blocks: Indices, positive: bool, key: int, first_row: int
) -> None:
    """Fills `out`, [rows, width], from the rows' paths."""
    rows, width = out.shape
    column_blocks = np.repeat(np.arange(len(blocks)), Block(*blocks.T).negatives + positive)
    tables = upload_tables([blocks.reshape(-1), column_blocks], out.device)
    chunks = -(-width // COLUMNS)
    arguments = (
        resident(tree, out.device).node_ids,
        path,
        *tables,
        rows,
        width,
        chunks,
        key,
        first_row,
    )
    launch(_sample, -(-rows // ROWS) * chunks, out, *arguments, ROWS=ROWS, COLUMNS=COLUMNS)


@device_function
def _round(half: Any, key: Any) -> Any:
    mixed = (half ^ key) * _ROUND_FIRST
    return (mixed ^ (mixed >> 15)) * _ROUND_SECOND


@device_function
def _permute(x: Any, key: Any, key_step: Any, low_bits: Any, high_range: Any, pairs: Any) -> Any:
    # All uint32. Columns differ in their rounds, so the tile takes as many as any of them needs.
    high = x >> low_bits
    low = x - (high << low_bits)
    done, most = tl.zeros((), tl.uint32), tl.max(pairs)
    while done < most:
        mixed = high + tl.umulhi(_round(low, key), high_range)
        high = tl.where(done < pairs, tl.minimum(mixed, mixed - high_range), high)
        key += key_step
        mixed = (low << (32 - low_bits)) + _round(high, key)
        low = tl.where(done < pairs, mixed >> (32 - low_bits), low)
        key += key_step
        done += 1
    return (high << low_bits) + low


@gpu_kernel("out_ptr")
def _sample(
    out_ptr: Any,  # [rows, width]
    node_ids_ptr: Any,
    path_ptr: Any,  # [layers, rows]
    blocks_ptr: Any,  # [sampled layers, the fields of Block]
    column_blocks_ptr: Any,  # [width]
    rows: tl.int64,
    width: tl.int64,
    chunks: tl.int64,
    key: tl.int64,
    first_row: tl.int64,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    # A program owns ROWS x COLUMNS of the output.
    program = tl.program_id(0).to(tl.int64)
    row = (program // chunks * ROWS + tl.arange(0, ROWS))[:, None]
    column = (program % chunks * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    inside = (row < rows) & (column < width)
    block = blocks_ptr + tl.load(column_blocks_ptr + tl.minimum(column, width - 1)) * _FIELDS
    layer, negative = tl.load(block), column - tl.load(block + 1)  # the positive is negative -1
    first, others = tl.load(block + 3), tl.load(block + 4).to(tl.uint32)
    is_range, lowest = tl.load(block + 5) != 0, tl.load(block + 6)
    low_bits, high_range = tl.load(block + 7).to(tl.uint32), tl.load(block + 8).to(tl.uint32)
    pairs = tl.load(block + 9).to(tl.uint32)

    position = tl.load(path_ptr + layer * rows + row, inside, -1)
    node = tl.load(node_ids_ptr + position, position >= 0, 0).to(tl.int64)
    drawing = (position >= 0) & (negative >= 0)

    own = (
        tl.cast(key, tl.int64).to(tl.uint64, bitcast=True)
        + ((first_row + row) * 256 + layer).to(tl.uint64, bitcast=True) * _STEP
    )
    own = (own ^ (own >> 30)) * _FIRST
    own = (own ^ (own >> 27)) * _SECOND
    own ^= own >> 31
    own_key, own_step = own.to(tl.uint32), (own >> 32).to(tl.uint32) | 1

    x = tl.where(drawing, negative, 0).to(tl.uint32)
    walking = drawing
    while tl.max(walking.to(tl.int32)) > 0:
        x = tl.where(walking, _permute(x, own_key, own_step, low_bits, high_range, pairs), x)
        walking &= x >= others
    drawn = x.to(tl.int64)
    drawn += (drawn >= tl.where(is_range, node - lowest, position - first)).to(tl.int64)
    looked_up = tl.load(node_ids_ptr + first + drawn, drawing & ~is_range, 0)
    node = tl.where(drawing, tl.where(is_range, lowest + drawn, looked_up), node)
    tl.store(out_ptr + row * width + column, node.to(out_ptr.dtype.element_ty), inside)

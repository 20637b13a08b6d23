"""The children of nodes: first their ranges, which give the result's width, then the result."""

import torch
import triton.language as tl
from torch import Tensor

from jagtree.core.tree import Tree
from jagtree.kernels.gpu.launch import gpu_kernel, launch
from jagtree.kernels.gpu.lookup import find_positions, node_index
from jagtree.kernels.gpu.resident import resident
from jagtree.kernels.gpu.tiling import matrix_tiles, tile_cells, tile_positions
from jagtree.kernels.gpu.transfer import download

TILE = 256


def child_ranges(out: Tensor, tree: Tree, ids: Tensor) -> tuple[int, int]:
    ranges, index = resident(tree, "child_ranges", out.device), node_index(tree, out.device)
    launch(_child_ranges, -(-len(ids) // TILE), out, ranges, ids, *index, len(ids), TILE=TILE)
    fewest, most = download(torch.stack(out[1].aminmax())).tolist()
    return fewest, most


@gpu_kernel
def _child_ranges(
    out_ptr: tl.tensor,  # [2, rows]
    ranges_ptr: tl.tensor,  # [nodes, 2]
    ids_ptr: tl.tensor,  # [rows]
    known_ptr: tl.tensor,  # the four fields of IdIndex
    positions_ptr: tl.tensor,
    lowest: tl.int64,
    size: tl.int64,
    rows: tl.int64,
    TILE: tl.constexpr,
) -> None:
    row = tile_positions(TILE)
    ids = tl.load(ids_ptr + row, row < rows, 0)
    position = find_positions(ids, known_ptr, positions_ptr, lowest, size)
    entry = ranges_ptr + position.to(tl.int64) * 2
    tl.store(out_ptr + row, tl.load(entry, position >= 0, 0), row < rows)
    tl.store(out_ptr + rows + row, tl.load(entry + 1, position >= 0, -1), row < rows)


def children(
    out: Tensor, mask: Tensor, is_leaf: Tensor, items: Tensor, tree: Tree, ranges: Tensor
) -> None:
    columns = (resident(tree, name, out.device) for name in ("node_ids", "node_items", "item_ids"))
    programs, *tiles = matrix_tiles(len(out), out.shape[1], TILE)
    arrays = out, mask, is_leaf, items, ranges, *columns
    launch(_children, programs, *arrays, *out.shape, *tiles, TILE=TILE)


@gpu_kernel
def _children(
    out_ptr: tl.tensor,  # [rows, width], as are the next three
    mask_ptr: tl.tensor,
    is_leaf_ptr: tl.tensor,
    items_ptr: tl.tensor,
    ranges_ptr: tl.tensor,  # [2, rows]
    node_ids_ptr: tl.tensor,
    node_items_ptr: tl.tensor,
    item_ids_ptr: tl.tensor,
    rows: tl.int64,
    width: tl.int64,
    shift: tl.int32,
    chunks: tl.int32,
    TILE: tl.constexpr,
) -> None:
    row, column = tile_cells(shift, chunks, TILE)
    slot, inside = row * width + column, (row < rows) & (column < width)
    is_child = column < tl.load(ranges_ptr + rows + row, inside, 0)
    child = tl.load(ranges_ptr + row, inside, 0) + column
    item = tl.load(node_items_ptr + child, is_child, -1)
    tl.store(out_ptr + slot, tl.load(node_ids_ptr + child, is_child, 0), inside)
    tl.store(mask_ptr + slot, is_child, inside)
    tl.store(is_leaf_ptr + slot, item >= 0, inside)
    tl.store(items_ptr + slot, tl.load(item_ids_ptr + item, item >= 0, 0), inside)

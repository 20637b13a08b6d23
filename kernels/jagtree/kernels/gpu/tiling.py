"""Load balancing: programs own equal tiles of the output, and binary-search for their rows."""

import numpy as np
import triton.language as tl

from jagtree.core.arrays import Indices
from jagtree.kernels.gpu.launch import device_function
from jagtree.kernels.jit import kernel


@kernel
def tile_owners(starts: Indices, size: int, tile: int) -> Indices:
    """[tiles + 1] The last run that starts at or before each tile, or run 0 if none does."""
    owners = np.empty(-(-size // tile) + 1, np.int64)
    run = 0
    for index in range(len(owners)):
        while run + 1 < len(starts) and starts[run + 1] <= index * tile:
            run += 1
        owners[index] = run
    return owners


@device_function
def find_runs(position: tl.tensor, starts_ptr: tl.tensor, owners_ptr: tl.tensor) -> tl.tensor:
    # The run of each position in this program's tile, by binary search between the tile's owners.
    first = tl.load(owners_ptr + tl.program_id(0))
    span = (tl.load(owners_ptr + tl.program_id(0) + 1) - first).to(tl.int32) + 1
    run = tl.zeros(position.shape, tl.int32)
    while span > 1:
        half = span >> 1
        run += tl.where(tl.load(starts_ptr + (first + half) + run) <= position, half, 0)
        span -= half
    return first + run


@device_function
def tile_positions(TILE: tl.constexpr) -> tl.tensor:
    return tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)


def matrix_tiles(rows: int, width: int, tile: int) -> tuple[int, int, int]:
    """For [rows, width]: the number of programs, then the `shift` and `chunks` of `tile_cells`."""
    shift = (min(width, tile) - 1).bit_length()
    chunks = -(-width // tile)
    return -(-rows // (tile >> shift)) * chunks, shift, chunks


@device_function
def tile_cells(shift: tl.tensor, chunks: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    # Each lane's row and column. A row takes 2**shift lanes, which spares every lane a division.
    program, lane = tl.program_id(0), tl.arange(0, TILE)
    row = (program // chunks).to(tl.int64) * (TILE >> shift) + (lane >> shift)
    return row, (program % chunks).to(tl.int64) * TILE + (lane & ((1 << shift) - 1))

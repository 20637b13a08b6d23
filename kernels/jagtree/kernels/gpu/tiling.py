"""Programs own equal tiles of the output, whatever the row lengths, and search for their rows."""

from typing import Any

import numpy as np
import triton.language as tl

from jagtree.core.arrays import Indices
from jagtree.kernels.cpu.jit import kernel
from jagtree.kernels.gpu.launch import device_function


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
def find_runs(position: Any, starts_ptr: Any, owners_ptr: Any) -> Any:
    # Likewise for each position of this program's tile. Inside one long run it takes no steps.
    first = tl.load(owners_ptr + tl.program_id(0))
    span = tl.load(owners_ptr + tl.program_id(0) + 1) - first + 1
    run = tl.zeros_like(position) + first
    while span > 1:
        half = span // 2
        run += tl.where(tl.load(starts_ptr + run + half) <= position, half, 0)
        span -= half
    return run


@device_function
def tile_positions(TILE: tl.constexpr) -> Any:
    return tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)

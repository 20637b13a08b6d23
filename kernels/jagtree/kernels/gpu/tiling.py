"""Load balancing: programs own equal tiles of the output, and search the offsets for their rows.

A search gives a row within the offsets, whatever they hold.
"""

import triton.language as tl

from jagtree.kernels.gpu.launch import device_function


@device_function
def tile_positions(TILE: tl.constexpr) -> tl.tensor:
    return tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)


@device_function
def find_row(
    offsets_ptr: tl.tensor, rows: tl.tensor, wanted: tl.tensor, TILE_ITEMS: tl.constexpr
) -> tl.tensor:
    # The last row that starts at or before one item. A 32-ary search: each warp probes 32 rows at
    # once, so a million rows take four dependent loads and no barrier.
    # With TILE_ITEMS, `wanted` is a tile, and row r starts at tile `offsets[r] // TILE_ITEMS + r`.
    # That leaves each row enough tiles, and takes no prefix sum.
    row, span = tl.zeros((), tl.int64), tl.cast(rows, tl.int64)
    while span > 1:
        span = (span + 31) >> 5
        probe = row + (tl.arange(0, 32) + 1) * span
        start = tl.load(offsets_ptr + probe, probe < rows, 0)
        if TILE_ITEMS:
            start = start // TILE_ITEMS + probe
        row += tl.sum(((probe < rows) & (start <= wanted)).to(tl.int32)) * span
    return row


@device_function
def find_rows(
    offsets_ptr: tl.tensor, rows: tl.tensor, lanes: tl.tensor, TILE: tl.constexpr
) -> tl.tensor:
    # The row of each position in this program's tile, where an item has `lanes` positions. The
    # tile's first and last rows are found, and each lane binary-searches between them.
    begin = tl.program_id(0).to(tl.int64) * TILE
    first = find_row(offsets_ptr, rows, begin // lanes, 0)
    span = find_row(offsets_ptr, rows, (begin + (TILE - 1)) // lanes, 0) - first + 1
    position, row = tile_positions(TILE), tl.zeros((TILE,), tl.int64) + first
    while span > 1:
        half = span >> 1
        row += tl.where(tl.load(offsets_ptr + row + half) * lanes <= position, half, 0)
        span -= half
    return row


@device_function
def even_rows(width: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    # `position // width` for this program's tile. Only its start takes a 64-bit division.
    begin = tl.program_id(0).to(tl.int64) * TILE
    first = begin // width
    period = tl.minimum(width, TILE).to(tl.int32)
    left_in_first = tl.minimum((first + 1) * width - begin, TILE).to(tl.int32)
    return first + (tl.arange(0, TILE) + period - left_in_first) // period


@device_function
def is_within(index: tl.tensor, size: tl.tensor) -> tl.tensor:
    # Whether `0 <= index < size`, as one comparison.
    return index.to(tl.uint64) < tl.cast(size, tl.uint64)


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

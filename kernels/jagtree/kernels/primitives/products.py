"""Grouped GEMMs as lists of tiles, which either back end multiplies."""

from typing import NamedTuple

import numpy as np

from jagtree.core.arrays import Indices
from jagtree.core.offsets import expand_ranges

TILE_ROWS = 64


class Products(NamedTuple):
    """Each tile is `out[rows, N] = a[rows, depth] @ b[depth, N] + bias[N]`, on flat arrays."""

    tiles: Indices
    """[tiles, 6]: where out, a, b and bias start; rows; depth."""
    inner: int
    """The length of a's rows in memory."""
    transposed: bool
    """Whether those rows run along the tile's rows, and not along its depth."""
    columns: int


def row_product_tiles(offsets: Indices, inner: int, columns: int) -> Products:
    """For `x[row's items] @ dense[row] + bias[row]`."""
    row, first, count = _tiles(offsets[1:] - offsets[:-1])
    first += offsets[row]
    starts = [first * columns, first * inner, row * (inner * columns), row * columns]
    return Products(np.stack([*starts, count, np.full(len(row), inner)], 1), inner, False, columns)


def outer_sum_tiles(offsets: Indices, inner: int, columns: int) -> Products:
    """For `x[row's items].T @ y[row's items]`."""
    row, first, count = _tiles(np.full(len(offsets) - 1, inner))
    item = offsets[row]
    starts = [(row * inner + first) * columns, item * inner + first, item * columns, 0 * row]
    return Products(np.stack([*starts, count, offsets[row + 1] - item], 1), inner, True, columns)


def _tiles(heights: Indices) -> tuple[Indices, Indices, Indices]:
    """Each tile's matrix, first row in it, and number of rows."""
    counts = (heights + (TILE_ROWS - 1)) // TILE_ROWS
    matrix = np.repeat(np.arange(len(heights)), counts)
    first = expand_ranges(np.zeros_like(counts), counts) * TILE_ROWS
    return matrix, first, np.minimum(heights[matrix] - first, TILE_ROWS)

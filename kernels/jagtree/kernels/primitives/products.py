"""Grouped matrix products as lists of tiles, which either back end multiplies."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jagtree.core.arrays import Array, Indices, dtype_name
from jagtree.core.offsets import expand_ranges

if TYPE_CHECKING:
    from jagtree.kernels.context import Context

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


def row_products(
    context: "Context", offsets: Indices, x: Array, dense: Array, bias: Array
) -> Array:
    """`x[row's items] @ dense[row] + bias[row]`, as `[total, N]`."""
    _, inner, columns = dense.shape
    out = context.empty((x.shape[0], columns), dtype_name(x.dtype))
    if 0 in out.shape:
        return context.give(out)
    row, first, count = _tiles(offsets[1:] - offsets[:-1])
    first += offsets[row]
    starts = [first * columns, first * inner, row * (inner * columns), row * columns]
    tiles = np.stack([*starts, count, np.full(len(row), inner)], 1)
    return _multiply(context, out, x, dense, bias, Products(tiles, inner, False, columns))


def outer_sums(context: "Context", offsets: Indices, x: Array, y: Array) -> Array:
    """`x[row's items].T @ y[row's items]`, as `[rows, K, N]`."""
    rows, inner, columns = len(offsets) - 1, x.shape[1], y.shape[1]
    out = context.empty((rows, inner, columns), dtype_name(x.dtype))
    if 0 in out.shape:
        return context.give(out)
    row, first, count = _tiles(np.full(rows, inner))
    item = offsets[row]
    starts = [(row * inner + first) * columns, item * inner + first, item * columns, 0 * row]
    tiles = np.stack([*starts, count, offsets[row + 1] - item], 1)
    return _multiply(context, out, x, y, None, Products(tiles, inner, True, columns))


def _multiply(
    context: "Context", out: Array, a: Array, b: Array, bias: Array, products: Products
) -> Array:
    flat = [None if each is None else context.take(each).reshape(-1) for each in (a, b, bias)]
    context.primitives.multiply(out.reshape(-1), *flat, products)
    return context.give(out)


def _tiles(heights: Indices) -> tuple[Indices, Indices, Indices]:
    """Each tile's matrix, first row in it, and number of rows."""
    counts = (heights + (TILE_ROWS - 1)) // TILE_ROWS
    matrix = np.repeat(np.arange(len(heights)), counts)
    first = expand_ranges(np.zeros_like(counts), counts) * TILE_ROWS
    return matrix, first, np.minimum(heights[matrix] - first, TILE_ROWS)

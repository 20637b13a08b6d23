"""The `Backend` of the CPU."""

import numpy as np

from jagtree.core.arrays import Array, Chunks, Device, NDArray, to_host
from jagtree.kernels.cpu.checks import check_indices, check_offsets
from jagtree.kernels.cpu.copy import copy_rows, cut_offsets, move_halves, trimmed_lengths
from jagtree.kernels.cpu.cross import count_pairs, cross, distinct, pair_slots
from jagtree.kernels.cpu.ids import bucketize, modulo
from jagtree.kernels.cpu.matmul import outer_sums, row_products
from jagtree.kernels.cpu.positions import kept_positions, number_items
from jagtree.kernels.cpu.sample import sample
from jagtree.kernels.cpu.tables import gather_rows, scatter_add_rows

MULTIPLIES_HALVES = False
download = to_host


def upload(array: Array, device: Device) -> NDArray:
    host = array if type(array) is np.ndarray else to_host(array)
    flags = host.flags
    return host if flags.c_contiguous and flags.aligned else host.copy()


def upload_chunks(source: Chunks) -> Chunks:
    """The copy kernel reads bytes, so unaligned parts need no copy."""
    for part in source.parts:
        if type(part) is not np.ndarray or not part.flags.c_contiguous:
            return Chunks([upload(part, None) for part in source.parts])
    return source

"""The `Backend` of the CPU."""

import numpy as np

from jagtree.core.arrays import Array, Chunks, Device, NDArray, is_tensor, to_host, to_numpy_view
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
    if type(array) is not np.ndarray:
        array = to_numpy_view(array) if is_tensor(array) else to_host(array)
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else array.copy()  # type: ignore[no-any-return]


def in_place(source: Array) -> Array:
    """For the copies, which read bytes by address, and so need no alignment and no NumPy."""
    if type(source) is Chunks and len(source.parts) == 1:
        source = source.parts[0]
    if type(source) is not Chunks:
        is_plain = is_tensor(source) and source.is_cpu and source.is_contiguous()
        return (
            source
            if is_plain and source.data_ptr() and not source.is_neg()
            else upload(source, None)
        )
    for part in source.parts:
        if type(part) is not np.ndarray or not part.flags.c_contiguous:
            return Chunks([upload(part, None) for part in source.parts])
    return source

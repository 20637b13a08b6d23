"""The `Backend` of the CPU."""

import numpy as np

from jagtree.core.arrays import Array, Chunks, Device, NDArray, to_host
from jagtree.kernels.cpu.copy import copy_segments, gather_rows, scatter_add_rows, trimmed_lengths
from jagtree.kernels.cpu.cross import cross, distinct
from jagtree.kernels.cpu.ids import bucketize, modulo
from jagtree.kernels.cpu.matmul import multiply
from jagtree.kernels.cpu.sample import sample

MULTIPLIES_HALVES = False
download = to_host


def upload(array: Array, device: Device) -> NDArray:
    host = to_host(array)
    return host if host.flags.c_contiguous and host.flags.aligned else host.copy()


def upload_chunks(source: Chunks, device: Device) -> Chunks:
    """The copy kernel reads bytes, so unaligned parts need no copy."""
    for part in source.parts:
        if type(part) is not np.ndarray or not part.flags.c_contiguous:
            return Chunks([upload(part, device) for part in source.parts])
    return source

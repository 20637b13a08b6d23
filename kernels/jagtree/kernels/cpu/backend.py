"""The CPU back end. `gpu.primitives` has the same names."""

from jagtree.kernels.cpu.copy import copy_segments, gather_rows, scatter_add_rows, trimmed_lengths
from jagtree.kernels.cpu.cross import cross, distinct
from jagtree.kernels.cpu.ids import bucketize, modulo
from jagtree.kernels.cpu.matmul import MULTIPLIES_HALVES, multiply
from jagtree.kernels.cpu.sample import sample

__all__ = [
    "MULTIPLIES_HALVES",
    "bucketize",
    "copy_segments",
    "cross",
    "distinct",
    "gather_rows",
    "modulo",
    "multiply",
    "sample",
    "scatter_add_rows",
    "trimmed_lengths",
]

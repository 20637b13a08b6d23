"""The GPU back end. `cpu.primitives` has the same names."""

from jagtree.kernels.gpu.copy import copy_segments, gather_rows, scatter_add_rows, trimmed_lengths
from jagtree.kernels.gpu.cross import cross
from jagtree.kernels.gpu.distinct import distinct
from jagtree.kernels.gpu.ids import bucketize, modulo
from jagtree.kernels.gpu.matmul import MULTIPLIES_HALVES, multiply
from jagtree.kernels.gpu.sample import sample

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

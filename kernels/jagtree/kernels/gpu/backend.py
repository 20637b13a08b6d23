"""The `Backend` of a GPU."""

from jagtree.kernels.gpu.children import child_ranges, children
from jagtree.kernels.gpu.copy import copy_segments, gather_rows, scatter_add_rows, trimmed_lengths
from jagtree.kernels.gpu.cross import cross
from jagtree.kernels.gpu.distinct import distinct
from jagtree.kernels.gpu.ids import bucketize, modulo
from jagtree.kernels.gpu.matmul import MULTIPLIES_HALVES, multiply
from jagtree.kernels.gpu.sample import paths, sample, sample_paths
from jagtree.kernels.gpu.transfer import download, upload, upload_chunks

"""The `Backend` of a GPU."""

from jagtree.kernels.gpu.checks import check_and_pad, check_indices, check_offsets
from jagtree.kernels.gpu.children import child_ranges, children
from jagtree.kernels.gpu.copy import copy_rows, cut_offsets, move_halves, trimmed_lengths
from jagtree.kernels.gpu.cross import count_pairs, cross, pair_slots
from jagtree.kernels.gpu.distinct import distinct
from jagtree.kernels.gpu.ids import bucketize, modulo
from jagtree.kernels.gpu.matmul import MULTIPLIES_HALVES, outer_sums, row_products
from jagtree.kernels.gpu.positions import kept_positions, number_items
from jagtree.kernels.gpu.sample import paths, sample, sample_paths
from jagtree.kernels.gpu.tables import gather_rows, scatter_add_rows
from jagtree.kernels.gpu.transfer import download, upload

"""The ops, in process: on Numba for arrays and CPU tensors, on Triton for CUDA tensors.

Results are of the kind that went in, and ops that move floats have gradients.
"""

from jagtree.core import ops as _ops
from jagtree.core.errors import JagtreeError
from jagtree.core.ops.base import function as _function
from jagtree.core.pipeline import Pipeline
from jagtree.core.ragged import Ragged
from jagtree.core.ragged.batch import RaggedBatch
from jagtree.kernels.compiler.explain import explain
from jagtree.kernels.compiler.plan import run
from jagtree.kernels.context import backend
from jagtree.kernels.executor import execute as _execute
from jagtree.kernels.jit.parallel import get_threads, set_threads
from jagtree.kernels.tdm.calls import ancestors, attributes, children, choose_layers, search
from jagtree.kernels.tdm.sampler import sample

cutoff = _function(_ops.Cutoff, _execute)
cross = _function(_ops.Cross, _execute)
to_dense = _function(_ops.ToDense, _execute)
from_dense = _function(_ops.FromDense, _execute)
unpad = _function(_ops.Unpad, _execute)
to_sparse = _function(_ops.ToSparse, _execute)
tile = _function(_ops.Tile, _execute)
topk_index = _function(_ops.TopkIndex, _execute)
concat = _function(_ops.Concat, _execute)
split = _function(_ops.Split, _execute)
bmm_add = _function(_ops.BmmAdd, _execute)
hash_strings = _function(_ops.HashStrings, _execute)
modulo = _function(_ops.Modulo, _execute)
bucketize = _function(_ops.Bucketize, _execute)

__all__ = [
    "JagtreeError",
    "Pipeline",
    "Ragged",
    "RaggedBatch",
    "ancestors",
    "attributes",
    "backend",
    "bmm_add",
    "bucketize",
    "children",
    "choose_layers",
    "concat",
    "cross",
    "cutoff",
    "explain",
    "from_dense",
    "get_threads",
    "hash_strings",
    "modulo",
    "run",
    "sample",
    "search",
    "set_threads",
    "split",
    "tile",
    "to_dense",
    "to_sparse",
    "topk_index",
    "unpad",
]

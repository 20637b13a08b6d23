"""The library: on Numba for arrays and CPU tensors, on Triton for CUDA tensors.

Results are of the kind that went in, and ops that move floats have gradients.
"""

from jagtree.core.errors import InvalidArgumentError, JagtreeError, TooLargeError, UnknownIdError
from jagtree.core.ops import Cut, CutBatch, Halves, Sparse, Value
from jagtree.core.pipeline import Pipeline
from jagtree.core.ragged import Ragged, RaggedBatch
from jagtree.core.strings import Strings
from jagtree.core.tdm.lookups import Ancestors, Attributes, Children
from jagtree.core.tdm.sampling import SampleBatch
from jagtree.core.tdm.search import Retrieved
from jagtree.kernels import ops
from jagtree.kernels.compiler.explain import explain
from jagtree.kernels.compiler.plan import run
from jagtree.kernels.devices import backend
from jagtree.kernels.jit.parallel import get_threads, set_threads
from jagtree.kernels.ops import *
from jagtree.kernels.tdm.calls import ancestors, attributes, children, choose_layers, sample, search

__all__ = [
    "Ancestors",
    "Attributes",
    "Children",
    "Cut",
    "CutBatch",
    "Halves",
    "InvalidArgumentError",
    "JagtreeError",
    "Pipeline",
    "Ragged",
    "RaggedBatch",
    "Retrieved",
    "SampleBatch",
    "Sparse",
    "Strings",
    "TooLargeError",
    "UnknownIdError",
    "Value",
    "ancestors",
    "attributes",
    "backend",
    "children",
    "choose_layers",
    "explain",
    "get_threads",
    "run",
    "sample",
    "search",
    "set_threads",
]
__all__ += ops.__all__

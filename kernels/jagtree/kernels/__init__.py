"""The library: on Numba for arrays and CPU tensors, on Triton for CUDA tensors.

Results are of the kind that went in, and ops that move floats have gradients.
"""

from jagtree.core import public
from jagtree.core.public import *
from jagtree.core.ragged import layout
from jagtree.kernels.compiler.explain import explain
from jagtree.kernels.compiler.plan import run
from jagtree.kernels.devices import backend
from jagtree.kernels.functions.checks import check_in_place
from jagtree.kernels.jit.parallel import get_threads, set_threads
from jagtree.kernels.ops import dense, ids, moves, pairs, positions, products, tables
from jagtree.kernels.ops.dense import *
from jagtree.kernels.ops.ids import *
from jagtree.kernels.ops.moves import *
from jagtree.kernels.ops.pairs import *
from jagtree.kernels.ops.positions import *
from jagtree.kernels.ops.products import *
from jagtree.kernels.ops.tables import *
from jagtree.kernels.tdm.calls import ancestors, attributes, children, choose_layers, sample, search

layout.check_in_place = check_in_place

__all__ = ["ancestors", "attributes", "children", "choose_layers", "sample", "search"]
__all__ += dense.__all__
__all__ += ids.__all__
__all__ += moves.__all__
__all__ += pairs.__all__
__all__ += positions.__all__
__all__ += products.__all__
__all__ += tables.__all__
__all__ += ["backend", "explain", "get_threads", "run", "set_threads"]
__all__ += public.__all__

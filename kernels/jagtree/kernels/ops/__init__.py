"""Each op's public function and its runner: row arithmetic on the host, then a primitive.

A module's `__all__` is what `jagtree.kernels` exports of it.
"""

from jagtree.kernels.ops import dense, ids, moves, pairs, positions, products, structure, tables
from jagtree.kernels.ops.dense import *
from jagtree.kernels.ops.ids import *
from jagtree.kernels.ops.moves import *
from jagtree.kernels.ops.pairs import *
from jagtree.kernels.ops.positions import *
from jagtree.kernels.ops.products import *
from jagtree.kernels.ops.tables import *

__all__ = [
    name
    for module in (dense, ids, moves, pairs, positions, products, tables)
    for name in module.__all__
]

"""Importing this registers every `torch.ops.jagtree` op, as loading an exported program needs."""

from jagtree.core.pytrees import register_pytrees
from jagtree.kernels.functions.dispatch import DECLARATIONS
from jagtree.kernels.functions.library import op_for

OPS = [op_for(declaration).overload for declaration in DECLARATIONS.values()]
register_pytrees()

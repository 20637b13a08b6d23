"""Each ragged op as one dataclass: its arguments, their checks, its result's type and its policy.

What the ops compute is documented on their functions in `jagtree.kernels.ops`.
"""

from jagtree.core.ops import combine, cutoff, dense, ids, structure
from jagtree.core.ops.base import OPS, Op

__all__ = ["OPS", "Op", "combine", "cutoff", "dense", "ids", "structure"]

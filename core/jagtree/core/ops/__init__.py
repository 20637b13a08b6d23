"""Each ragged op as one dataclass: its arguments, their checks, its result's type and its policy.

What the ops compute is documented on their functions in `jagtree.kernels.ops`.
"""

from jagtree.core.ops.base import *
from jagtree.core.ops.combine import *
from jagtree.core.ops.cutoff import *
from jagtree.core.ops.dense import *
from jagtree.core.ops.graph import *
from jagtree.core.ops.ids import *
from jagtree.core.ops.specs import Operand as Operand, Spec as Spec, Value as Value
from jagtree.core.ops.structure import *

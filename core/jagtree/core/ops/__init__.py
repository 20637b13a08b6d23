"""Each ragged op as one dataclass: its arguments, their checks, and its result's type."""

from jagtree.core.ops.base import OPS, Op
from jagtree.core.ops.combine import BmmAdd, Concat, Cross, Halves, Split
from jagtree.core.ops.cutoff import Cut, CutBatch, Cutoff, TopkIndex
from jagtree.core.ops.dense import FromDense, Sparse, Tile, ToDense, ToSparse, Unpad
from jagtree.core.ops.ids import Bucketize, HashStrings, Modulo
from jagtree.core.ops.structure import Input, MakeRagged, WeightsOf

__all__ = [
    "OPS",
    "BmmAdd",
    "Bucketize",
    "Concat",
    "Cross",
    "Cut",
    "CutBatch",
    "Cutoff",
    "FromDense",
    "Halves",
    "HashStrings",
    "Input",
    "MakeRagged",
    "Modulo",
    "Op",
    "Sparse",
    "Split",
    "Tile",
    "ToDense",
    "ToSparse",
    "TopkIndex",
    "Unpad",
    "WeightsOf",
]

"""The types that both `jagtree.kernels` and `jagtree.client` export."""

from jagtree.core.errors import InvalidArgumentError, JagtreeError, TooLargeError, UnknownIdError
from jagtree.core.ops import Cut, CutBatch, Halves, Sparse, Value
from jagtree.core.pipeline import Pipeline
from jagtree.core.ragged import Ragged, RaggedBatch
from jagtree.core.strings import Strings
from jagtree.core.tdm.lookups import Ancestors, Attributes, Children
from jagtree.core.tdm.sampling import SampleBatch
from jagtree.core.tdm.search import Retrieved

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
]

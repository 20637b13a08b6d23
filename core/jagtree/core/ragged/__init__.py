"""`Ragged`, batches of named features, and their conversions."""

from jagtree.core.ragged.batch import DenseBatch, LazyStack, RaggedBatch
from jagtree.core.ragged.features import Features, Many as Many, Named as Named
from jagtree.core.ragged.layout import Layout
from jagtree.core.ragged.ragged import Ragged

__all__ = ["DenseBatch", "Features", "Layout", "LazyStack", "Ragged", "RaggedBatch"]

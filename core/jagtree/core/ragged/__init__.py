"""`Ragged`, batches of named features, and their conversions."""

from jagtree.core.ragged.ragged import Ragged

__all__ = ["Ragged"]

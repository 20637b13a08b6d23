"""How a copy's source and target are divided into rows."""

from typing import NamedTuple

from jagtree.core.arrays import Array


class Rows(NamedTuple):
    """Row `i` is `offsets[i]:offsets[i + 1]`, or `offsets[i]:ends[i]`, or the `i`th `width`."""

    number: int
    offsets: Array | None
    ends: Array | None
    """Only a source has them. Its rows may then lie in any order."""
    width: int
    """-1 with offsets."""
    size: int
    """The items in the array, which may be more than the rows cover."""

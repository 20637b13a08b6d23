"""One side of a cross, as the back ends take it and give it back."""

from typing import NamedTuple

from jagtree.core.arrays import Array, Indices


class Side(NamedTuple):
    ids: Array
    """int64."""
    weights: Array | None
    offsets: Indices


class Distinct(NamedTuple):
    """Row `r` has `counts[r]` distinct ids from `starts[r]`, in order of first appearance."""

    ids: Array
    """In the form that the back end's `cross` wants."""
    weights: Array
    starts: Indices
    counts: Indices
    slots: Array
    """If asked for: where each of the side's ids went."""
    repeats: int
    """How many ids were dropped."""

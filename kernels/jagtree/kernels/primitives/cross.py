"""The sides of a cross, as the back ends take them and give them back."""

from typing import NamedTuple

from jagtree.core.arrays import Array, Indices


class Side(NamedTuple):
    ids: Array
    """int64."""
    weights: Array | None
    offsets: Indices


class Distinct(NamedTuple):
    """The rows of x and then of y, each with its distinct ids in order of first appearance."""

    ids: Array
    """In the form that the back end's `cross` wants."""
    weights: Array
    spans: Indices
    """[rows, 2] Each row's start and count."""
    slots: Array
    """If asked for: where each of the sides' ids went."""
    repeats: int
    """How many ids were dropped."""

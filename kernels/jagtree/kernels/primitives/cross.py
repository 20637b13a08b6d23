"""The sides of a cross, as the back ends take them and give them back."""

from typing import NamedTuple

from jagtree.core.arrays import Array


class Side(NamedTuple):
    ids: Array
    """int64."""
    weights: Array | None
    offsets: Array


class Distinct(NamedTuple):
    """The rows of x and then of y, each with its distinct ids in order of first appearance."""

    ids: Array
    """In the form that the back end's `cross` wants."""
    weights: Array
    spans: Array
    """[rows, 2] Each row's start and count."""
    slots: Array
    """If asked for: where the weight of each of the sides' ids went, or -1 if it was dropped."""
    repeats: Array
    """How many ids were dropped: a number, or on a GPU a tensor."""

"""What the results of tree calls have in common."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from jagtree.core.arrays import Array, Device, to_device
from jagtree.core.movable import Movable
from jagtree.core.ragged import Ragged
from jagtree.core.strings import Strings

R = TypeVar("R", bound="Record")


@dataclass(frozen=True)
class Record(Movable):
    """A result whose arrays are its fields."""

    version: str
    """Of the tree that the ids belong to."""

    def map_arrays(self: R, function: Callable[[Array], Array]) -> R:
        changed: dict[str, Any] = {}
        for name, value in vars(self).items():
            if isinstance(value, Ragged):
                changed[name] = value.map_arrays(function)
            elif hasattr(value, "shape") and value.dtype != object:
                changed[name] = function(value)
        return replace(self, **changed)


def shaped(column: Array, shape: tuple[int, ...], device: Device) -> Array:
    """A host column as a caller gets it. Strings become a NumPy array of `str` objects."""
    if isinstance(column, Strings):
        return np.array(column.tolist(), object).reshape(shape)
    return to_device(column.reshape(shape), device)

"""What the results of tree calls have in common."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from jagtree.core.arrays import Array, Device, as_device, is_tensor, to_device
from jagtree.core.hints import DeviceLike
from jagtree.core.ragged import Ragged
from jagtree.core.strings import Strings

R = TypeVar("R", bound="Record")


@dataclass(frozen=True)
class Record:
    """Named arrays that move between devices together. Strings stay on the host."""

    version: str
    """Of the tree that the ids belong to."""

    def to(self: R, device: DeviceLike) -> R:
        """As torch tensors on `device`."""
        return self._map(partial(to_device, device=as_device(device)))

    def pin_memory(self: R) -> R:
        """For `DataLoader(pin_memory=True)`."""
        return self._map(lambda array: array.pin_memory() if is_tensor(array) else array)

    def _map(self: R, function: Callable[[Array], Array]) -> R:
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

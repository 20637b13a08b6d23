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

M = TypeVar("M", bound="Movable")
R = TypeVar("R", bound="Record")


class Movable:
    """Arrays that move between devices together. Strings stay on the host."""

    def to(self: M, device: DeviceLike, non_blocking: bool = False) -> M:
        """As torch tensors on `device`. `non_blocking` is as in `Tensor.to`."""
        return self._map(partial(to_device, device=as_device(device), non_blocking=non_blocking))

    def pin_memory(self: M) -> M:
        """For `DataLoader(pin_memory=True)`."""
        return self._map(lambda array: array.pin_memory() if is_tensor(array) else array)

    def _map(self: M, function: Callable[[Array], Array]) -> M:
        """A copy with `function` applied to each array of numbers."""
        raise NotImplementedError


@dataclass(frozen=True)
class Record(Movable):
    """A result whose arrays are its fields."""

    version: str
    """Of the tree that the ids belong to."""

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

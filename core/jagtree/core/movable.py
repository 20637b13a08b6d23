"""Containers whose arrays move between devices together."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from jagtree.core.arrays import Array, as_device, is_tensor, to_device
from jagtree.core.hints import DeviceLike

M = TypeVar("M", bound="Movable")


class Movable:
    """Strings stay on the host."""

    __slots__ = ()

    def to(self: M, device: DeviceLike, non_blocking: bool = False) -> M:
        """As torch tensors on `device`. `non_blocking` is as in `Tensor.to`."""
        move = partial(to_device, device=as_device(device), non_blocking=non_blocking)
        return self.map_arrays(move)

    def pin_memory(self: M) -> M:
        """For `DataLoader(pin_memory=True)`."""
        return self.map_arrays(lambda array: array.pin_memory() if is_tensor(array) else array)

    def map_arrays(self: M, function: Callable[[Array], Array]) -> M:
        """A copy with `function`, a move between kinds or devices, applied to its numbers."""
        raise NotImplementedError

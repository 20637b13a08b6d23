"""Holds back a call's uploads and launches, so that its arrays and plans go up in one transfer.

The host plans a launch from offsets and addresses alone, so it can plan a whole call before any of
it runs. Whatever reads a tensor's contents flushes first; `core.arrays.held_work` tells it of this.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from jagtree.core.arrays import Device, NDArray, dtype_name, reinterpret

_ALIGNMENT = 16  # for the widest loads


class Outbox:
    def __init__(self, device: Device, room: int) -> None:
        """`room` is the bytes that may follow the first upload. More take another transfer."""
        self._device, self._room = device, room
        self._memory = torch.empty(0, dtype=torch.uint8, device=device)
        self._sent = self._filled = 0
        self._uploads: list[tuple[int, Sequence[NDArray], tuple[int, ...]]] = []
        self._work: list[Callable[[], object]] = []
        self._read: list[Tensor] = []

    def send(self, parts: Sequence[NDArray], shape: tuple[int, ...]) -> Tensor:
        """Where the parts will be, end to end. They must not change until the flush."""
        size = math.prod(shape) * parts[0].itemsize
        if self._filled + size > len(self._memory):
            self.flush()
            self._memory = self._memory.new_empty(_aligned(size + self._room))
            self._sent = self._filled = 0
        start, self._filled = self._filled, self._filled + _aligned(size)
        self._uploads.append((start, parts, shape))
        place = self._memory.narrow(0, start, size)
        return reinterpret(place, dtype_name(parts[0].dtype)).reshape(shape)  # type: ignore[no-any-return]

    def later(self, work: Callable[[], object]) -> None:
        self._work.append(work)

    def keep(self, tensor: Tensor) -> None:
        """For the whole call: a plan may hold nothing of it but its address."""
        self._read.append(tensor)

    def cast(self, tensor: Tensor, dtype: torch.dtype) -> Tensor:
        out = tensor.new_empty(tensor.shape, dtype=dtype)
        self.later(partial(out.copy_, tensor))
        return out

    def concatenate(self, parts: list[Tensor], shape: tuple[int, ...]) -> Tensor:
        out = parts[0].new_empty(shape)
        self.later(partial(torch.cat, parts, out=out))
        return out

    def flush(self) -> None:
        """Starts the transfer and then the work, in order. It waits for neither."""
        uploads, work, sent = self._uploads, self._work, self._sent
        self._uploads, self._work, self._sent = [], [], self._filled
        if size := self._filled - sent:
            pinned = torch.empty(size, dtype=torch.uint8, pin_memory=self._device.type == "cuda")
            data = pinned.numpy()
            for start, parts, shape in uploads:
                join_into(np.ndarray(shape, parts[0].dtype, data, start - sent), parts)
            self._memory.narrow(0, sent, size).copy_(pinned, non_blocking=True)
        for step in work:
            step()


def join_into(out: NDArray, parts: Sequence[NDArray]) -> None:
    if len(parts) == 1:
        out[...] = parts[0]
    else:
        np.concatenate(parts, out=out)


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT

"""Moving arrays to a GPU without waiting for it, and back."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from jagtree.core.arrays import (
    HOST_DTYPES,
    Array,
    Chunks,
    Device,
    Indices,
    NDArray,
    dtype_name,
    flush_held_work,
    held_work,
    is_tensor,
    reinterpret,
    to_host,
)
from jagtree.core.offsets import offsets_of
from jagtree.core.tracing import require_untraced
from jagtree.kernels.gpu.outbox import join_into


def upload(array: Array, device: Device) -> Tensor:
    """A contiguous tensor on `device`, with no gradient. Chunks on the host are one transfer."""
    parts = array.parts if type(array) is Chunks else (array,)
    if is_tensor(parts[0]) and (parts[0].is_cuda or parts[0].device == device):
        tensor: Tensor = array.join() if type(array) is Chunks else array
        require_untraced(tensor)
        tensor = tensor.detach().to(device).resolve_neg().contiguous()
        if outbox := held_work.get():
            outbox.keep(tensor)
        return tensor
    return _send([to_host(part) for part in parts], array.shape, device)


def upload_tables(tables: Sequence[Indices], device: Device) -> Sequence[Tensor]:
    """Flat int64 arrays, in one transfer."""
    sizes = [len(table) for table in tables]
    return _send(tables, (sum(sizes),), device).split_with_sizes(sizes)


class Staged:
    """Host arrays that went to the device together, in one transfer. They must not change after."""

    def __init__(self, arrays: Sequence[NDArray], device: Device) -> None:
        self._arrays = sorted(arrays, key=lambda array: array.ctypes.data)
        self._addresses = [array.ctypes.data for array in self._arrays]
        parts = []
        for array in self._arrays:  # each on 16 bytes, for the widest loads
            parts += [array.reshape(-1).view(np.uint8), np.zeros(-array.nbytes % 16, np.uint8)]
        starts = offsets_of([len(part) for part in parts]).tolist()
        self._starts, self._bytes = starts[::2], _send(parts, (starts[-1],), device)

    def find(self, array: Array) -> Array:
        """The device's copy of one of the arrays, or of a run of one. Anything else as it is."""
        if type(array) is not np.ndarray or not array.size or not array.flags.c_contiguous:
            return array
        index = bisect_right(self._addresses, array.ctypes.data) - 1
        skipped = array.ctypes.data - self._addresses[index]
        if index < 0 or skipped + array.nbytes > self._arrays[index].nbytes:
            return array
        found = self._bytes.narrow(0, self._starts[index] + skipped, array.nbytes)
        return reinterpret(found, dtype_name(array.dtype)).reshape(array.shape)


def use_own_stream(device: Device) -> None:
    """Keeps this thread off the default stream, so its transfers overlap others' kernels."""
    if device.type == "cuda" and torch.cuda.current_stream(device) == torch.cuda.default_stream(
        device
    ):
        torch.cuda.set_stream(torch.cuda.Stream(device))


def download(tensor: Array) -> NDArray:
    """Waits for the current stream. The result is pinned memory, which a GPU fills fastest."""
    if not is_tensor(tensor):
        return to_host(tensor)
    flush_held_work()
    staged = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=tensor.is_cuda)
    return to_host(staged.copy_(tensor.detach()))


def download_together(arrays: Sequence[Array]) -> list[NDArray]:
    """One transfer and one wait. Joining them on the device costs a small part of that."""
    if len(arrays) == 1:
        return [download(arrays[0])]
    flush_held_work()
    # Widest elements first, so that each array starts on a multiple of its own.
    filled = sorted((each for each in arrays if each.numel()), key=lambda each: -each.itemsize)
    parts = [each.contiguous().view(-1).view(torch.uint8) for each in filled]
    data = download(torch.cat(parts)) if parts else np.empty(0, np.uint8)
    starts = dict(zip(map(id, filled), accumulate(map(len, parts), initial=0)))
    return [
        np.ndarray(each.shape, HOST_DTYPES[dtype_name(each.dtype)], data, starts.get(id(each), 0))
        for each in arrays
    ]


def _send(parts: Sequence[NDArray], shape: tuple[int, ...], device: Device) -> Tensor:
    """Through a pinned copy, which torch keeps until the transfer ends: the caller need not."""
    if outbox := held_work.get():
        return outbox.send(parts, shape)  # type: ignore[no-any-return]
    dtype = getattr(torch, dtype_name(parts[0].dtype))
    staged = torch.empty(shape, dtype=dtype, pin_memory=device.type == "cuda")
    join_into(to_host(staged), parts)
    return staged.to(device, non_blocking=True)

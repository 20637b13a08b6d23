"""Moving arrays to a GPU and back, through pinned memory."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from jagtree.core.arrays import Array, Chunks, Device, NDArray, is_gpu, is_tensor, joined, to_host
from jagtree.core.dtypes import dtype_name
from jagtree.core.tracing import require_uncaptured

_ALIGNMENT = 16


def upload(array: Array, device: Device) -> Tensor:
    """A contiguous tensor on `device`. It does not wait for the device."""
    if type(array) is Tensor and array.device == device and not array.is_neg():
        return array.contiguous()
    parts = array.parts if type(array) is Chunks else (joined(array),)
    if is_tensor(parts[0]) and (parts[0].is_cuda or parts[0].device == device):
        tensor: Tensor = joined(array)
        return tensor.detach().to(device).resolve_neg().contiguous()
    dtype = getattr(torch, dtype_name(array.dtype))
    pinned = _pinned(
        array.shape, dtype, device, "this call sends an array from the host to the GPU"
    )
    if len(parts) == 1:
        to_host(pinned)[...] = to_host(parts[0])
    else:
        np.concatenate(list(map(to_host, parts)), out=to_host(pinned))
    return pinned.to(device, non_blocking=True)  # torch keeps the pinned copy until that ends


class Staged:
    """Contiguous host arrays that went to a GPU in one transfer."""

    def __init__(self, arrays: Sequence[NDArray], device: Device) -> None:
        self._arrays = sorted(arrays, key=_address)  # kept, so that no address is used again
        self._addresses = list(map(_address, self._arrays))
        sizes = [-(-each.nbytes // _ALIGNMENT) * _ALIGNMENT for each in self._arrays]
        self._starts = list(accumulate(sizes, initial=0))
        pinned = _pinned((self._starts[-1],), torch.uint8, device, "a request is uploaded")
        for array, start in zip(self._arrays, self._starts):
            to_host(pinned)[start : start + array.nbytes] = array.reshape(-1).view(np.uint8)
        self._buffer = pinned.to(device, non_blocking=True)

    def find(self, array: NDArray) -> Tensor | None:
        """The GPU's copy of one of the arrays, or of a contiguous part of one."""
        at = bisect_right(self._addresses, address := _address(array)) - 1
        if at < 0 or not array.flags.c_contiguous:
            return None
        skipped = address - self._addresses[at]
        if skipped + array.nbytes > self._arrays[at].nbytes or skipped % array.itemsize:
            return None
        found = self._buffer[self._starts[at] + skipped :][: array.nbytes]
        return found.view(getattr(torch, dtype_name(array.dtype))).view(array.shape)


def download(array: Array) -> NDArray:
    """Waits for the current stream. The result is pinned memory, which a GPU fills fastest."""
    if not is_tensor(array):
        return to_host(array)
    pinned = _pinned(array.shape, array.dtype, array.device, "this call reads a result on the host")
    return to_host(pinned.copy_(array.detach()))


def use_own_stream(device: Device) -> None:
    """Keeps this thread off the default stream, so that its transfers overlap others' kernels."""
    cuda = torch.cuda
    if device.type == "cuda" and cuda.current_stream(device) == cuda.default_stream(device):
        cuda.set_stream(cuda.Stream(device))


def _pinned(shape: tuple[int, ...], dtype: torch.dtype, device: Device, why: str) -> Tensor:
    if is_gpu(device):
        require_uncaptured(why)
    return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=is_gpu(device))


def _address(array: NDArray) -> int:
    return array.ctypes.data

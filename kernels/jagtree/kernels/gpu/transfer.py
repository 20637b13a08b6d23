"""Moving arrays to a GPU and back, through pinned memory."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from jagtree.core.arrays import Array, Chunks, Device, Indices, NDArray, is_tensor, joined, to_host
from jagtree.core.dtypes import dtype_name
from jagtree.core.tracing import require_untraced


def upload(array: Array, device: Device) -> Tensor:
    """A contiguous tensor on `device`, with no gradient. It does not wait for the device."""
    parts = array.parts if type(array) is Chunks else (array,)
    if is_tensor(parts[0]) and (parts[0].is_cuda or parts[0].device == device):
        tensor: Tensor = joined(array)
        require_untraced(tensor)
        return tensor.detach().to(device).resolve_neg().contiguous()
    return _upload_pinned([to_host(part) for part in parts], array.shape, device)


def upload_chunks(source: Chunks, device: Device) -> Chunks:
    """Tensors stay apart, to be read in place. NumPy arrays go up in one transfer."""
    parts = source.parts if any(map(is_tensor, source.parts)) else (source,)
    return Chunks([upload(part, device) for part in parts])


def upload_tables(tables: Sequence[Indices], device: Device) -> Sequence[Tensor]:
    """Flat int64 arrays, in one transfer."""
    sizes = [len(table) for table in tables]
    return _upload_pinned(tables, (sum(sizes),), device).split_with_sizes(sizes)


def download(array: Array) -> NDArray:
    """Waits for the current stream. The result is pinned memory, which a GPU fills fastest."""
    if not is_tensor(array):
        return to_host(array)
    return to_host(_pinned(array.shape, array.dtype, array.device).copy_(array.detach()))


def use_own_stream(device: Device) -> None:
    """Keeps this thread off the default stream, so that its transfers overlap others' kernels."""
    cuda = torch.cuda
    if device.type == "cuda" and cuda.current_stream(device) == cuda.default_stream(device):
        cuda.set_stream(cuda.Stream(device))


def _upload_pinned(parts: Sequence[NDArray], shape: tuple[int, ...], device: Device) -> Tensor:
    """The parts are read before it returns. torch keeps the pinned copy until the transfer ends."""
    pinned = _pinned(shape, getattr(torch, dtype_name(parts[0].dtype)), device)
    if len(parts) == 1:
        to_host(pinned)[...] = parts[0]
    else:
        np.concatenate(parts, out=to_host(pinned))
    return pinned.to(device, non_blocking=True)


def _pinned(shape: tuple[int, ...], dtype: torch.dtype, device: Device) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=device.type == "cuda")

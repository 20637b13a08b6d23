"""Moving arrays to a GPU without waiting for it, and back."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from jagtree.core.arrays import Array, Chunks, Device, Host, Indices, dtype_name, is_tensor, to_host


def upload(array: Array, device: Device) -> Tensor:
    """A contiguous tensor on `device`, with no gradient. Chunks on the host are one transfer."""
    parts = array.parts if type(array) is Chunks else (array,)
    if is_tensor(parts[0]) and (parts[0].is_cuda or parts[0].device == device):
        tensor: Tensor = array.join() if type(array) is Chunks else array
        return tensor.detach().to(device).resolve_neg().contiguous()
    return _send([to_host(part) for part in parts], array.shape, device)


def upload_tables(tables: Sequence[Indices], device: Device) -> Sequence[Tensor]:
    """Flat int64 arrays, in one transfer."""
    sizes = [len(table) for table in tables]
    return _send(tables, (sum(sizes),), device).split_with_sizes(sizes)


def download(tensor: Tensor) -> Host:
    """Waits for the current stream. The result is pinned memory, which a GPU fills fastest."""
    staged = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=tensor.is_cuda)
    return to_host(staged.copy_(tensor.detach()))


def _send(parts: Sequence[Host], shape: tuple[int, ...], device: Device) -> Tensor:
    """Through a pinned copy, which torch keeps until the transfer ends: the caller need not."""
    dtype = getattr(torch, dtype_name(parts[0].dtype))
    staged = torch.empty(shape, dtype=dtype, pin_memory=device.type == "cuda")
    if len(parts) == 1:
        to_host(staged)[...] = parts[0]
    else:
        np.concatenate(parts, out=to_host(staged))
    return staged.to(device, non_blocking=True)

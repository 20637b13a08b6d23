"""Moving arrays to a GPU without waiting for it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from jagtree.core.arrays import Array, Device, Indices, is_tensor, joined, to_device

_CPU = torch.device("cpu")


def upload(array: Array, device: Device) -> torch.Tensor:
    """A contiguous tensor on `device`, with no gradient."""
    array = joined(array)
    tensor: torch.Tensor = array.detach() if is_tensor(array) else to_device(array, _CPU)
    if tensor.device != device and not tensor.is_cuda:
        # Through a pinned copy, which torch keeps until the transfer ends: the caller need not.
        staged = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True).copy_(tensor)
        return staged.to(device, non_blocking=True)
    return tensor.to(device).resolve_neg().contiguous()


def upload_tables(tables: Sequence[Indices], device: Device) -> Any:
    """Flat int64 arrays, in one transfer."""
    return upload(np.concatenate(tables), device).split([len(table) for table in tables])

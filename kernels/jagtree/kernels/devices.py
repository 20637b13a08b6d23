"""Which device runs a library call."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from typing import Literal

from jagtree.core.arrays import Device, is_cpu, is_gpu
from jagtree.core.coerce import as_choice
from jagtree.core.errors import DeviceError

chosen_device: ContextVar[Device] = ContextVar("jagtree_device", default=None)
"""Where `backend` says that host arrays run."""


def triton_device(wanted: str = "cuda") -> Device:
    """The device that Triton kernels run on: a GPU, or the CPU under `TRITON_INTERPRET=1`."""
    if missing := [name for name in ("torch", "triton") if find_spec(name) is None]:
        raise DeviceError(f"there is no usable GPU: {missing[0]} is not installed")
    import torch

    if os.environ.get("TRITON_INTERPRET") == "1":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise DeviceError(f"there is no usable GPU: torch {torch.__version__} finds no CUDA device")
    index = torch.device(wanted).index
    if (index or 0) >= (count := torch.cuda.device_count()):
        raise DeviceError(f"there is no {wanted}: torch finds {count} CUDA devices")
    return torch.device("cuda", torch.cuda.current_device() if index is None else index)


@contextmanager
def backend(name: Literal["auto", "triton"]) -> Iterator[None]:
    """Inside, "triton" runs host arrays on the GPU as well. "auto" runs each where it is."""
    as_choice("backend", name, ("auto", "triton"))
    token = chosen_device.set(triton_device() if name == "triton" else None)
    try:
        yield
    finally:
        chosen_device.reset(token)


def triton_device_for(device: Device, chosen: Device) -> Device:
    """Where Triton runs a call whose tensors are on `device`, or None if Numba runs it."""
    if is_cpu(device):
        return chosen
    if not is_gpu(device):
        raise DeviceError(f"a tensor is on {device}; expected the CPU or a CUDA device")
    return device

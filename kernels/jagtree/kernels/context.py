"""Where one call runs, what it may allocate, and the primitives as ops call them."""

import math
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from typing import Any

import numpy as np

from jagtree.core import buffers
from jagtree.core.arrays import (
    HOST_DTYPES,
    MAX_AXES,
    MAX_ITEMS,
    Array,
    Chunks,
    Device,
    NDArray,
    cast,
    dtype_name,
    held_work,
    is_tensor,
    joined,
    to_device,
    to_host,
)
from jagtree.core.coerce import as_choice
from jagtree.core.errors import DeviceError, TooLargeError
from jagtree.core.limits import format_bytes
from jagtree.core.ragged import Ragged
from jagtree.kernels.cpu import backend as numba_primitives
from jagtree.kernels.primitives.segments import Segments, Selection

_MEMORY_BYTES = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
# Room for a call's plans: a copy's takes 24 bytes a run, and up to 8 for each KiB that it writes.
_PLAN_BYTES, _PLAN_BYTES_PER_ROW = 16 << 20, 128
_chosen_device: ContextVar[Device] = ContextVar("jagtree_device", default=None)


class Budget:
    """What a call may allocate: in process, any array that fits the machine."""

    def reserve_bytes(self, count: float) -> None:
        """Called before each allocation whose size the caller controls."""
        if count > _MEMORY_BYTES:
            raise TooLargeError(
                f"the result needs {format_bytes(count)}; this machine has "
                f"{format_bytes(_MEMORY_BYTES)}"
            )

    def checkpoint(self) -> None:
        """Called between the steps of a long call, which it may end by raising."""


UNLIMITED = Budget()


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
def backend(name: str) -> Iterator[None]:
    """Inside, "triton" runs host arrays on the GPU as well. "auto" runs each where it is."""
    as_choice("backend", name, ("auto", "triton"))
    token = _chosen_device.set(triton_device() if name == "triton" else None)
    try:
        yield
    finally:
        _chosen_device.reset(token)


def needs_gradient(*arrays: Array) -> bool:
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    for array in arrays:
        for part in array.parts if type(array) is Chunks else (array,):
            if getattr(part, "requires_grad", False):
                return torch.is_grad_enabled()  # type: ignore[no-any-return]
    return False


class Context:
    """Results go to `device`, None being NumPy. Triton works on `triton`, if set, else Numba."""

    __slots__ = ("budget", "device", "primitives", "staged", "triton")

    def __init__(self, device: Device = None, budget: Budget = UNLIMITED, triton: Device = None):
        self.device, self.budget, self.triton = device, budget, triton
        self.primitives: Any = numba_primitives
        self.staged: Any = None
        if triton is not None:
            from jagtree.kernels.gpu import backend as primitives

            self.primitives = primitives

    @classmethod
    def for_caller(cls, device: Device) -> "Context":
        """For a library call whose tensors, if it has any, are on `device`."""
        if device is None or device.type == "cpu":
            return cls(device, UNLIMITED, _chosen_device.get())
        if device.type != "cuda":
            raise DeviceError(f"a tensor is on {device}; expected the CPU or a CUDA device")
        return cls(device, UNLIMITED, device)

    @property
    def host(self) -> "Context":
        """For offsets and strings, which never leave the host."""
        return Context(None, self.budget)

    @contextmanager
    def one_upload(self, arrays: Sequence[NDArray], rows: int) -> Iterator[None]:
        """Inside, a call's arrays and plans go to Triton's device together, once a result is read.

        Work that no read has started by the end is dropped. There are no gradients.
        """
        from jagtree.kernels.gpu.outbox import Outbox
        from jagtree.kernels.gpu.transfer import Staged

        token = held_work.set(Outbox(self.triton, _PLAN_BYTES + _PLAN_BYTES_PER_ROW * rows))
        try:
            if filled := [array for array in arrays if array.size]:
                self.staged = Staged(filled, self.triton)
            yield
        finally:
            held_work.reset(token)

    def take(self, array: Array, dtype: str | None = None) -> Array:
        """The array as a primitive reads it: contiguous, aligned, and where the work is done."""
        if self.staged:
            array = self.staged.find(array)
        if dtype is not None:
            array = cast(array, dtype)
        if self.triton is not None:
            from jagtree.kernels.gpu.transfer import upload

            return upload(array, self.triton)
        host = array if type(array) is np.ndarray else to_host(array)
        return host if host.flags.c_contiguous and host.flags.aligned else host.copy()

    def give(self, array: Array) -> Array:
        """The array as the caller's kind."""
        if type(array) is np.ndarray:
            if self.device is None:
                return array
            if self.device == self.triton:
                return self.take(array)
        return to_device(array, self.device)

    def cast(self, array: Array, dtype: str) -> Array:
        """The array in another type, paid for first: widening makes several times the input."""
        if dtype_name(array.dtype) == dtype:
            return joined(array)
        self.budget.reserve_bytes(HOST_DTYPES[dtype].itemsize * math.prod(array.shape))
        return cast(self.staged.find(array) if self.staged else array, dtype)

    def rows_like(self, x: Ragged, values: Array) -> Ragged:
        """New values on the rows of `x`. Its weights are shared, unless they are read-only."""
        if (weights := x.weights) is not None:
            if type(weights) is np.ndarray and not weights.flags.writeable:
                self.budget.reserve_bytes(weights.nbytes)
                weights = weights.copy()
            weights = self.give(weights)
        return Ragged.unchecked(values, x.layout, weights, x.max_len, x.min_len)

    def weights_of(self, x: Ragged) -> Array:
        """Float32 ones, if `x` has none."""
        if x.weights is not None:
            return x.weights
        self.budget.reserve_bytes(4 * x.layout.size)
        return np.ones(x.layout.size, np.float32)

    def empty(self, shape: tuple[int, ...], dtype: str) -> Array:
        """An output for a primitive, paid for first."""
        size = HOST_DTYPES[dtype].itemsize * math.prod(shape)
        self.budget.reserve_bytes(size)
        if not size:
            require_shape(shape)
        return allocate(shape, dtype, self.triton)

    def copy(self, source: Array, segments: Segments, fill: NDArray | None = None) -> Array:
        """Copies segments of `source` along its first axis, with `fill`, or zeros, between them."""
        if type(source) is Selection:
            source, segments = source.source, source.through(segments)
        if type(source) is not Chunks:
            source = Chunks((source,))
        if self.device is not None and needs_gradient(source):
            from jagtree.kernels.autograd import Copy

            return Copy.apply(self, segments, fill, *map(self.give, source.parts))
        shape = (segments.size, *source.shape[1:])
        out = self.empty(shape, dtype_name(source.dtype))
        if 0 not in shape:
            pattern = 0 if fill is None else fill.repeat(8 // fill.itemsize).view(np.int64).item()
            self.primitives.copy_segments(out, self._take_parts(source), segments, pattern)
        return self.give(out)

    def _take_parts(self, source: Chunks) -> Chunks:
        """As `take`, for a copy: on the CPU that reads bytes, at any address."""
        parts = source.parts
        if self.triton is None:
            for part in parts:
                if type(part) is not np.ndarray or not part.flags.c_contiguous:
                    break
            else:
                return source
        elif len(parts) > 1 and not self.staged and not any(map(is_tensor, parts)):
            parts = (source,)  # one transfer
        return Chunks(list(map(self.take, parts)))

    def gather(self, table: Array, indices: Array) -> Array:
        """Rows of `table`, and zeros for -1."""
        if needs_gradient(table):
            from jagtree.kernels.autograd import Gather

            return Gather.apply(self, self.give(table), indices)
        shape = (indices.shape[0], *table.shape[1:])
        out = self.empty(shape, dtype_name(table.dtype))
        if 0 not in shape:
            self.primitives.gather_rows(out, self.take(table), self.take(indices))
        return self.give(out)


def require_shape(shape: tuple[int, ...]) -> None:
    """Refuses a shape that would overflow row arithmetic, even one that holds nothing."""
    if math.prod(filter(None, shape)) >= MAX_ITEMS or len(shape) > MAX_AXES:
        raise TooLargeError(f"the result would have the shape {shape}; no array is that large")


def allocate(shape: tuple[int, ...], dtype: str, device: Device) -> Array:
    """Every primitive's output starts here. On the host it is NumPy's, for its huge pages."""
    if device is None:
        return buffers.empty(shape, HOST_DTYPES[dtype])
    torch = sys.modules["torch"]
    return torch.empty(shape, dtype=getattr(torch, dtype), device=device)

"""What an op runs on: one call's back end, its budget, and where its arrays belong."""

import functools
import math
import sys
from collections.abc import Sequence

import numpy as np

from jagtree.core import buffers
from jagtree.core.arrays import (
    Array,
    Device,
    NDArray,
    Unsized,
    cast,
    device_of,
    is_gpu,
    joined,
    to_device,
)
from jagtree.core.dtypes import HOST_DTYPES, dtype_name
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.ragged import Layout, Ragged
from jagtree.core.ragged.layout import TensorLayout
from jagtree.core.ragged.ragged import unsized
from jagtree.core.strings import Strings
from jagtree.core.tracing import is_tracing, read_sizes
from jagtree.kernels.budget import UNLIMITED, Budget, require_shape
from jagtree.kernels.cpu import backend as cpu_backend
from jagtree.kernels.devices import chosen_device, triton_device_for
from jagtree.kernels.primitives.backend import Backend

_MOST_UNPOOLED = 1 << 20  # elements. The C allocator reuses such blocks, sooner than the pool does


class Context:
    """Results go to `device`, None being NumPy. Triton works on `triton`, if set, else Numba.

    Offsets and other row arithmetic are in the working kind: NumPy for Numba, else tensors.
    """

    __slots__ = ("backend", "budget", "device", "is_resident", "triton")
    is_traced = False

    def __init__(self, device: Device = None, budget: Budget = UNLIMITED, triton: Device = None):
        self.device, self.budget, self.triton = device, budget, triton
        self.backend: Backend = cpu_backend if triton is None else _gpu_backend()
        self.is_resident = triton is not None and is_gpu(device)
        """Whether results keep their offsets in tensors, and so must not be waited for."""

    @staticmethod
    def for_caller(device: Device) -> "Context":
        """For a library call whose tensors, if it has any, are on `device`."""
        context = _library_context(device, chosen_device.get())
        return TracedContext(device) if device is not None and is_tracing() else context

    @property
    def host(self) -> "Context":
        """For strings, which never leave the host."""
        return Context(None, self.budget)

    @property
    def inner(self) -> "Context":
        """The same, with results in the working kind."""
        return (
            self if self.device == self.triton else Context(self.triton, self.budget, self.triton)
        )

    @property
    def asserts(self) -> bool:
        """Whether the device may make a check that the host would have to wait for."""
        return self.is_resident

    def for_rows_of(self, x: Ragged) -> "Context":
        """The host moves rows of strings, and only their weights go to the caller's device."""
        if x.columns[0].dtype is not Strings.dtype:
            return self
        if self.is_traced:
            raise InvalidArgumentError("strings cannot be traced; hash them first")
        return Context(self.device, self.budget)

    def to_backend(self, array: Array, dtype: str | None = None) -> Array:
        """The array as a primitive reads it: contiguous, aligned, and on the back end's device."""
        array = self.backend.upload(array, self.triton)
        return array if dtype is None else self.converted(array, dtype)

    def to_backend_bytes(self, array: Array) -> Array:
        """As `to_backend`, for the copies. On the CPU they read tensors and Chunks in place."""
        return self.to_backend(array) if self.triton is not None else cpu_backend.in_place(array)

    def to_caller(self, array: Array) -> Array:
        """The array as the caller's kind."""
        if type(array) is np.ndarray:
            if self.device is None:
                return array
            if self.device == self.triton:  # this upload, unlike torch's own, does not wait
                return self.to_backend(array)
        elif getattr(array, "device", 0) == self.device:
            return array
        return to_device(array, self.device)

    def stage(self, arguments: object) -> None:
        """Lets a server send all the arrays in a call's arguments to its GPU in one transfer."""

    def download(self, array: Array) -> NDArray:
        """The array on the host."""
        return self.backend.download(array)

    def empty(self, shape: tuple[int, ...], dtype: str) -> Array:
        """Reserves and allocates an output for a primitive."""
        size = HOST_DTYPES[dtype].itemsize * math.prod(shape)
        self.budget.reserve_bytes(size)
        if not size:
            require_shape(shape)
        return allocate(shape, dtype, self.triton)

    def empty_like_items(self, shape: tuple[int, ...], items: Array) -> Array:
        """As `empty`, for a copy of `items`. A small one for a CPU tensor's caller is a tensor."""
        if (
            self.device is None
            or not 0 < math.prod(shape) <= _MOST_UNPOOLED
            or self.budget is not UNLIMITED
        ):
            return self.empty(shape, dtype_name(items.dtype))
        return allocate(shape, dtype_name(items.dtype), self.triton or self.device)

    def must_fill(self, out: Array) -> bool:
        """Whether a primitive is to be called for this output."""
        return 0 not in out.shape

    def require_shape(self, shape: tuple[int, ...]) -> None:
        require_shape(shape)

    def cast(self, array: Array, dtype: str) -> Array:
        """The array in another type. That is reserved, as it may be several times the input."""
        if dtype_name(array.dtype) == dtype:
            return joined(array)
        self.budget.reserve_bytes(HOST_DTYPES[dtype].itemsize * math.prod(array.shape))
        return cast(self.to_caller(array) if self.is_resident else array, dtype)

    def converted(self, array: Array, dtype: str) -> Array:
        """As `cast`, for a temporary or for a result that was reserved in a wider type."""
        if dtype_name(array.dtype) == dtype:
            return array
        self.budget.reserve_scratch(HOST_DTYPES[dtype].itemsize * math.prod(array.shape))
        return cast(array, dtype)

    def arange(self, count: int) -> Array:
        """In the working kind."""
        self.budget.reserve_bytes(8 * count)
        if (device := self.inner.device) is None:
            return np.arange(count)
        return sys.modules["torch"].arange(count, device=device)

    def place(self, layout: Layout) -> Layout:
        """The layout in the working kind."""
        if self.triton is None:
            return layout.host
        if type(layout) is TensorLayout and layout.levels[0].device == self.triton:
            return layout
        levels, host = tuple(map(self.to_backend, layout.levels)), layout.host
        return TensorLayout(levels, layout.narrow, host.size, host)

    def layout(self, levels: Sequence[Array], narrow: bool, size: int | None, room: int) -> Layout:
        """From offsets in the working kind, which end at `size`, or if that is None, by `room`."""
        if type(levels[0]) is np.ndarray:
            return Layout(tuple(levels), narrow)
        layout = TensorLayout(tuple(levels), narrow, size, None, room)
        if not self.is_resident:  # the caller gets them on the host, and so results are exact
            layout.known_size = layout.host.size
        return layout

    def size_of(self, offsets: Array) -> int:
        """Where offsets in the working kind end. It waits for a GPU."""
        return offsets.item(-1) if type(offsets) is np.ndarray else read_sizes(offsets[-1:])[0]

    def ragged(
        self, values: Array, layout: Layout, weights: Array = None, max_len: int | None = None
    ) -> Ragged:
        """A result. If only the device knows the layout's size, the columns have room to spare."""
        if not self.is_resident:
            layout = layout.host
        elif layout.known_size is None:
            values = unsized(values, layout, self.is_traced)
            weights = unsized(weights, layout, self.is_traced)
        return Ragged.unchecked(values, layout, weights, max_len)

    def rows_like(self, x: Ragged, values: Array) -> Ragged:
        """New values on the rows of `x`, whose weights it shares: see `Op.shares`."""
        weights = None if x.columns[1] is None else self.to_caller(x.weights)
        layout = x.layout
        self.budget.reserve_scratch(layout.nbytes)  # a plan may have copied it out of a batch
        if self.is_resident and device_of(values) is not None:
            layout = self.place(layout)
        return Ragged.unchecked(values, layout, weights, x.max_len, x.min_len)

    def weights_of(self, x: Ragged) -> Array:
        """Float32 ones, if `x` has none."""
        if x.weights is not None:
            return x.weights
        self.budget.reserve_bytes(4 * (size := x.layout.size))
        if not self.is_resident:
            return np.ones(size, np.float32)
        torch = sys.modules["torch"]
        return torch.ones(size, dtype=torch.float32, device=self.device)

    def checks_on_host(self, *layouts: Layout) -> bool:
        """Whether a check of these layouts is to raise an error, and not be left to the device."""
        return not self.asserts or all(layout.is_on_host for layout in layouts)

    def needs_gradient(self, *arrays: Array) -> bool:
        if self.device is not None:
            for array in arrays:
                if getattr(array, "requires_grad", False):
                    return bool(sys.modules["torch"].is_grad_enabled())
        return False


class _Unchecked(Budget):
    def reserve_bytes(self, count: float) -> None:
        """Comparing a symbolic size would tie the trace to it. The kernels reserve as they run."""


class TracedContext(Context):
    """For a tracer's tensors. Each function of `kernels.functions` becomes a node of its graph."""

    __slots__ = ()
    is_traced = True

    def __init__(self, device: Device) -> None:
        super().__init__(device, _Unchecked())
        self.is_resident = True

    @property
    def inner(self) -> Context:
        return self

    def to_caller(self, array: Array) -> Array:
        return to_device(array, self.device)

    def place(self, layout: Layout) -> Layout:
        return layout.to(self.device)

    def empty(self, shape: tuple[int, ...], dtype: str) -> Array:
        return allocate(shape, dtype, self.device)

    def empty_like_items(self, shape: tuple[int, ...], items: Array) -> Array:
        return self.empty(shape, dtype_name(items.dtype))

    def must_fill(self, out: Array) -> bool:
        return False

    def require_shape(self, shape: tuple[int, ...]) -> None:
        pass

    def checks_on_host(self, *layouts: Layout) -> bool:
        return False


def readable(column: Array) -> Array:
    """A column for an op that reads it by offsets, and so need not wait for its size."""
    if type(column) is not Unsized:
        return column
    return column.buffer if column.starts_buffer else column.join()


def allocate(shape: tuple[int, ...], dtype: str, device: Device) -> Array:
    """Every primitive's output starts here. On the host it is NumPy's, which uses huge pages."""
    if device is None:
        return buffers.empty(shape, HOST_DTYPES[dtype])
    torch = sys.modules["torch"]
    return torch.empty(shape, dtype=getattr(torch, dtype), device=device)


@functools.cache
def _library_context(device: Device, chosen: Device) -> Context:
    return Context(device, UNLIMITED, triton_device_for(device, chosen))


@functools.cache
def _gpu_backend() -> Backend:
    from jagtree.kernels.gpu import backend

    return backend

"""What an op runs on: one call's back end, its budget, and the primitives that have gradients."""

import math
import sys

import numpy as np

from jagtree.core import buffers
from jagtree.core.arrays import Array, Chunks, Device, Indices, NDArray, cast, joined, to_device
from jagtree.core.dtypes import HOST_DTYPES, dtype_name, wider_float
from jagtree.core.ragged import Ragged
from jagtree.kernels.budget import UNLIMITED, Budget, require_shape
from jagtree.kernels.cpu import backend as cpu_backend
from jagtree.kernels.devices import triton_device_for
from jagtree.kernels.primitives.backend import Backend
from jagtree.kernels.primitives.products import Products, outer_sum_tiles, row_product_tiles
from jagtree.kernels.primitives.segments import Segments, Selection


class Context:
    """Results go to `device`, None being NumPy. Triton works on `triton`, if set, else Numba.

    `copy` and the methods after it take arrays of any kind, reserve their memory, give the
    caller's kind, and record a gradient if one is needed. `backend` does none of that.
    """

    __slots__ = ("backend", "budget", "device", "triton")

    def __init__(self, device: Device = None, budget: Budget = UNLIMITED, triton: Device = None):
        self.device, self.budget, self.triton = device, budget, triton
        self.backend: Backend = cpu_backend
        if triton is not None:
            from jagtree.kernels.gpu import backend as gpu_backend

            self.backend = gpu_backend

    @classmethod
    def for_caller(cls, device: Device) -> "Context":
        """For a library call whose tensors, if it has any, are on `device`."""
        return cls(device, UNLIMITED, triton_device_for(device))

    @property
    def host(self) -> "Context":
        """For offsets and strings, which never leave the host."""
        return Context(None, self.budget)

    def to_backend(self, array: Array, dtype: str | None = None) -> Array:
        """The array as a primitive reads it: contiguous, aligned, and on the back end's device."""
        return self.backend.upload(array if dtype is None else cast(array, dtype), self.triton)

    def to_caller(self, array: Array) -> Array:
        """The array as the caller's kind."""
        if type(array) is np.ndarray and self.device in (None, self.triton):
            # This upload, unlike torch's own, does not wait for the device.
            return array if self.device is None else self.to_backend(array)
        return to_device(array, self.device)

    def empty(self, shape: tuple[int, ...], dtype: str) -> Array:
        """Reserves and allocates an output for a primitive."""
        size = HOST_DTYPES[dtype].itemsize * math.prod(shape)
        self.budget.reserve_bytes(size)
        if not size:
            require_shape(shape)
        return allocate(shape, dtype, self.triton)

    def cast(self, array: Array, dtype: str) -> Array:
        """The array in another type. That is reserved, as it may be several times the input."""
        if dtype_name(array.dtype) == dtype:
            return joined(array)
        self.budget.reserve_bytes(HOST_DTYPES[dtype].itemsize * math.prod(array.shape))
        return cast(array, dtype)

    def rows_like(self, x: Ragged, values: Array) -> Ragged:
        """New values on the rows of `x`, whose weights it shares: see `Op.shares`."""
        weights = None if x.weights is None else self.to_caller(x.weights)
        return Ragged.unchecked(values, x.layout, weights, x.max_len, x.min_len)

    def weights_of(self, x: Ragged) -> Array:
        """Float32 ones, if `x` has none."""
        if x.weights is not None:
            return x.weights
        self.budget.reserve_bytes(4 * x.layout.size)
        return np.ones(x.layout.size, np.float32)

    def copy(self, source: Array, segments: Segments, fill: NDArray | None = None) -> Array:
        """Copies segments of `source` along its first axis, with `fill`, or zeros, between them."""
        if type(source) is Selection:
            source, segments = source.source, source.through(segments)
        if type(source) is not Chunks:
            source = Chunks((source,))
        if self.needs_gradient(*source.parts):
            from jagtree.kernels.autograd import Copy

            return Copy.apply(self, segments, fill, *map(self.to_caller, source.parts))
        shape = (segments.size, *source.shape[1:])
        out = self.empty(shape, dtype_name(source.dtype))
        if 0 not in shape:
            pattern = 0 if fill is None else fill.repeat(8 // fill.itemsize).view(np.int64).item()
            parts = self.backend.upload_chunks(source, self.triton)
            self.backend.copy_segments(out, parts, segments, pattern)
        return self.to_caller(out)

    def gather(self, table: Array, indices: Array) -> Array:
        """Rows of `table`, and zeros for an index of -1."""
        if self.needs_gradient(table):
            from jagtree.kernels.autograd import Gather

            return Gather.apply(self, self.to_caller(table), indices)
        shape = (indices.shape[0], *table.shape[1:])
        out = self.empty(shape, dtype_name(table.dtype))
        if 0 not in shape:
            self.backend.gather_rows(out, self.to_backend(table), self.to_backend(indices))
        return self.to_caller(out)

    def scatter_add(self, rows: Array, indices: Array, entries: int) -> Array:
        """[entries, ...] The sum of the float `rows` at each index. An index of -1 is skipped."""
        if self.needs_gradient(rows):
            from jagtree.kernels.autograd import ScatterAdd

            return ScatterAdd.apply(self, self.to_caller(rows), indices, entries)
        given = dtype_name(rows.dtype)
        dtype, width = wider_float(given, "float32"), math.prod(rows.shape[1:])
        sums = self.empty((entries, *rows.shape[1:]), dtype)
        if entries and width:
            flat = self.to_backend(rows, dtype).reshape(len(rows), width)
            self.backend.scatter_add_rows(sums.reshape(-1, width), flat, self.to_backend(indices))
        return cast(self.to_caller(sums), given)

    def row_products(self, offsets: Indices, x: Array, dense: Array, bias: Array = None) -> Array:
        """[total, N] `x[row's items] @ dense[row] + bias[row]`, all of one type."""
        if self.needs_gradient(x, dense, bias):
            from jagtree.kernels.autograd import RowProducts

            return RowProducts.apply(self, offsets, x, dense, bias)
        out = self.empty((x.shape[0], dense.shape[2]), dtype_name(x.dtype))
        if 0 not in out.shape:
            self._multiply(out, x, dense, bias, row_product_tiles(offsets, *dense.shape[1:]))
        return self.to_caller(out)

    def outer_sums(self, offsets: Indices, x: Array, y: Array) -> Array:
        """[rows, K, N] `x[row's items].T @ y[row's items]`, both of one type."""
        if self.needs_gradient(x, y):
            from jagtree.kernels.autograd import OuterSums

            return OuterSums.apply(self, offsets, x, y)
        out = self.empty((len(offsets) - 1, x.shape[1], y.shape[1]), dtype_name(x.dtype))
        if 0 not in out.shape:
            self._multiply(out, x, y, None, outer_sum_tiles(offsets, x.shape[1], y.shape[1]))
        return self.to_caller(out)

    def needs_gradient(self, *arrays: Array) -> bool:
        if self.device is None or not any(getattr(each, "requires_grad", 0) for each in arrays):
            return False
        return bool(sys.modules["torch"].is_grad_enabled())

    def _multiply(self, out: Array, a: Array, b: Array, bias: Array, products: Products) -> None:
        flat = None if bias is None else self.to_backend(bias).reshape(-1)
        a, b = self.to_backend(a).reshape(-1), self.to_backend(b).reshape(-1)
        self.backend.multiply(out.reshape(-1), a, b, flat, products)


def allocate(shape: tuple[int, ...], dtype: str, device: Device) -> Array:
    """Every primitive's output starts here. On the host it is NumPy's, which uses huge pages."""
    if device is None:
        return buffers.empty(shape, HOST_DTYPES[dtype])
    torch = sys.modules["torch"]
    return torch.empty(shape, dtype=getattr(torch, dtype), device=device)

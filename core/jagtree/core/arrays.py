"""NumPy arrays and torch tensors behind one set of helpers. Nothing here imports torch first."""

import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from jagtree.core import buffers
from jagtree.core.dtypes import BFLOAT16, HOST_DTYPES, INT64_MAX, dtype_name
from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.core.pytrees import register_pytrees
from jagtree.core.tracing import is_tracing, require_uncaptured, require_untraced

Array: TypeAlias = Any
"""A NumPy array or a torch tensor."""
Device: TypeAlias = Any
"""A `torch.device`, or None for NumPy."""
NDArray: TypeAlias = npt.NDArray[Any]
Indices: TypeAlias = npt.NDArray[np.int64]


MAX_AXES = 32
MAX_ITEMS = 2**48
"""More than any array holds, and few enough that row arithmetic cannot overflow."""
NOT_AN_ARRAY = (ValueError, TypeError, LookupError, RuntimeError)
"""What `np.asarray` may raise, given an arbitrary object."""
_CAST_BLOCK = 1 << 15  # elements at a time, which keeps the temporaries of bfloat16 small


class Chunks:
    """A lazy concatenation of arrays of one type. Copy kernels read the parts in place."""

    __slots__ = ("dtype", "parts", "shape", "starts")

    def __init__(self, parts: Sequence[Array]) -> None:
        self.parts, self.dtype, self.shape = parts, parts[0].dtype, tuple(parts[0].shape)
        self.starts = [0, self.shape[0]]
        if len(parts) > 1:
            self.starts = list(accumulate([part.shape[0] for part in parts], initial=0))
            self.shape = (self.starts[-1], *self.shape[1:])

    @property
    def requires_grad(self) -> bool:
        return any(getattr(part, "requires_grad", False) for part in self.parts)

    def join(self) -> Array:
        if len(self.parts) > 1:
            self.parts = [_concatenate(list(self.parts), self.shape)]
            self.starts = [0, self.shape[0]]
        return self.parts[0]


class Unsized:
    """Values on a device whose number only it knows yet. `join` waits for that, and gives them.

    They lie in `buffer`, whose shape this has. If they start it, ops may read them with no wait.
    """

    __slots__ = ("_find", "_found", "buffer", "dtype", "is_traced", "shape", "starts_buffer")

    def __init__(
        self, buffer: Array, find: Callable[[], Array], starts_buffer: bool, is_traced: bool = False
    ) -> None:
        self.is_traced = is_traced
        self.buffer, self.dtype, self.shape = buffer, buffer.dtype, buffer.shape
        self._find, self._found, self.starts_buffer = find, None, starts_buffer

    def join(self) -> Array:
        if self._found is None:
            with _for_any_reader(self.buffer):
                self._found = self._find()
        return self._found


class Stream(NamedTuple):
    """An array for a reply, made a piece at a time as it is sent. Only a Writer can read it."""

    shape: tuple[int, ...]
    dtype: str
    pieces: Callable[[], Iterable[NDArray]]
    is_narrowed: bool = False
    """Whether the int32 pieces stand for int64."""


def _concatenate(parts: list[Array], shape: tuple[int, ...]) -> Array:
    if not is_tensor(parts[0]):
        return np.concatenate(parts, out=buffers.empty(shape, parts[0].dtype))
    with _for_any_reader(parts[0]):
        return sys.modules["torch"].cat(parts)


@contextmanager
def _for_any_reader(tensor: Array) -> Iterator[None]:
    """For a result that is cached, and so must not depend on its first reader's modes."""
    torch = sys.modules["torch"]
    if is_tracing():  # the graph would record the change of mode
        yield
        return
    with torch.enable_grad(), torch.autocast(device_of(tensor).type, enabled=False):
        yield


def joined(array: Array) -> Array:
    """Chunks or Unsized as a plain array, and anything else as it is."""
    return array.join() if type(array) in (Chunks, Unsized) else array


class _TensorTypes(dict[type, bool]):
    """A cache, since nearly every call asks this of several arguments."""

    def __missing__(self, kind: type) -> bool:
        torch = sys.modules.get("torch")
        if found := torch is not None and issubclass(kind, torch.Tensor):
            register_pytrees()  # no container can hold a tensor before one is seen here
        return self.setdefault(kind, found)


_IS_TENSOR = _TensorTypes()


def is_tensor(value: object) -> bool:
    return _IS_TENSOR[type(value)]


def device_of(array: Array) -> Device:
    if (kind := type(array)) is Chunks or kind is Unsized:
        return device_of(array.parts[0] if kind is Chunks else array.buffer)
    return array.device if _IS_TENSOR[kind] else None


@functools.cache
def is_cpu(device: Device) -> bool:
    return device is None or device.type == "cpu"


@functools.cache
def is_gpu(device: Device) -> bool:
    """Cached, since `device.type` takes half a microsecond."""
    return device is not None and device.type == "cuda"


def nbytes_of(array: Array) -> int:
    """Of an array, a tensor, Chunks or Strings; or of the whole buffer of an Unsized."""
    if type(array) is Chunks:
        return sum(map(nbytes_of, array.parts))
    return int((array.buffer if type(array) is Unsized else array).nbytes)


def to_host(array: Array) -> NDArray:
    """The array as NumPy, without a copy unless it is on a GPU."""
    if type(array) is np.ndarray or not is_tensor(array := joined(array)):
        return array  # type: ignore[no-any-return]
    require_untraced(array)
    return to_numpy_view(array)


def to_numpy_view(tensor: Array) -> NDArray:
    """`to_host` of a tensor, for code that no tracer sees."""
    if tensor.is_cuda:
        require_uncaptured("this call reads a GPU's tensor on the host")
    if dtype_name(tensor.dtype) == "bfloat16":
        return to_numpy_view(tensor.detach().view(sys.modules["torch"].int16)).view(BFLOAT16)
    return tensor.numpy(force=True)  # type: ignore[no-any-return]


def to_device(array: Array, device: Device, non_blocking: bool = False) -> Array:
    """The array as a tensor on `device`, or as NumPy for None. It is copied only if it moves."""
    if device is None:
        return array if type(array) is np.ndarray else to_host(array)
    import torch

    if type(array) is not np.ndarray:
        array = joined(array)
    if not _IS_TENSOR[type(array)]:
        # torch has no read-only, unaligned or reversed tensors.
        if not array.flags.carray:
            array = np.array(array, order="C")
        if array.dtype == BFLOAT16:
            array = torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        else:
            array = torch.from_numpy(array)
        register_pytrees()
        if is_cpu(device):
            return array
        if is_gpu(device) and not is_tracing():
            require_uncaptured("this call sends an array from the host to the GPU")
            array = array.pin_memory() if non_blocking else array
    return array if array.device == device else array.to(device, non_blocking=non_blocking)


def as_device(device: Any) -> Device:
    """For `to(device)`. torch's own `to` also takes a dtype, which would cast weights and masks."""
    if device is None:
        return None
    import torch

    try:
        return torch.device(device)
    except (TypeError, RuntimeError) as error:
        raise InvalidArgumentError(
            f"device is {short_repr(device)}; expected one such as 'cpu' or 'cuda:0'. To change a "
            "dtype, cast that array alone, as in x.with_values(x.values.to(dtype))"
        ) from error


def copied(array: Array) -> Array:
    """The array or Strings in new memory. Gradients pass through."""
    array = joined(array)
    return array.clone() if is_tensor(array) else array.copy()


def cast(array: Array, dtype: str) -> Array:
    """The array in another type, or itself. Gradients pass through."""
    array = joined(array)
    if dtype_name(array.dtype) == dtype:
        return array
    if is_tensor(array):
        return array.to(getattr(sys.modules["torch"], dtype))
    if array.dtype != BFLOAT16 and dtype != "bfloat16":
        return array.astype(dtype)
    flat, out = array.reshape(-1), np.empty(array.size, HOST_DTYPES[dtype])
    convert = _to_bfloat16 if dtype == "bfloat16" else _from_bfloat16
    for at in range(0, len(flat), _CAST_BLOCK):
        out[at : at + _CAST_BLOCK] = convert(flat[at : at + _CAST_BLOCK])
    return out.reshape(array.shape)


def _from_bfloat16(array: NDArray) -> NDArray:
    return (array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)


def _to_bfloat16(array: NDArray) -> NDArray:
    floats = array.astype(np.float32)
    bits = np.where(np.isnan(floats), np.uint32(0x7FC00000), floats.view(np.uint32))
    nearest_even = (bits + (bits >> 16 & 1) + 0x7FFF) >> 16
    return np.asarray(nearest_even, np.uint16).view(BFLOAT16)


def reinterpret(array: Array, dtype: str) -> Array:
    """The same bytes as another type."""
    kind = getattr(sys.modules["torch"], dtype) if is_tensor(array) else HOST_DTYPES[dtype]
    return array.view(kind)


def split(array: Array, sizes: Sequence[int]) -> Sequence[Array]:
    """Views of the runs of items that have these sizes."""
    bounds = list(accumulate(sizes, initial=0))
    if type(array) is Chunks and not is_tensor(array.parts[0]) and array.starts == bounds:
        return array.parts
    spare = []
    if type(array) is Unsized and array.starts_buffer:
        array, spare = array.buffer, [array.shape[0] - bounds[-1]]
    if not is_tensor(array := joined(array)):
        return [array[start:end] for start, end in pairwise(bounds)]
    with _for_any_reader(array):
        # `split` is one autograd node, where each slice would allocate a full-size gradient.
        return array.split([*sizes, *spare])[: len(sizes)]  # type: ignore[no-any-return]


def repeat(array: Array, counts: Array, total: int) -> Array:
    """As `np.repeat`. Given the `total`, a GPU need not be waited for."""
    if is_tensor(array):
        return array.repeat_interleave(counts, output_size=total)
    return array.repeat(counts)


def first_true(flags: NDArray) -> int | None:
    """The flat position of the first true flag, if there is one."""
    return int(at) if flags.size and flags.item(at := flags.argmax()) else None


def require_within(name: str, values: NDArray, low: int, high: int, expected: str = "") -> None:
    """Refuses the first of `values` outside `low..high`, both included."""
    if values.size and (values.min() < low or values.max() > high):
        place = np.unravel_index(((values < low) | (values > high)).argmax(), values.shape)
        where = f"[{', '.join(map(str, place))}]" if place else ""
        expected = expected or (f"{low} or more" if high == INT64_MAX else f"{low} to {high}")
        raise InvalidArgumentError(f"{name}{where} is {values[place]}; expected {expected}")

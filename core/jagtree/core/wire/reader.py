"""Reads values out of messages, trusting nothing in them."""

import math
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, Protocol, TypeVar

import numpy as np

from jagtree.core.arrays import Array, Device, NDArray, to_device
from jagtree.core.dtypes import HOST_DTYPES, DType
from jagtree.core.errors import InvalidArgumentError, TooLargeError, error_prefix, short_repr
from jagtree.core.limits import Limits, format_bytes
from jagtree.core.ops import OPS, Operand, Value
from jagtree.core.ragged import DenseBatch, Features, Layout, Ragged, RaggedBatch
from jagtree.core.ragged.batch import check_names, check_rows
from jagtree.core.ragged.features import AnyBatch
from jagtree.core.strings import Strings
from jagtree.core.wire.incoming import Incoming
from jagtree.core.wire.writer import WIRE_DTYPES
from jagtree.v1 import values_pb2 as pb

DTYPE_NAMES = {number: name for name, number in WIRE_DTYPES.items()}
NO_LIMITS = Limits(request_bytes=2**60, ragged_levels=64, pipeline_nodes=2**60)

_HOST_DTYPES = {WIRE_DTYPES[name]: dtype for name, dtype in HOST_DTYPES.items()}
_STRING, _INT64 = WIRE_DTYPES["string"], WIRE_DTYPES["int64"]
_MAX_AXES = 16
_RECORDS: dict[str, Any] = {op.record.__name__: op.record for op in OPS.values() if op.record}

# The Python objects that a call makes of each, from its request to its reply.
_MESSAGE_BYTES, _NAME_BYTES = 1024, 384

T = TypeVar("T")


class ReadBudget(Protocol):
    """What a server's Reader calls before it allocates. Each may raise to refuse."""

    def reserve_request_bytes(self, size: int) -> None:
        """Given `decoded_bytes` before that grows past the payload's size."""

    def reserve_scratch(self, count: int) -> None: ...

    def reserve_rows(self, rows: int) -> None: ...


class Reader:
    """Arrays come out new and writable, as the kind that `device` stands for.

    A reader that `borrows` may leave the values of a Ragged in the message, read-only.
    """

    decoded_bytes = _rows = 0
    reference: Callable[[pb.Reference], Value] | None = None
    """Set while a pipeline is read."""
    require_time: Callable[[], None] | None = None
    """Called during long work that reads nothing. It raises once the call's time is up."""
    budget: ReadBudget | None = None

    def __init__(
        self,
        payload: Incoming,
        limits: Limits = NO_LIMITS,
        device: Device = None,
        borrows: bool = False,
    ) -> None:
        self.payload, self.device, self.limits, self._borrows = payload, device, limits, borrows
        self._layouts: dict[int | bytes, tuple[Sequence[pb.Tensor], Layout]] = {}

    def host(self, message: pb.Tensor, name: str, own: bool = True) -> Array:
        """A NumPy array, or Strings."""
        with error_prefix(name):
            if (dtype := message.dtype) != _STRING:
                return self._array(message, _HOST_DTYPES.get(dtype), own)
            data, offsets = self._array(message, HOST_DTYPES["uint8"], own), message.string_offsets
            bounds = self._array(offsets, _HOST_DTYPES.get(offsets.dtype), False)
            self.count_rows(bounds.size)
            return Strings(data, bounds)

    def ids(self, message: pb.Tensor, name: str) -> Array:
        """As `host`, for integers that their checks will widen to int64."""
        ids = self.host(message, name)
        if self.budget and type(ids) is np.ndarray and ids.dtype != np.int64:
            self.budget.reserve_scratch(8 * ids.size)
        return ids

    def each(self, repeated: Sequence[T], size: int = _MESSAGE_BYTES) -> Sequence[T]:
        """The field as a list, which is quicker to iterate. Each entry will take `size` bytes."""
        if self.budget and (count := len(repeated)):
            self.budget.reserve_scratch(size * count)
        return repeated[:]

    def count_rows(self, rows: int) -> None:
        """Reserves room to work on them. They add up, as an op may stack them all."""
        if self.budget:
            self._rows += rows
            self.budget.reserve_rows(self._rows)

    def tensor(self, message: pb.Tensor, name: str, own: bool = True) -> Array:
        host = self.host(message, name, own)
        stays = self.device is None or type(host) is Strings
        return host if stays else to_device(host, self.device)

    def offsets(self, messages: Sequence[pb.Tensor], name: str) -> Layout:
        """Offsets that name the same bytes are read and checked once, and counted each time."""
        messages = messages[:]  # a list is quicker to iterate than protobuf's container
        if not 0 < len(messages) <= self.limits.ragged_levels:
            error = TooLargeError if messages else InvalidArgumentError
            raise error(
                f"{name} has {len(messages)} levels; expected 1 to {self.limits.ragged_levels}"
            )
        innermost = messages[-1]
        known = self._layouts.get(key := innermost.offset or innermost.data)
        if known is not None and known[0] == messages:
            self._count(size := known[1].nbytes)  # an op may copy them for each Ragged
            self.count_rows(size // 8)
            return known[1]
        levels = [self.host(level, name, False) for level in messages]
        self.count_rows(sum([level.shape[0] for level in levels if level.shape]))
        self._layouts[key] = messages, (layout := Layout.checked(levels, None, name))
        return layout

    def ragged(self, message: pb.Ragged, name: str, copies: int = 1) -> Ragged:
        layout = self.offsets(message.offsets, f"{name}.offsets")
        if copies > 1:
            self._count(size := copies * layout.nbytes)
            self.count_rows(size // 8)
            if copies * layout.size >= 2**62:
                raise InvalidArgumentError(
                    f"{name}.offsets end at {layout.size}, beyond its values"
                )
            layout = Layout.stack([layout] * copies)
        values = self.tensor(message.values, f"{name}.values", not self._borrows)
        has = message.HasField
        weights = self.tensor(message.weights, f"{name}.weights") if has("weights") else None
        max_len = message.max_len if has("max_len") else None
        with error_prefix(name):
            return Ragged(values, layout, weights, max_len=max_len)

    def bundle(self, message: pb.Bundle) -> Features:
        batches: list[AnyBatch] = [self._ragged_batch(each) for each in self.each(message.ragged)]
        batches += [self._dense_batch(each) for each in self.each(message.dense)]
        rest = Features.of(self.entries(message.others))
        names = (*chain.from_iterable(batch.names for batch in batches), *rest.names)
        if len(set(names)) < len(names):
            check_names(names)
        return Features(names, [*batches, *rest.batches], rest.others)

    def entries(self, messages: Sequence[pb.Entry]) -> dict[str, Operand]:
        named = {
            entry.name: self.value(entry.value, entry.name[:80]) for entry in self.each(messages)
        }
        if len(named) < len(messages):
            check_names([entry.name for entry in messages])
        return named

    def value(self, message: pb.Value, name: str = "the value") -> Operand:
        kind = message.WhichOneof("kind")
        if kind == "ragged":
            return self.ragged(message.ragged, name)
        if kind == "tensor":
            return self.tensor(message.tensor, name)
        if kind == "offsets":
            return self.offsets(message.offsets.levels, name)
        if kind == "bundle":
            return self.bundle(message.bundle)
        if kind == "list":
            items = tuple([self.value(item, name) for item in self.each(message.list.values)])
            record = _RECORDS.get(message.list.record)
            return record(*items) if record and len(items) == len(record._fields) else items
        if kind == "reference":
            if self.reference is None:
                raise InvalidArgumentError(f"{name} is a reference, which only a pipeline may hold")
            return self.reference(message.reference)
        return None if kind is None else getattr(message, kind)

    def _array(self, message: pb.Tensor, dtype: DType | None, own: bool) -> NDArray:
        if dtype is None:
            raise InvalidArgumentError(
                f"the tensor is missing, or its dtype ({message.dtype}) is unknown"
            )
        shape = message.shape[:]
        if (axes := len(shape)) != 1 or (count := shape[0]) < 0:
            if axes > _MAX_AXES or (axes and min(shape) < 0):
                raise InvalidArgumentError(f"no array has the shape {short_repr(list(shape))}")
            count = math.prod(shape)
        # An empty array may still have many rows, and ops allocate some words for each row.
        self._count(count * dtype.itemsize or 8 * math.prod(filter(None, shape)))
        stored = dtype
        if message.narrowed:
            if message.dtype != _INT64:
                raise InvalidArgumentError("only int64 can be narrowed")
            stored = HOST_DTYPES["int32"]
        if (offset := message.offset) or message.HasField("offset"):
            if (end := offset + count * stored.itemsize) > self.payload.size:
                raise InvalidArgumentError(
                    f"it ends at byte {end} of a payload of {self.payload.size}"
                )
            flat = self.payload.read(offset, count, stored, dtype, own)
        elif len(data := message.data) == count * stored.itemsize:
            flat = np.frombuffer(data, stored).astype(dtype)
        else:
            raise InvalidArgumentError(
                f"it has {len(data)} bytes; the shape {list(shape)} needs {count * stored.itemsize}"
            )
        return flat if axes == 1 else flat.reshape(shape)

    def _count(self, size: int) -> None:
        self.decoded_bytes += size
        if self.decoded_bytes <= self.payload.size:  # admission has counted that much
            return
        if self.decoded_bytes > self.limits.request_bytes:
            raise TooLargeError(
                f"the request holds at least {format_bytes(self.decoded_bytes)}; the limit is "
                f"{format_bytes(self.limits.request_bytes)}"
            )
        if self.budget:
            self.budget.reserve_request_bytes(self.decoded_bytes)

    def _ragged_batch(self, message: pb.RaggedBatch) -> RaggedBatch:
        names = check_names(self.each(message.names, _NAME_BYTES))
        name = short_repr(names[0]) if len(names) == 1 else f"the batch of {short_repr(names[0])}"
        copies = len(names) if message.shared_offsets else 1
        packed = self.ragged(message.packed, name, copies)
        shared = self.offsets(message.packed.offsets, name) if message.shared_offsets else None
        counts = check_rows(None if shared else message.rows[:] or None, len(names), packed.rows)
        batch = RaggedBatch.unchecked(names, packed, counts, None, shared)
        if max_lens := message.max_lens[:]:
            if len(max_lens) != len(names):
                raise InvalidArgumentError(f"{name} has {len(max_lens)} max_lens, not {len(names)}")
            batch.max_lens = [None if bound < 0 else bound for bound in max_lens]
            for feature, bound, longest in zip(
                names, max_lens, packed.layout.longest_in(counts)[0]
            ):
                if 0 <= bound < longest:
                    raise InvalidArgumentError(
                        f"{short_repr(feature)} has a row of {longest} items; max_len is {bound}"
                    )
        return batch

    def _dense_batch(self, message: pb.DenseBatch) -> DenseBatch:
        names, sizes = check_names(self.each(message.names, _NAME_BYTES)), message.shapes[:]
        packed, axes = self.tensor(message.packed, short_repr(names[0])), len(sizes) // len(names)
        shapes = list(zip(*[iter(sizes)] * axes)) if 0 < axes <= _MAX_AXES else []
        is_valid = shapes and axes * len(names) == len(sizes) and min(sizes) >= 0
        total = sum(map(math.prod, shapes))
        if not is_valid or type(packed) is Strings or packed.shape[:1] != (total,):
            raise InvalidArgumentError(
                f"the batch of {short_repr(names[0])} has shapes {short_repr(sizes)}, which do not "
                f"divide numbers of shape {tuple(packed.shape)}"
            )
        if 0 in sizes or 0 in packed.shape:
            item = math.prod(filter(None, packed.shape[1:]))
            empty = sum(math.prod(filter(None, shape)) for shape in shapes if 0 in shape)
            self._count(8 * item * empty)
        return DenseBatch(names, packed, shapes)

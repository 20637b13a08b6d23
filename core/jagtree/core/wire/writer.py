"""Writes values into messages, and their arrays into a payload."""

import math
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from jagtree.core import buffers
from jagtree.core.arrays import Array, Chunks, NDArray, Stream, is_tensor, joined, to_host
from jagtree.core.coerce import as_values
from jagtree.core.dtypes import HOST_DTYPES, INT32_MAX, INT64_MAX, dtype_name
from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.core.limits import PIECE_BYTES
from jagtree.core.ops import Operand, Value
from jagtree.core.ragged import DenseBatch, Features, Layout, LazyStack, Ragged, RaggedBatch
from jagtree.core.ragged.batch import check_names
from jagtree.core.strings import Strings
from jagtree.core.wire.payload import Payload
from jagtree.v1 import values_pb2 as pb

if TYPE_CHECKING:
    from google.protobuf.internal.containers import RepeatedCompositeFieldContainer as Repeated

WIRE_DTYPES: dict[str, Any] = {
    name: pb.DataType.Value(f"DATA_TYPE_{name.upper()}") for name in (*HOST_DTYPES, "string")
}

# Below this many ids, scanning them costs more than sending them as int64.
_WORTH_NARROWING = 4096
_LONG_LIST = 64


class Writer:
    """With `inline`, each tensor holds its own bytes, as in a saved pipeline."""

    def __init__(self, inline: bool = False) -> None:
        self.payload = Payload()
        self.download: Callable[[Array], NDArray] = to_host
        """How a tensor gets to the host."""
        self._inline = inline
        self._layouts: dict[Layout, Sequence[pb.Tensor]] = {}

    def tensor(self, message: pb.Tensor, array: Array, widened: bool = False) -> None:
        """`widened` has the reader take an int32 array for int64."""
        if type(array) is not np.ndarray:
            self._other_kind(message, array, widened)
            return
        message.shape.extend(array.shape)
        dtype = dtype_name(array.dtype)
        if self._inline:
            message.data = array.tobytes()
        elif dtype == "int64" and array.size >= _WORTH_NARROWING and _fits_int32(array):
            message.offset = self.payload.add(4 * array.size, partial(_narrowed, array))
            widened = True
        else:
            flat = array if array.flags.c_contiguous else array.ravel()
            message.offset = self.payload.add(array.nbytes, flat)
        if widened:
            dtype, message.narrowed = "int64", True
        message.dtype = WIRE_DTYPES[dtype]

    def offsets(self, messages: "Repeated[pb.Tensor]", layout: Layout) -> None:
        """A layout that is written again names the same bytes."""
        if (written := self._layouts.get(layout)) is not None:
            messages.extend(written)
            return
        host = layout.host
        for level in host.levels:
            self.tensor(messages.add(), host.public(level) if host.narrow else level)
        self._layouts[layout] = messages

    def ragged(self, message: pb.Ragged, x: Ragged, layout: Layout | None = None) -> None:
        self.offsets(message.offsets, layout or x.layout)
        values, weights = x.columns
        self.tensor(message.values, values)
        if weights is not None:
            self.tensor(message.weights, weights)
        if x.max_len is not None:
            message.max_len = min(x.max_len, INT64_MAX)

    def bundle(self, message: pb.Bundle, features: Features) -> None:
        message.SetInParent()
        for batch in features.batches:
            check_names(batch.names)
            if isinstance(batch, DenseBatch):
                dense = message.dense.add(names=batch.names, shapes=list(chain(*batch.shapes)))
                self.tensor(dense.packed, batch.packed)
            else:  # offsets that several features share travel once
                for part in batch.by_layout() if isinstance(batch, LazyStack) else [batch]:
                    self._ragged_batch(message.ragged.add(names=part.names), part)
        self.entries(message.others, features.others)

    def entries(self, messages: "Repeated[pb.Entry]", named: Mapping[str, object]) -> None:
        for name, value in named.items():
            if not isinstance(name, str):
                raise InvalidArgumentError(f"a name is {short_repr(name)}; expected a string")
            self.value(messages.add(name=name).value, value, name)

    def value(self, message: pb.Value, value: Operand, name: str = "the value") -> None:
        kind = type(value)
        if kind is Ragged:
            self.ragged(message.ragged, value)
        elif isinstance(value, np.ndarray):
            if dtype_name(value.dtype) in HOST_DTYPES:
                self.tensor(message.tensor, value)
            else:
                self.value(message, value.tolist(), name)
        elif isinstance(value, (list, tuple, range)):
            self._list(message, value, name)
        elif kind is bool:
            message.flag = value
        elif kind is int and -INT64_MAX - 1 <= value < 2**64:
            setattr(message, "integer" if value <= INT64_MAX else "large_integer", value)
        elif isinstance(value, np.generic):
            self.value(message, value.item(), name)
        elif isinstance(value, float):
            message.real = value
        elif isinstance(value, str):
            message.text = value
        elif isinstance(value, Value):
            message.reference.CopyFrom(pb.Reference(node=value.node, part=value.part))
        elif isinstance(value, Layout):
            self.offsets(message.offsets.levels, value)
        elif isinstance(value, Mapping | Features):
            self.bundle(message.bundle, Features.of(value))
        elif kind is Strings or is_tensor(value):
            self.tensor(message.tensor, value)
        elif value is not None:
            raise InvalidArgumentError(
                f"{name} is {short_repr(value)}, which cannot be sent or saved"
            )

    def _other_kind(self, message: pb.Tensor, array: Array, widened: bool) -> None:
        if type(array) is Strings:
            self.tensor(message, array.data)
            self.tensor(message.string_offsets, array.offsets)
            message.dtype = WIRE_DTYPES["string"]
        elif type(array) is Stream:
            message.narrowed = widened or array.is_narrowed
            message.dtype = WIRE_DTYPES["int64" if message.narrowed else array.dtype]
            message.shape.extend(array.shape)
            size = HOST_DTYPES[array.dtype].itemsize * math.prod(array.shape)
            message.offset = self.payload.add(size, array.pieces)
        elif type(array) is Chunks and not self._inline and _travels_as_it_is(array):
            parts = partial(map, np.ndarray.ravel, array.parts)
            self.tensor(message, Stream(array.shape, dtype_name(array.dtype), parts))
        else:
            self.tensor(message, np.asarray(self.download(_detached(array))), widened)

    def _list(self, message: pb.Value, items: Sequence[object], name: str) -> None:
        if len(items) > _LONG_LIST and set(map(type, items)) in ({int}, {float}, {str}):
            self.tensor(message.tensor, as_values(name, items))
            return
        message.list.record = type(items).__name__ if hasattr(items, "_fields") else ""
        for item in items:
            self.value(message.list.values.add(), item, name)

    def _ragged_batch(self, message: pb.RaggedBatch, batch: RaggedBatch) -> None:
        message.shared_offsets = batch.shared is not None
        self.ragged(message.packed, batch.packed, batch.shared)
        rows = batch.counts
        if rows.count(rows[0]) < len(rows):
            message.rows.extend(rows)
        if batch.max_lens and batch.max_lens.count(None) < len(rows):
            message.max_lens[:] = [-1 if n is None else min(n, INT64_MAX) for n in batch.max_lens]


def _detached(array: Array) -> Array:
    array = joined(array)
    if getattr(array, "requires_grad", False) and sys.modules["torch"].is_grad_enabled():
        raise InvalidArgumentError(
            "a tensor needs a gradient, and none comes back from a server: detach it, or run "
            "the op in process with jagtree.kernels"
        )
    return array


def _travels_as_it_is(chunks: Chunks) -> bool:
    """False if the parts are better joined first: to be downloaded, or narrowed to int32."""
    first = chunks.parts[0]
    if type(first) is not np.ndarray:
        return False
    return first.dtype != np.int64 or (first.size > 0 and abs(first.item(0)) > INT32_MAX)


def _fits_int32(ids: NDArray) -> bool:
    if abs(ids.item(0)) > INT32_MAX:  # as with hashed ids, which so need no scan
        return False
    if (bits := np.bitwise_or.reduce(ids, axis=None)) >= 0:  # one scan, if none is negative
        return bool(bits <= INT32_MAX)
    return bool(ids.max() <= INT32_MAX and ids.min() >= -INT32_MAX - 1)


def _narrowed(ids: NDArray) -> Iterable[NDArray]:
    flat, step = ids.reshape(-1), PIECE_BYTES // 4
    for start in range(0, len(flat), step):
        piece = buffers.empty((min(step, len(flat) - start),), HOST_DTYPES["int32"])
        piece[:] = flat[start : start + step]
        yield piece

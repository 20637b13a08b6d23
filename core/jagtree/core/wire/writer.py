"""Writes values into messages, and their arrays into a payload."""

import math
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from jagtree.core import buffers
from jagtree.core.arrays import (
    HOST_DTYPES,
    INT32_MAX,
    INT64_MAX,
    Array,
    Chunks,
    NDArray,
    dtype_name,
    is_tensor,
    joined,
    to_host,
)
from jagtree.core.coerce import as_values
from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.core.limits import PIECE_BYTES
from jagtree.core.ops.specs import Value
from jagtree.core.ragged import Ragged
from jagtree.core.ragged.batch import DenseBatch, RaggedBatch, check_names
from jagtree.core.ragged.features import pack
from jagtree.core.ragged.layout import Layout
from jagtree.core.strings import Strings
from jagtree.core.wire.payload import Payload
from jagtree.v1 import values_pb2 as pb

WIRE_DTYPES: dict[str, Any] = {
    name: pb.DataType.Value(f"DATA_TYPE_{name.upper()}") for name in (*HOST_DTYPES, "string")
}

# Below this many ids, looking at them costs more than sending the wider form.
_WORTH_NARROWING = 4096
_LONG_LIST = 64


class Writer:
    """With `inline`, each tensor holds its own bytes, as in a saved pipeline."""

    def __init__(self, inline: bool = False) -> None:
        self.payload = Payload()
        self.fetch: Callable[[Sequence[Array]], Sequence[NDArray]] | None = None
        """How a server's results leave its GPU. They then wait for `finish`, to come together."""
        self._waiting: list[tuple[pb.Tensor, Array, bool]] = []
        self._inline = inline
        self._layouts: dict[Layout, Any] = {}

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

    def finish(self) -> None:
        if self.fetch and self._waiting:
            messages, arrays, widened = zip(*self._waiting)
            self._waiting.clear()
            for fetched in zip(messages, self.fetch(arrays), widened):
                self.tensor(*fetched)

    def computed(
        self,
        message: pb.Tensor,
        shape: tuple[int, ...],
        dtype: str,
        stored: str,
        parts: Iterable[NDArray],
    ) -> None:
        """A tensor whose `parts`, of the type `stored`, are made as they are sent."""
        message.dtype, message.narrowed = WIRE_DTYPES[dtype], stored != dtype
        message.shape.extend(shape)
        size = HOST_DTYPES[stored].itemsize * math.prod(shape)
        message.offset = self.payload.add(size, lambda: parts)

    def offsets(self, messages: Any, layout: Layout) -> None:
        """A layout that is written again names the same bytes."""
        if (written := self._layouts.get(layout)) is not None:
            messages.extend(written)
            return
        for level in layout.levels:
            self.tensor(messages.add(), layout.public(level) if layout.narrow else level)
        self._layouts[layout] = messages

    def ragged(self, message: pb.Ragged, x: Ragged, layout: Layout | None = None) -> None:
        self.offsets(message.offsets, layout or x.layout)
        values, weights = x.columns
        self.tensor(message.values, values)
        if weights is not None:
            self.tensor(message.weights, weights)
        if x.max_len is not None:
            message.max_len = min(x.max_len, INT64_MAX)

    def bundle(self, message: pb.Bundle, named: Mapping[str, Any]) -> None:
        message.SetInParent()
        batches, others = pack(named, by_layout=True)
        for batch in batches:
            check_names(batch.names)
            if isinstance(batch, RaggedBatch):
                self._ragged_batch(message.ragged.add(names=batch.names), batch)
        for batch in batches:
            if isinstance(batch, DenseBatch):
                shapes = list(chain.from_iterable(batch.shapes))
                self.tensor(
                    message.dense.add(names=batch.names, shapes=shapes).packed, batch.packed
                )
        self.entries(message.others, others)

    def entries(self, messages: Any, named: Mapping[str, Any]) -> None:
        for name, value in named.items():
            if not isinstance(name, str):
                raise InvalidArgumentError(f"a name is {short_repr(name)}; expected a string")
            self.value(messages.add(name=name).value, value, name)

    def value(self, message: pb.Value, value: Any, name: str = "the value") -> None:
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
        elif kind is Value:
            message.reference.CopyFrom(pb.Reference(node=value.node, part=value.part))
        elif kind is Layout:
            self.offsets(message.offsets.levels, value)
        elif isinstance(value, Mapping):
            self.bundle(message.bundle, value)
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
        elif type(array) is Chunks and not self._inline and _travels_as_it_is(array):
            dtype, parts = dtype_name(array.dtype), list(map(np.ndarray.ravel, array.parts))
            self.computed(message, array.shape, dtype, dtype, parts)  # a list: a retry rereads it
        elif is_tensor(array := _detached(array)) and self.fetch:
            self._waiting.append((message, array, widened))
        else:
            self.tensor(message, np.asarray(to_host(array)), widened)

    def _list(self, message: pb.Value, items: Any, name: str) -> None:
        if len(items) > _LONG_LIST and set(map(type, items)) in ({int}, {float}, {str}):
            self.tensor(message.tensor, as_values(name, items))
            return
        message.list.record = type(items).__name__ if hasattr(items, "_fields") else ""
        for item in items:
            self.value(message.list.values.add(), item, name)

    def _ragged_batch(self, message: pb.RaggedBatch, batch: RaggedBatch) -> None:
        message.shared_offsets = batch.shared is not None
        self.ragged(message.packed, batch.packed, batch.shared)
        rows = batch.rows.tolist()
        if rows.count(rows[0]) < len(rows):
            message.rows.extend(rows)
        if batch.max_lens and batch.max_lens.count(None) < len(rows):
            message.max_lens.extend(
                [-1 if n is None else min(n, INT64_MAX) for n in batch.max_lens]
            )


def _detached(array: Array) -> Array:
    array = joined(array)
    if getattr(array, "requires_grad", False) and sys.modules["torch"].is_grad_enabled():
        raise InvalidArgumentError(
            "a tensor needs a gradient, and none comes back from a server: detach it, or run "
            "the op in process with jagtree.kernels"
        )
    return array


def _travels_as_it_is(chunks: Chunks) -> bool:
    """Other arrays are joined first, to be fetched or narrowed in one go."""
    first = chunks.parts[0]
    if type(first) is not np.ndarray:
        return False
    return first.dtype != np.int64 or (first.size > 0 and abs(first.item(0)) > INT32_MAX)


def _fits_int32(ids: NDArray) -> bool:
    """Hashed ids show in the first of them, and cost no scan."""
    if abs(ids.item(0)) > INT32_MAX:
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

"""Raw memory for Numba kernels, so that one compiled kernel serves every dtype and alignment."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from jagtree.kernels.cpu.jit import inlined

_BYTE = ir.IntType(8)
_OBJECT_HEADER_BYTES = object.__basicsize__


def _pointer(builder: Any, address: Any, to: Any = _BYTE) -> Any:
    return builder.inttoptr(address, to.as_pointer())


@intrinsic
def copy_bytes(typing: Any, target: Any, source: Any, count: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target, source = (_pointer(builder, address) for address in args[:2])
        cgutils.raw_memcpy(builder, target, source, args[2], 1)

    return types.void(types.int64, types.int64, types.int64), build


@intrinsic
def zero_bytes(typing: Any, target: Any, count: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        cgutils.memset(builder, _pointer(builder, args[0]), args[1], 0)

    return types.void(types.int64, types.int64), build


@intrinsic
def read(typing: Any, address: Any, kind: Any) -> Any:
    """The unsigned `kind`, such as `np.uint32`, at any address, widened to uint64."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = ir.IntType(kind.dtype.bitwidth)
        value = builder.load(_pointer(builder, args[0], word), align=1)
        return value if word.width == 64 else builder.zext(value, ir.IntType(64))

    return types.uint64(types.int64, kind), build


@inlined
def data_of(array_id: int) -> int:
    """Where an ndarray's elements are, from its `id`: many times quicker than `ctypes.data`.

    In NumPy's C ABI, that address is the first field after the object's header.
    """
    return np.int64(read(array_id + _OBJECT_HEADER_BYTES, np.uint64))  # type: ignore[return-value]


@intrinsic
def write(typing: Any, address: Any, value: Any) -> Any:
    """Stores an integer, in its own width, at any address."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[1], _pointer(builder, args[0], args[1].type), align=1)

    return types.void(types.int64, value), build

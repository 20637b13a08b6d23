"""Raw memory for Numba kernels, so that one compiled kernel serves every dtype and alignment."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.mviewbuf import memoryview_get_buffer

from jagtree.core.arrays import Array, NDArray
from jagtree.kernels.jit.decorators import inlined
from jagtree.kernels.jit.simd import splat

LINE_BYTES = 64

_BYTE = ir.IntType(8)
_LINE = ir.VectorType(ir.IntType(64), LINE_BYTES // 8)


def address_of(array: Array) -> int:
    """Of a contiguous array or tensor. The buffer protocol is far quicker than `ctypes.data`."""
    return memoryview_get_buffer(array, True) if type(array) is np.ndarray else array.data_ptr()  # type: ignore[no-any-return]


def addresses_of(*arrays: NDArray) -> Iterator[int]:
    return map(memoryview_get_buffer, arrays, repeat(True))  # True asks only to read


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
def fill_line(typing: Any, target: Any, pattern: Any) -> Any:
    """Writes 8 bytes over and over, for `LINE_BYTES` from any address."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        words = splat(builder, args[1], _LINE.count)
        builder.store(words, _pointer(builder, args[0], _LINE), align=1)

    return types.void(types.int64, types.int64), build


@intrinsic
def _stream_line(typing: Any, target: Any, source: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        words = builder.load(_pointer(builder, args[1], _LINE), align=1)
        store = builder.store(words, _pointer(builder, args[0], _LINE), align=LINE_BYTES)
        store.set_metadata("nontemporal", builder.module.add_metadata([cgutils.int32_t(1)]))

    return types.void(types.int64, types.int64), build


@inlined
def stream_bytes(target: int, source: int, count: int) -> None:
    """As `copy_bytes`, with non-temporal stores, which do not read the target into the cache first.

    Other threads may not see the bytes until the fence in `end_streaming`.
    """
    head = min(-target % LINE_BYTES, count)
    tail = count - (count - head) % LINE_BYTES
    copy_bytes(target, source, head)
    for at in range(head, tail, LINE_BYTES):
        _stream_line(target + at, source + at)
    copy_bytes(target + tail, source + tail, count - tail)


@intrinsic
def end_streaming(typing: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), build


@intrinsic
def read(typing: Any, address: Any, kind: Any) -> Any:
    """The unsigned `kind`, such as `np.uint32`, at any address, widened to uint64."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = ir.IntType(kind.dtype.bitwidth)
        value = builder.load(_pointer(builder, args[0], word), align=1)
        return value if word.width == 64 else builder.zext(value, ir.IntType(64))

    return types.uint64(types.int64, kind), build


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Starts to load `array.flat[index]` into the cache. Any index is harmless."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        for_reading, into_every_cache, as_data = map(cgutils.int32_t, (0, 3, 1))
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, for_reading, into_every_cache, as_data])

    return types.void(array, types.uint64), build


@intrinsic
def write(typing: Any, address: Any, value: Any) -> Any:
    """Stores an integer, in its own width, at any address."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[1], _pointer(builder, args[0], args[1].type), align=1)

    return types.void(types.int64, value), build

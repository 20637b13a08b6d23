"""Explicit vectors for Numba kernels whose inner loops are too short to be vectorised for them.

A Vector is an LLVM vector, which LLVM maps to whatever registers the CPU has. Its operators work
lane by lane, wrap like C's unsigned types, and take a number on the right.
"""

import operator
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

REGISTER_BYTES = 64 if binding.get_host_cpu_features().get("avx512f") else 32
SQUARE = 8

_I32 = ir.IntType(32)


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


def splat(builder: Any, value: Any, lanes: int) -> Any:
    blank = ir.VectorType(value.type, lanes)(ir.Undefined)
    first = builder.insert_element(blank, value, _I32(0))
    return builder.shuffle_vector(first, blank, ir.VectorType(_I32, lanes)(None))


def _as_vector(context: Any, builder: Any, value: Any, given: Any, vector: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    return splat(builder, context.cast(builder, value, given, vector.dtype), vector.lanes)


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _suffix(vector: Vector) -> str:
    kind = "f" if vector.dtype in types.real_domain else "i"
    return f"v{vector.lanes}{kind}{vector.dtype.bitwidth}"


def _access(context: Any, builder: Any, array: Any, vector: Vector, args: Any) -> tuple[Any, ...]:
    """For `count` lanes from `array.flat[index]`: the pointer, whether that is all, and the mask.

    Whole vectors take a branch of their own, as a masked store is slow before AVX-512.
    """
    data = context.make_array(array)(context, builder, args[0]).data
    kind, count = context.get_value_type(vector), args[2]
    pointer = builder.bitcast(builder.gep(data, [args[1]]), kind.as_pointer())
    is_whole = builder.icmp_signed(">=", count, count.type(vector.lanes))
    numbers = ir.VectorType(_I32, vector.lanes)(list(range(vector.lanes)))
    counts = splat(builder, builder.trunc(count, _I32), vector.lanes)
    return pointer, is_whole, builder.icmp_signed("<", numbers, counts)


@intrinsic(prefer_literal=True)
def load(typing: Any, array: Any, index: Any, count: Any, lanes: Any) -> Any:
    """`lanes` elements of a contiguous array. Those from `count` on are not read, and are 0."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = Vector(array.dtype, lanes.literal_value)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, is_whole, mask = _access(context, builder, array, vector, args)
        kind, name = context.get_value_type(vector), f"llvm.masked.load.{_suffix(vector)}.p0"
        loaded = cgutils.alloca_once(builder, kind)
        with builder.if_else(is_whole, likely=True) as (whole, part):
            with whole:
                builder.store(builder.load(pointer, align=1), loaded)
            with part:
                some = _call(builder, name, kind, pointer, _I32(1), mask, kind(None))
                builder.store(some, loaded)
        return builder.load(loaded)

    return vector(array, types.int64, types.int64, lanes), build


@intrinsic
def store(typing: Any, array: Any, index: Any, count: Any, vector: Any) -> Any:
    """Writes the first `count` lanes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer, is_whole, mask = _access(context, builder, array, vector, args)
        name = f"llvm.masked.store.{_suffix(vector)}.p0"
        with builder.if_else(is_whole, likely=True) as (whole, part):
            with whole:
                builder.store(args[3], pointer, align=1)
            with part:
                _call(builder, name, ir.VoidType(), args[3], pointer, _I32(1), mask)

    return types.void(array, types.int64, types.int64, vector), build


@intrinsic
def store_transposed(typing: Any, target: Any, row: Any, column: Any, source: Any, add: Any) -> Any:
    """`target[row + i, column + j] = source[j, row + i] + add`, for `i` and `j` below `SQUARE`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def square_at(array: Any, value: Any, top: Any, left: Any) -> list[Any]:
            made, kind = context.make_array(array)(context, builder, value), vector_of(array)
            corners = [(builder.add(top, top.type(i)), left) for i in range(SQUARE)]
            starts = [cgutils.get_item_pointer(context, builder, array, made, at) for at in corners]
            return [builder.bitcast(start, kind.as_pointer()) for start in starts]

        def vector_of(array: Any) -> Any:
            return context.get_value_type(Vector(array.dtype, SQUARE))

        pointers = square_at(source, args[3], args[1].type(0), args[1])
        lines = [builder.load(pointer, align=1) for pointer in pointers]
        for bit in (1, 2, 4):  # an 8 x 8 transpose in three rounds of shuffles
            for i in [i for i in range(SQUARE) if not i & bit]:
                pair = lines[i], lines[i + bit]
                for side in (0, bit):
                    lanes = [(k & ~bit) + side + SQUARE * bool(k & bit) for k in range(SQUARE)]
                    picks = ir.VectorType(_I32, SQUARE)(lanes)
                    lines[i + side] = builder.shuffle_vector(*pair, picks)
        added = _as_vector(context, builder, args[4], types.int64, Vector(target.dtype, SQUARE))
        for line, pointer in zip(lines, square_at(target, *args[:3])):
            wide = line if line.type == added.type else builder.zext(line, added.type)
            builder.store(builder.add(wide, added), pointer, align=1)

    return types.void(target, types.int64, types.int64, source, types.int64), build


@intrinsic
def multiply_add(typing: Any, a: Any, b: Any, total: Any) -> Any:
    """`a * b + total` on floats, fused where the CPU can."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        factor = _as_vector(context, builder, args[1], b, a)
        return _call(builder, f"llvm.fmuladd.{_suffix(a)}", factor.type, args[0], factor, args[2])

    return a(a, b, total), build


@intrinsic
def minimum(typing: Any, a: Any, b: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.icmp_unsigned("<", *args), *args)

    return a(a, a), build


@intrinsic
def any_at_least(typing: Any, vector: Any, bound: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bounds = _as_vector(context, builder, args[1], bound, vector)
        bits = ir.IntType(vector.lanes)
        flags = builder.bitcast(builder.icmp_unsigned(">=", args[0], bounds), bits)
        return builder.icmp_unsigned("!=", flags, bits(0))

    return types.boolean(vector, bound), build


@intrinsic
def where_at_least(typing: Any, vector: Any, bound: Any, chosen: Any) -> Any:
    """`chosen` in the lanes where `vector >= bound`, else `vector`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bounds = _as_vector(context, builder, args[1], bound, vector)
        return builder.select(builder.icmp_unsigned(">=", args[0], bounds), args[2], args[0])

    return vector(vector, bound, chosen), build


@intrinsic
def multiply_high(typing: Any, a: Any, b: Any) -> Any:
    """The top half of the double-width product of unsigned numbers."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wide = ir.IntType(2 * a.bitwidth)
        product = builder.mul(*[builder.zext(arg, wide) for arg in args])
        return builder.trunc(builder.lshr(product, wide(a.bitwidth)), args[0].type)

    return a(a, a), build


@intrinsic
def scale(typing: Any, vector: Any, bound: Any) -> Any:
    """`vector * bound >> 32` on uint32: Lemire's range reduction, on even and odd lanes apart."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wide = ir.VectorType(ir.IntType(64), vector.lanes // 2)
        low, high, half = (wide([n] * wide.count) for n in (2**32 - 1, -(2**32), 32))
        factor = builder.and_(splat(builder, args[1], wide.count), low)
        pairs = builder.bitcast(args[0], wide)
        even = builder.lshr(builder.mul(builder.and_(pairs, low), factor), half)
        odd = builder.and_(builder.mul(builder.lshr(pairs, half), factor), high)
        return builder.bitcast(builder.or_(even, odd), args[0].type)

    return vector(vector, types.int64), build


def _define(symbol: object, on_integers: str, on_floats: str = "") -> None:
    @intrinsic
    def apply(typing: Any, a: Any, b: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            name = on_floats if a.dtype in types.real_domain else on_integers
            return getattr(builder, name)(args[0], _as_vector(context, builder, args[1], b, a))

        return a(a, b), build

    @overload(symbol, jit_options={"forceinline": True}, strict=False)
    def choose(a: Any, b: Any) -> object:
        return (lambda a, b: apply(a, b)) if isinstance(a, Vector) else None


_define(operator.add, "add", "fadd")
_define(operator.sub, "sub", "fsub")
_define(operator.mul, "mul", "fmul")
_define(operator.xor, "xor")
_define(operator.and_, "and_")
_define(operator.lshift, "shl")
_define(operator.rshift, "lshr")

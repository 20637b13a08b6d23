"""MurmurHash64A and FarmHash Fingerprint64 of byte strings. Both back ends use these."""

from typing import Any

import numpy as np

from jagtree.core.arrays import Indices
from jagtree.core.strings import Strings
from jagtree.kernels.budget import Budget
from jagtree.kernels.cpu import murmur
from jagtree.kernels.jit import inlined, kernel, parallel_for
from jagtree.kernels.jit.memory import read

U64 = Any
u64 = np.uint64

_K0, _K1, _K2 = u64(0xC3A5C85C97CB3127), u64(0xB492B66FBE98F273), u64(0x9AE16A3B2F90404F)


def hash_strings(out: Indices, strings: Strings, kind: str, budget: Budget) -> None:
    hash_all = _murmur_all if kind == "murmur" else _farm_all
    cost = len(out) * 5 + len(strings.data) * 0.2
    parallel_for(
        hash_all, len(out), cost, out, strings.data.ctypes.data, strings.offsets, budget=budget
    )


@kernel
def _murmur_all(start: int, stop: int, out: Indices, data: int, offsets: Indices) -> None:
    for i in range(start, stop):
        at, size = data + offsets[i], offsets[i + 1] - offsets[i]
        state = u64(size) * murmur.MULTIPLIER
        for word in range(size >> 3):
            state = murmur.absorb(murmur.scramble(_word(at + 8 * word)), state)
        rest = size & 7
        if rest:
            if offsets[i + 1] >= 8:  # the last 8 bytes are all in the buffer
                tail = _word(at + size - 8) >> u64(64 - 8 * rest)
            else:
                tail = u64(0)
                for byte in range(rest):
                    tail |= read(at + byte, np.uint8) << u64(8 * byte)
            state = murmur.absorb(tail, state)
        out[i] = murmur.finish(state)


@kernel
def _farm_all(start: int, stop: int, out: Indices, data: int, offsets: Indices) -> None:
    for i in range(start, stop):
        at, size = data + offsets[i], offsets[i + 1] - offsets[i]
        if size <= 16:
            out[i] = _farm_short(at, size)
        elif size <= 64:
            out[i] = _farm_medium(at, size)
        else:
            out[i] = _farm_long(at, size)


@inlined
def _word(address: int) -> U64:
    return read(address, np.uint64)


@inlined
def _rotate(word: U64, bits: int) -> U64:
    return word >> u64(bits) | word << u64(64 - bits)


@inlined
def _fold(word: U64) -> U64:
    return word ^ word >> u64(47)


@inlined
def _pair(first: U64, second: U64, factor: U64) -> U64:
    return _fold((second ^ _fold((first ^ second) * factor)) * factor) * factor


@inlined
def _farm_short(at: int, size: int) -> U64:
    factor = _K2 + u64(2 * size)
    if size >= 8:
        head, tail = _word(at) + _K2, _word(at + size - 8)
        return _pair(_rotate(tail, 37) * factor + head, (_rotate(head, 25) + tail) * factor, factor)
    if size >= 4:
        head, tail = read(at, np.uint32), read(at + size - 4, np.uint32)
        return _pair(u64(size) + (head << u64(3)), tail, factor)
    if size == 0:
        return _K2
    front = read(at, np.uint8) + (read(at + (size >> 1), np.uint8) << u64(8))
    back = u64(size) + (read(at + size - 1, np.uint8) << u64(2))
    return _fold(front * _K2 ^ back * _K0) * _K2


@inlined
def _farm_medium(at: int, size: int) -> U64:
    factor, end = _K2 + u64(2 * size), at + size
    a, b = _word(at) * (_K1 if size <= 32 else _K2), _word(at + 8)
    c, d = _word(end - 8) * factor, _word(end - 16) * _K2
    y = _rotate(a + b, 43) + _rotate(c, 30) + d
    z = _pair(y, a + _rotate(b + _K2, 18) + c, factor)
    if size <= 32:
        return z
    e, f = _word(at + 16) * factor, _word(at + 24)
    g, h = (y + _word(end - 32)) * factor, (z + _word(end - 24)) * factor
    return _pair(_rotate(e + f, 43) + _rotate(g, 30) + h, e + _rotate(f + a, 18) + g, factor)


@inlined
def _mix_32_bytes(at: int, a: U64, b: U64) -> tuple[U64, U64]:
    last = _word(at + 24)
    a += _word(at)
    total = a + _word(at + 8) + _word(at + 16)
    return total + last, _rotate(b + a + last, 21) + _rotate(total, 44) + a


@inlined
def _farm_long(at: int, size: int) -> U64:
    y = u64(81) * _K1 + u64(113)
    x, z = u64(81) * _K2 + _word(at), _fold(y * _K2 + u64(113)) * _K2
    v0 = v1 = w0 = w1 = u64(0)
    factor, scale = _K1, u64(1)
    blocks = (size - 1) >> 6
    for block in range(blocks + 1):
        here = at + 64 * block
        if block == blocks:  # the last 64 bytes, which may overlap the block before
            here, factor, scale = at + size - 64, _K1 + ((z & u64(0xFF)) << u64(1)), u64(9)
            w0 += u64((size - 1) & 63)
            v0 += w0
            w0 += v0
        x = _rotate(x + y + v0 + _word(here + 8), 37) * factor ^ w1 * scale
        y = _rotate(y + v1 + _word(here + 48), 42) * factor + v0 * scale + _word(here + 40)
        z = _rotate(z + w0, 33) * factor
        v0, v1 = _mix_32_bytes(here, v1 * factor, x + w0)
        w0, w1 = _mix_32_bytes(here + 32, z + w1, y + _word(here + 16))
        x, z = z, x
    return _pair(_pair(v0, w0, factor) + _fold(y) * _K0 + z, _pair(v1, w1, factor) + x, factor)

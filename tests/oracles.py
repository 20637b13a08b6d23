"""What each op means, in plain Python over nested lists. Nothing here comes from the product.

A list is a level of nesting. Anything else is an item, which the ops that move values never open.
"""

import math
import struct
from fractions import Fraction

MASK = 2**64 - 1


def per_row(option, rows):
    return option if isinstance(option, list) else [option] * len(rows)


def cut(row, keep, drop):
    return row[max(len(row) - keep, 0) :] if drop == "left" else row[:keep]


def pad_to(row, width, blank, pad):
    padding = [blank] * (width - len(row))
    return padding + row if pad == "left" else row + padding


def cutoff(rows, levels, keep, drop="right", pad="right"):
    """The kept rows, and the counts dropped and padded."""
    kept, dropped, padded = [], [], []
    for row, n, drop_side, pad_side in zip(rows, *(per_row(o, rows) for o in (keep, drop, pad))):
        short = cut(row, n, drop_side)
        kept.append(pad_to(short, n, [], pad_side) if levels > 1 else short)
        dropped.append(len(row) - len(short))
        padded.append(n - len(short))
    return kept, dropped, padded


def longest(rows, levels):
    """The longest list on each level."""
    widths = []
    for _ in range(levels):
        widths.append(max(map(len, rows), default=0))
        rows = [item for row in rows for item in row]
    return widths


def to_dense(rows, widths, fill, drop="right", pad="right"):
    def block(row, widths, drop, pad):
        short = cut(row, widths[0], drop)
        if len(widths) == 1:
            return pad_to(short, widths[0], fill, pad)
        return [block(inner, widths[1:], drop, pad) for inner in pad_to(short, widths[0], [], pad)]

    sides = zip(per_row(drop, rows), per_row(pad, rows))
    return [block(row, widths, *side) for row, side in zip(rows, sides)]


def from_dense(dense, is_fill):
    rows = [list(row) for row in dense]
    for row in rows:
        while row and is_fill(row[-1]):
            row.pop()
    return rows


def unpad(dense, like, levels, pad="right"):
    """The items of `dense` in the places where `like` has items."""
    rows = [cut(row, len(model), pad) for row, model in zip(dense, like)]
    if levels == 1:
        return rows
    return [unpad(row, model, levels - 1, pad) for row, model in zip(rows, like)]


def to_sparse(rows, place=()):
    """(coordinates, item) for every item, in order."""
    if not isinstance(rows, list):
        return [(place, rows)]
    return [entry for at, row in enumerate(rows) for entry in to_sparse(row, (*place, at))]


def tile(rows, table, width, zero, pad="right"):
    return to_dense([[table[index] for index in row] for row in rows], [width], zero, pad=pad)


def topk_index(lengths, keep, drop, pad, topk, rows):
    """Really cuts and pads each row's positions, then looks the columns up."""
    positions = [list(range(sum(lengths[:r]), sum(lengths[: r + 1]))) for r in range(len(lengths))]
    grid = to_dense(positions, [keep], None, drop, pad)
    return [
        [grid[row][k] for k in columns if 0 <= k < keep and grid[row][k] is not None]
        for row, columns in zip(rows, topk)
    ]


def concat(left, right, prefix=0):
    return [b[:prefix] + a + b[prefix:] for a, b in zip(left, right)]


def split(rows, left_lengths, prefix=0):
    left = [row[prefix : prefix + n] for row, n in zip(rows, left_lengths)]
    return left, [row[:prefix] + row[prefix + n :] for row, n in zip(rows, left_lengths)]


def bmm_add(rows, matrices, biases):
    return [
        [
            [
                math.fsum([b, *(v * line[n] for v, line in zip(item, matrix))])
                for n, b in enumerate(bias)
            ]
            for item in row
        ]
        for row, matrix, bias in zip(rows, matrices, biases)
    ]


def cross(x, y, duplicates="sum", buckets=None):
    """Rows of (id, weight) from rows of (id, weight) that are already paired."""

    def distinct(row):
        weights = {}
        for id_, weight in row:
            if id_ not in weights:
                weights[id_] = weight
            elif duplicates == "sum":
                weights[id_] += weight
        return weights.items()

    def crossed(a, b):
        hashed = murmur(struct.pack("<QQ", a & MASK, b & MASK))
        return hashed if buckets is None else modulo(hashed, buckets)

    return [
        [(crossed(a, b), wa * wb) for a, wa in left for b, wb in right]
        for left, right in zip(map(distinct, x), map(distinct, y))
    ]


def modulo(id_, n):
    return (id_ & MASK) % n


def rounded(number, dtype):
    """The nearest float of a type, by way of float32 for bfloat16. Ties go to even."""
    digits, highest = {"float16": (11, 16), "bfloat16": (8, 128), "float32": (24, 128)}[dtype]
    number = rounded(number, "float32") if dtype == "bfloat16" else number
    if not number or math.isinf(number):
        return number
    spacing = Fraction(2) ** (max(math.frexp(number)[1], 3 - highest) - digits)
    nearest = round(Fraction(number) / spacing) * spacing
    return math.copysign(math.inf, number) if abs(nearest) >= 2**highest else float(nearest)


def bucketize(value, bounds):
    return len(bounds) if value != value else sum(bound <= value for bound in bounds)


def signed(word):
    return (word + 2**63 & MASK) - 2**63


def murmur(data):
    """MurmurHash64A with seed 0."""
    m = 0xC6A4A7935BD1E995
    h = len(data) * m & MASK
    for start in range(0, len(data), 8):
        piece = data[start : start + 8]
        k = int.from_bytes(piece, "little")
        if len(piece) == 8:
            k = _shift_mix(k * m) * m
        h = (h ^ k) * m & MASK
    return signed(_shift_mix(_shift_mix(h) * m))


def farm(data):
    """FarmHash Fingerprint64."""
    k0, k1, k2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
    n = len(data)
    mul = k2 + 2 * n

    def at(start, size=8):
        return int.from_bytes(data[start : start + size], "little")

    def weak(start, a, b):
        w, x, y, z = (at(start + 8 * i) for i in range(4))
        b = _rotate(b + a + w + z, 21)
        return a + w + x + y + z, b + _rotate(a + w + x + y, 44) + a + w

    if n == 0:
        return signed(k2)
    if n < 4:
        y, z = data[0] + (data[n // 2] << 8), n + (data[-1] << 2)
        return signed(_shift_mix(y * k2 ^ z * k0) * k2)
    if n < 8:
        return signed(_hash_16(n + (at(0, 4) << 3), at(n - 4, 4), mul))
    if n <= 16:
        a, b = at(0) + k2, at(n - 8)
        return signed(_hash_16(_rotate(b, 37) * mul + a, (_rotate(a, 25) + b) * mul, mul))
    if n <= 64:
        a, b, c, d = at(0) * (k1 if n <= 32 else k2), at(8), at(n - 8) * mul, at(n - 16) * k2
        y = _rotate(a + b, 43) + _rotate(c, 30) + d
        z = _hash_16(y, a + _rotate(b + k2, 18) + c, mul)
        if n > 32:
            e, f, g, h = at(16) * mul, at(24), (y + at(n - 32)) * mul, (z + at(n - 24)) * mul
            z = _hash_16(_rotate(e + f, 43) + _rotate(g, 30) + h, e + _rotate(f + a, 18) + g, mul)
        return signed(z)

    x, y = 81 * k2 + at(0), 81 * k1 + 113
    z = _shift_mix(y * k2 + 113) * k2
    v = w = (0, 0)
    for s in range(0, (n - 1) // 64 * 64, 64):
        x = _rotate(x + y + v[0] + at(s + 8), 37) * k1 ^ w[1]
        y = _rotate(y + v[1] + at(s + 48), 42) * k1 + v[0] + at(s + 40)
        z = _rotate(z + w[0], 33) * k1
        v, w = weak(s, v[1] * k1, x + w[0]), weak(s + 32, z + w[1], y + at(s + 16))
        x, z = z, x
    mul, s = k1 + ((z & 0xFF) << 1), n - 64
    v0 = v[0] + w[0] + (n - 1) % 64
    w0 = w[0] + (n - 1) % 64 + v0
    x = _rotate(x + y + v0 + at(s + 8), 37) * mul ^ w[1] * 9
    y = _rotate(y + v[1] + at(s + 48), 42) * mul + v0 * 9 + at(s + 40)
    z = _rotate(z + w0, 33) * mul
    v, w = weak(s, v[1] * mul, x + w0), weak(s + 32, z + w[1], y + at(s + 16))
    first = _hash_16(v[0], w[0], mul) + _shift_mix(y) * k0 + x
    return signed(_hash_16(first, _hash_16(v[1], w[1], mul) + z, mul))


def _shift_mix(word):
    word &= MASK
    return word ^ word >> 47


def _rotate(word, bits):
    word &= MASK
    return (word >> bits | word << 64 - bits) & MASK


def _hash_16(u, v, mul):
    return _shift_mix((v ^ _shift_mix((u ^ v) * mul)) * mul) * mul & MASK

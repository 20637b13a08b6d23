"""Mapping numbers to ids."""

import numpy as np

from jagtree.core.arrays import Indices, NDArray
from jagtree.kernels.budget import Budget
from jagtree.kernels.jit import kernel, parallel_for, read_only
from jagtree.kernels.jit.simd import multiply_high

_BLOCK = 256
_FEW_BOUNDS = 48


def modulo(out: Indices, ids: Indices, n: int, budget: Budget) -> None:
    arguments = out, read_only(ids), np.uint64(n), np.uint64((2**64 - 1) // n)
    parallel_for(_modulo, len(out), len(out) * 0.6, *arguments, budget=budget)


@kernel
def _modulo(
    start: int, stop: int, out: Indices, ids: Indices, n: np.uint64, reciprocal: np.uint64
) -> None:
    out, ids = out[start:stop], ids[start:stop]
    for i in range(len(ids)):
        # Barrett reduction: the quotient from the reciprocal is right or one too low.
        rest = np.uint64(ids[i]) - multiply_high(np.uint64(ids[i]), reciprocal) * n
        out[i] = min(rest, rest - n)


def bucketize(out: Indices, values: NDArray, bounds: NDArray, budget: Budget) -> None:
    cost = len(out) * 0.4 * max(len(bounds).bit_length(), 1)
    parallel_for(_bucketize, len(out), cost, out, read_only(values), bounds, budget=budget)


@kernel
def _bucketize(start: int, stop: int, out: Indices, values: NDArray, bounds: NDArray) -> None:
    # A branchless binary search, a block of values in lockstep so that their loads overlap.
    for first in range(start, stop, _BLOCK):
        block, found = values[first : min(first + _BLOCK, stop)], out[first:]
        found[: len(block)] = 0
        if len(bounds) <= _FEW_BOUNDS:
            for bound in bounds:
                for i in range(len(block)):
                    found[i] += not block[i] < bound
            continue
        span = len(bounds) + 1
        while span > 1:
            half = span >> 1
            for i in range(len(block)):
                found[i] += half * (not block[i] < bounds[np.uint64(found[i] + half - 1)])
            span -= half

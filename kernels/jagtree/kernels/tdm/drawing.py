"""What weighted and sibling draws share: a stream of random bits, and a set of what is taken."""

from typing import Any

import numpy as np

from jagtree.core.arrays import NDArray
from jagtree.kernels.jit import inlined, simd
from jagtree.kernels.primitives import hashes

STEP = np.uint64(hashes.SPLITMIX_STEP)
"""Add it to a stream's state before each use."""

_TWIST = np.uint64(hashes.SPLITMIX_FIRST)
_ROOMY_SLOTS = 4096  # still inside the first cache


@inlined
def bits_at(state: Any) -> Any:
    """64 random bits: the two halves of a wide product, folded together."""
    other = state ^ _TWIST
    return simd.multiply_high(state, other) ^ state * other


@inlined
def slots_for(count: int) -> int:
    """The size of a set for `count` keys. A sparse one spares the mispredicted second probe."""
    slots = 16
    while slots < 2 * count + 2 or slots < min(16 * count, _ROOMY_SLOTS):
        slots *= 2
    return slots


@inlined
def slot_of(taken: NDArray, slots: int, key: Any) -> Any:
    """Where a uint32 key is in `taken[:slots]`, or would go. 0 is empty, so key 0 is always in."""
    mask = np.uint64(slots - 1)
    at = np.uint64(key) * STEP >> np.uint64(32) & mask
    while min(taken[at], np.uint32(taken[at] ^ key)):
        at = at + np.uint64(1) & mask
    return at

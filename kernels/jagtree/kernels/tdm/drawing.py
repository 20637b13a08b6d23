"""What weighted and sibling draws share: a counter-based generator, and a hash set."""

from typing import Any

import numpy as np

from jagtree.core.arrays import NDArray
from jagtree.kernels.jit import inlined, simd
from jagtree.kernels.primitives import hashes

STEP = np.uint64(hashes.SPLITMIX_STEP)
"""Add it to a stream's state before each use."""
SET_BYTES_PER_KEY = 20
"""The most that a thread needs for a large set, and for a list of its keys."""

_TWIST = np.uint64(hashes.SPLITMIX_FIRST)
_ROOMY_SLOTS = 4096  # which still fits the L1 cache


@inlined
def bits_at(state: Any) -> Any:
    """64 random bits, as wyrand makes them: the two halves of a 128-bit product, xored."""
    other = state ^ _TWIST
    return simd.multiply_high(state, other) ^ state * other


@inlined
def slots_for(count: int) -> int:
    """The size of a set for `count` keys. A low load factor spares mispredicted second probes."""
    slots = 16
    while slots < 2 * count + 2 or slots < min(16 * count, _ROOMY_SLOTS):
        slots *= 2
    return slots


@inlined
def slot_of(taken: NDArray, slots: int, key: Any) -> Any:
    """Linear probing in `taken[:slots]`. 0 marks an empty slot, so the key 0 is always present."""
    mask = np.uint64(slots - 1)
    at = np.uint64(key) * STEP >> np.uint64(32) & mask
    while min(taken[at], np.uint32(taken[at] ^ key)):
        at = at + np.uint64(1) & mask
    return at

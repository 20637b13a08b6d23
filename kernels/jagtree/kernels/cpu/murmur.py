"""The steps of MurmurHash64A, on numbers or on vectors of them."""

from typing import Any

import numpy as np

from jagtree.kernels.jit import inlined
from jagtree.kernels.primitives import hashes

MULTIPLIER = np.uint64(hashes.MURMUR_MULTIPLIER)
PAIR_START = np.uint64(hashes.MURMUR_PAIR_START)
_SHIFT = np.uint64(hashes.MURMUR_SHIFT)


@inlined
def scramble(word: Any) -> Any:
    """What each 8 bytes go through before they join the state. It is one to one."""
    word = word * MULTIPLIER
    return (word ^ (word >> _SHIFT)) * MULTIPLIER


@inlined
def absorb(scrambled: Any, state: Any) -> Any:
    return (scrambled ^ state) * MULTIPLIER


@inlined
def finish(state: Any) -> Any:
    state = (state ^ (state >> _SHIFT)) * MULTIPLIER
    return state ^ (state >> _SHIFT)

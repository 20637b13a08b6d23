"""How every Numba kernel is compiled."""

from collections.abc import Callable
from typing import TypeVar, cast

import numba

from jagtree.core.arrays import NDArray
from jagtree.kernels.jit.cache import enable_cache

F = TypeVar("F", bound=Callable[..., object])


def kernel(function: F) -> F:
    """Serial, without the GIL, cached on disk. `parallel_for` runs one over several cores."""
    dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
    enable_cache(dispatcher)
    return cast(F, dispatcher)


def read_only(array: NDArray) -> NDArray:
    """Numba compiles for read-only and writable arrays apart, so callers' arrays are made alike."""
    if not array.flags.writeable:
        return array
    view = array.view()
    view.setflags(write=False)
    return view


def inlined(function: F) -> F:
    """A helper that is compiled into the kernels that call it."""
    return cast(F, numba.njit(forceinline=True, error_model="numpy")(function))

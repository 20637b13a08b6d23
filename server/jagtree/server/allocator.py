"""Keeps freed memory in the process. Faulting fresh pages in costs more than the kernels do."""

import ctypes
import platform

from jagtree.core.limits import MIB

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -2, -3, -8  # glibc's numbers for them


def keep_freed_memory() -> None:
    """For a process that is ours alone: this changes its allocator for good."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 32 * MIB)
        mallopt(_TRIM_THRESHOLD, 256 * MIB)
        mallopt(_TOP_PAD, 64 * MIB)
        mallopt(_ARENA_MAX, 2)  # each would keep its own peak, and there are eight for every core

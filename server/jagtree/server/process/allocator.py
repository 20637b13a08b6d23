"""Tunes malloc to keep freed memory, since page faults cost more than the kernels do."""

import ctypes
import platform

from jagtree.core import buffers
from jagtree.core.limits import MIB

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -2, -3, -8  # M_* in malloc.h


def keep_freed_memory() -> None:
    """Changes the whole process's allocator, so never call it in a user's process."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        buffers.smallest_bytes = 32 * MIB  # the highest threshold that glibc takes
        mallopt(_MMAP_THRESHOLD, buffers.smallest_bytes)
        mallopt(_TRIM_THRESHOLD, 256 * MIB)
        mallopt(_TOP_PAD, 64 * MIB)
        mallopt(_ARENA_MAX, 2)  # the default is eight a core, and each arena keeps its own peak

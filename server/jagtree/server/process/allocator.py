"""Tunes malloc to keep freed memory, since page faults cost more than the kernels do."""

import ctypes
import platform

from jagtree.core import buffers
from jagtree.core.limits import MIB

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -2, -3, -8  # M_* in malloc.h


def keep_freed_memory(size: int) -> None:
    """Keeps `size` bytes of large arrays, and as much heap. Never call it in a user's process."""
    buffers.kept_bytes = size
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        buffers.smallest_bytes = min(size // 8, 32 * MIB)  # the highest threshold that glibc takes
        mallopt(_MMAP_THRESHOLD, buffers.smallest_bytes)
        mallopt(_TRIM_THRESHOLD, size)
        mallopt(_TOP_PAD, size // 4)
        mallopt(_ARENA_MAX, 2)  # the default is eight a core, and each arena keeps its own peak

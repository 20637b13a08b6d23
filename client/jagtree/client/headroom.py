"""Stops glibc from trimming the heap after each call, without changing the process's settings.

gRPC allocates each message anew, and twice. In a process that has never freed a large array,
glibc gives that memory back to the system after each call, and faulting it in again can double the
call's time. It trims only above the highest live block, so one is kept alive 16 MiB up.
"""

import threading

import numpy as np

WORTH_BYTES = 1 << 16
"""Smaller calls fit in the slack that glibc keeps anyway."""

_BLOCK_BYTES = 120_000  # a larger one would come from mmap, and not from the heap
_BLOCKS = (16 << 20) // _BLOCK_BYTES

_thread = threading.local()  # each thread may have its own malloc arena


def keep() -> None:
    if not hasattr(_thread, "top_block"):
        _thread.top_block = [np.empty(_BLOCK_BYTES, np.uint8) for _ in range(_BLOCKS)][-1]

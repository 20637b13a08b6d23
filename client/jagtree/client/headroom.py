"""Room in the heap for gRPC's messages, with no change to the settings of the caller's process.

gRPC makes each message in new memory, twice over. In a process that has never freed a large array,
glibc gives that memory back to the system after each call, and faulting it in again can double the
call's time. It gives back only what lies above every live block, so one is kept 16 MiB up.
"""

import threading

import numpy as np

WORTH_BYTES = 1 << 16
"""Smaller calls fit in the slack that glibc keeps anyway."""

_BLOCK_BYTES = 120_000  # a larger one would be mapped apart from the heap
_BLOCKS = (16 << 20) // _BLOCK_BYTES

_thread = threading.local()  # each may have a heap of its own


def keep() -> None:
    if not hasattr(_thread, "top_block"):
        _thread.top_block = [np.empty(_BLOCK_BYTES, np.uint8) for _ in range(_BLOCKS)][-1]

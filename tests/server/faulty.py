"""Runs inside a test's server, as its `sitecustomize`, and makes some modulo calls misbehave."""

import gc
import os
import sys
import time
from pathlib import Path

import numpy as np

HELD, HOST_FULL, GPU_FULL, GPU_LOST, BUG, LIVE_CALLS = range(1001, 1007)
"""Divisors. A HELD call notes its process and size in the journal, then waits for the gate.

LIVE_CALLS stops the garbage collector, and gives the number of calls that are still in memory.
"""

FORGERY = 'bad\n2030-01-01T00:00:00 INFO [1] forged\r\x1b[2J\u2028{"level": "INFO"}'


def install():
    from jagtree.core.ops import Modulo
    from jagtree.kernels import executor
    from jagtree.server.handlers.meter import Meter
    from jagtree.server.placement import Placement

    folder, modulo = Path(os.environ["FAULTY_FOLDER"]), executor._RUNNERS[Modulo]

    def wait_for_gate():
        deadline = time.monotonic() + 60
        while (folder / "closed").exists() and time.monotonic() < deadline:
            time.sleep(0.01)

    def run(context, op):
        if op.n == HELD:
            with (folder / "journal").open("a") as journal:
                print(os.getpid(), len(op.x), file=journal)
            wait_for_gate()
        elif op.n == HOST_FULL:
            bytearray(2**60)
        elif op.n == GPU_FULL:
            raise sys.modules["torch"].OutOfMemoryError("CUDA out of memory. Tried to allocate")
        elif op.n == GPU_LOST:
            sys.modules["torch"].zeros = lose_gpu
            lose_gpu()
        elif op.n == BUG:
            raise KeyError(1) from ValueError(FORGERY)
        elif op.n == LIVE_CALLS:
            if gc.isenabled():
                gc.disable()
                gc.collect()
            return np.array([sum(type(each) is Meter for each in gc.get_objects())])
        return modulo(context, op)

    def lose_gpu(*_, **__):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    def warm_up(_):
        if (folder / "broken").exists():
            os._exit(9)
        wait_for_gate()

    executor._RUNNERS[Modulo], Placement.warm_up = run, warm_up

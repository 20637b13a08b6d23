"""Tunes CPython so that long work in Python, such as compiling a pipeline, stalls no other call."""

import gc
import sys
import time
from functools import partial

# A call takes the GIL several times, and waits this long for each if another thread is busy.
_SWITCH_SECONDS = 0.0005
_LONG_PAUSE_SECONDS = 0.002


def shorten_pauses() -> None:
    """Changes the whole interpreter, so never call it in a user's process."""
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.collect()
    gc.freeze()
    gc.set_threshold(*gc.get_threshold()[:2], 1)
    gc.callbacks.append(partial(_freeze_survivors, [0.0]))


def _freeze_survivors(started: list[float], phase: str, info: dict[str, int]) -> None:
    """A full collection holds the GIL as it walks every object that is not frozen.

    Only reference counts free a frozen object, so what lives long must have no cycles.
    """
    if info["generation"] < 2:
        return
    if phase == "start":
        started[:] = [time.thread_time()]
    elif time.thread_time() - started[0] > _LONG_PAUSE_SECONDS:
        gc.freeze()

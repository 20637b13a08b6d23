"""Tunes CPython so that long work in Python, such as compiling a pipeline, stalls no other call."""

import gc
import sys

# A call takes the GIL several times, and waits this long for each if another thread is busy.
_SWITCH_SECONDS = 0.0005
_MOST_WALKED = 10_000  # objects, or a few milliseconds


def shorten_pauses() -> None:
    """Changes the whole interpreter, so never call it in a user's process."""
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.collect()
    gc.freeze()
    gc.set_threshold(*gc.get_threshold()[:2], 1)
    gc.callbacks.append(_freeze_survivors)


def _freeze_survivors(phase: str, info: dict[str, int]) -> None:
    """A full collection holds the GIL as it walks every object that is not frozen.

    Only reference counts free a frozen object, so what lives long must have no cycles.
    """
    if phase == "stop" and info["generation"] == 2 and len(gc.get_objects()) > _MOST_WALKED:
        gc.freeze()

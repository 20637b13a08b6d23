"""Tunes CPython so that long work in Python, such as compiling a pipeline, stalls no other call."""

import gc
import sys

# A call takes the GIL several times, and waits this long for each if another thread is busy.
_SWITCH_SECONDS = 0.0005
_MOST_UNFROZEN = 20_000  # objects, which take a collection a few milliseconds


def shorten_pauses() -> None:
    """Changes the whole interpreter, so never call it in a user's process."""
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.collect()
    gc.freeze()
    gc.set_threshold(*gc.get_threshold()[:2], 1)
    frozen = sys.getallocatedblocks()

    def freeze_survivors(phase: str, info: dict[str, int]) -> None:
        """A full collection holds the GIL as it walks every object that is not frozen.

        Only reference counts free a frozen object, so what lives long must have no cycles.
        """
        nonlocal frozen
        if phase == "stop" and info["generation"] == 2:
            frozen = min(frozen, living := sys.getallocatedblocks())
            if living - frozen > _MOST_UNFROZEN:
                gc.freeze()
                frozen = living

    gc.callbacks.append(freeze_survivors)

"""What the emulator tells a test: hazards, and the traffic between host and device."""

import sys
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(eq=False)
class Traffic:
    launches: list = field(default_factory=list)  # names of Triton kernels
    torch_ops: list = field(default_factory=list)  # names of torch's ops that launch a kernel
    uploads: list = field(default_factory=list)  # bytes in each
    downloads: list = field(default_factory=list)
    waits: list = field(default_factory=list)  # why and where the host waited for the device


_recording = []
_hazards = []
unfinished = set()  # streams with copies under way
assertions_enabled = True


@contextmanager
def traffic():
    """Records what every thread asks of the devices meanwhile."""
    _recording.append(recorded := Traffic())
    try:
        yield recorded
    finally:
        _recording.remove(recorded)


def count(kind, entry):
    for recorded in _recording:
        getattr(recorded, kind).append(entry)


def hazard(message):
    """Notes a race: something that CUDA would not report, and that would often work."""
    _hazards.append(message)


def take_hazards():
    """The hazards since the last call. Copies under way end first, since that may reveal one."""
    while unfinished:
        stream = unfinished.pop()
        stream.finish(stream.clock[stream])
    taken, _hazards[:] = list(dict.fromkeys(_hazards)), []
    return taken


@contextmanager
def assertions_off():
    """Inside, kernels run as if they had no device assertions."""
    global assertions_enabled
    before, assertions_enabled = assertions_enabled, False
    try:
        yield
    finally:
        assertions_enabled = before


def failed_assertion(message):
    return RuntimeError(f"CUDA error: device-side assert triggered: {message}")


def caller():
    """The three innermost lines that are neither the emulator's own nor a library's."""
    places, frame = [], sys._getframe()
    while frame and len(places) < 3:
        module = frame.f_globals.get("__name__") or ""
        if not module.startswith(_UNINTERESTING) or ".test_" in module:
            places.append(f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}")
        frame = frame.f_back
    return " < ".join(places)


_UNINTERESTING = ("tests.emulator", "torch", "triton", "contextlib", "_pytest", "pluggy", "runpy")

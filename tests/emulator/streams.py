"""Streams and events, as vector clocks: which work is known to come before which."""

import threading
from collections import deque
from contextlib import contextmanager

import torch

from tests.emulator import records

DEVICES = 2
STREAMS = []  # by handle


class _ThreadState(threading.local):
    def __init__(self):
        self.device = 0
        self.streams = {}  # by device, where it is not the default
        self.graph = None  # being captured
        self.forbids_waits = False


current = _ThreadState()


def index_of(device=None):
    """The number of a device, given in any of torch's ways."""
    index = device if device is None or isinstance(device, int) else torch.device(device).index
    if index is not None and index >= DEVICES:
        raise RuntimeError("CUDA error: invalid device ordinal")
    return current.device if index is None or index < 0 else index


def set_sync_debug_mode(mode):
    current.forbids_waits = mode == "error"


def host_waits(why):
    if current.forbids_waits:
        raise RuntimeError(f"called a synchronizing CUDA operation ({why})")
    if current.graph:
        raise RuntimeError(f"CUDA error: operation not permitted when stream is capturing ({why})")
    records.count("waits", f"{why} at {records.caller()}")


class Stream:
    def __init__(self, device=None, priority=0):
        self.device_index = index_of(device)
        self.device = torch.device("cuda", self.device_index)
        self.clock = {self: 0}  # for each stream, its last step that precedes this one's next
        self.finished = 0  # the last step that the host knows to be over
        self._callbacks = deque()
        STREAMS.append(self)
        self.cuda_stream = STREAMS.index(self)

    def step(self):
        self.clock[self] += 1
        return self.clock[self]

    def follows(self, other, step):
        return step <= max(other.finished, self.clock.get(other, 0))

    def when_finished(self, callback):
        """Calls back as late as is legal: when the host learns that the work so far is over."""
        self._callbacks.append((self.step(), callback))
        records.unfinished.add(self)

    def finish(self, step):
        with _finishing:
            self.finished = max(self.finished, step)
            while self._callbacks and self._callbacks[0][0] <= step:
                self._callbacks.popleft()[1]()

    def record_event(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event):
        for stream, step in event.clock.items():
            self.clock[stream] = max(self.clock.get(stream, 0), step)

    def wait_stream(self, other):
        self.wait_event(other.record_event())

    def synchronize(self, why="Stream.synchronize"):
        self.record_event().synchronize(why)


class Event:
    def __init__(self, enable_timing=False, blocking=False):
        self.clock, self._polled = {}, True

    def record(self, stream=None):
        self.clock, self._polled = dict((stream or current_stream()).clock), False

    def wait(self, stream=None):
        (stream or current_stream()).wait_event(self)

    def synchronize(self, why="Event.synchronize"):
        host_waits(why)
        self._finish()

    def query(self):
        """Unfinished work ends between the first poll and the second, so both answers occur."""
        if self._polled:
            self._finish()
        self._polled = True
        return all(step <= stream.finished for stream, step in self.clock.items())

    def _finish(self):
        for stream, step in self.clock.items():
            stream.finish(step)


_finishing = threading.RLock()
_DEFAULTS = [Stream(index) for index in range(DEVICES)]


def default_stream(device=None):
    return _DEFAULTS[index_of(device)]


def current_stream(device=None):
    return current.streams.get(index_of(device)) or default_stream(device)


def set_device(device):
    current.device = index_of(device)


def set_stream(stream):
    current.device = stream.device_index
    current.streams[stream.device_index] = stream


def synchronize(device=None):
    everything = Event()
    everything.clock = {s: s.clock[s] for s in STREAMS if s.device_index == index_of(device)}
    everything.synchronize("torch.cuda.synchronize")


@contextmanager
def on_device(device):
    before = current.device
    set_device(device)
    try:
        yield
    finally:
        current.device = before


@contextmanager
def on_stream(stream):
    stream = stream or current_stream()
    before = current_stream(stream.device)
    with on_device(stream.device):
        set_stream(stream)
        try:
            yield
        finally:
            set_stream(before)

"""The request to stop, whether from a signal or from a fault."""

import signal
from contextlib import suppress
from queue import Empty, SimpleQueue


class Stop:
    """Installs handlers for SIGTERM and SIGINT, so create it in the main thread."""

    def __init__(self) -> None:
        self.requested = False
        self.fault: BaseException | None = None
        self._wakeups: SimpleQueue[None] = SimpleQueue()  # an Event can deadlock a signal handler
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self.request())

    def request(self, fault: BaseException | None = None) -> None:
        self.fault, self.requested = self.fault or fault, True
        self._wakeups.put(None)

    def wait(self, seconds: float) -> bool:
        if not self.requested:
            with suppress(Empty):
                self._wakeups.get(timeout=seconds)
        return self.requested
